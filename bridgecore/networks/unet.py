"""A U-Net on blocks of pixels.

Convolutions at full resolution are bound by memory traffic, above all on a CPU. This network
folds each `patch`² block into channels and keeps its depth at the coarse levels. Its norms act
on single positions, so an output pixel depends on its neighbourhood, not on the picture's size.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.errors import BridgecoreError
from bridgecore.networks.base import Design, Given, Network, Ports, TimeEmbedding, zeroed
from bridgecore.pixels import resize
from bridgecore.settings import Count

SMALLEST_GRID = 4
TIME_WIDTH = 64


@dataclass(frozen=True)
class UNet(Design, name="unet"):
    takes = "image"
    patch: Count = 4
    width: Count = 64
    #: Each level's width, as a multiple of `width`. Levels finer than 4×4 cells are left out.
    multipliers: tuple[float, ...] = (1, 1.5, 2.5)
    #: Residual blocks on each side of the coarser levels. The finest has one, on the way up.
    depth: Count = 1

    def __post_init__(self) -> None:
        if not self.multipliers or min(self.multipliers) * self.width < 1:
            raise BridgecoreError("network.multipliers must give every level a channel")

    def create(self, ports: Ports) -> Network:
        return _UNet(self, ports).to(memory_format=torch.channels_last)


class _Features(NamedTuple):
    source: Tensor | float
    mirror: Tensor | float


class _UNet(Network):
    def __init__(self, design: UNet, ports: Ports) -> None:
        super().__init__()
        cells = max(ports.wanted_size) / design.patch
        levels = 1 + max(0, int(math.log2(cells / SMALLEST_GRID)))
        widths = [round(design.width * k) for k in design.multipliers[:levels]]
        self.patch, self.stride = design.patch, design.patch * 2 ** (len(widths) - 1)
        # The source is folded onto the same grid by a patch of its own, so it loses no detail.
        self.source_patch = math.ceil(max(ports.given_size) / cells)
        folded, top = ports.given * self.source_patch**2, widths[0]
        reach = 3 if folded <= top else 1
        self.source = (
            nn.Conv2d(folded, top, reach, padding=reach // 2) if design.conditional else None
        )
        self.state = nn.Conv2d(ports.wanted * self.patch**2, top, 1)
        self.time = TimeEmbedding(TIME_WIDTH)
        self.mirror = nn.Parameter(torch.zeros(TIME_WIDTH))
        self.gate = zeroed(nn.Linear(TIME_WIDTH, top))
        self.levels = nn.ModuleList(_Level(*pair, design.depth) for pair in pairwise(widths))
        self.last = _Block(top)
        self.head = zeroed(nn.Conv2d(top, ports.wanted * self.patch**2, 1))

    def encode(self, given: Given, size: tuple[int, ...]) -> _Features:
        mirror = 0.0 if given.mirrored is None else given.mirrored[:, None] * self.mirror
        if self.source is None:
            return _Features(0.0, mirror)
        ratio = self.source_patch / self.patch
        source = resize(given.stacked(), tuple(max(1, round(n * ratio)) for n in size))
        return _Features(self.source(self._fold(source, size, self.source_patch)), mirror)

    def forward(self, state: Tensor, clock: Tensor, features: _Features) -> Tensor:
        height, width = state.shape[2:]
        time = F.silu(self.time(clock) + features.mirror)
        hidden = self.state(self._fold(state, (height, width), self.patch))
        hidden = hidden * (1 + self.gate(time)[:, :, None, None]) + features.source
        skips = []
        for level in self.levels:
            skips.append(hidden)
            hidden = level.descend(hidden, time)  # type: ignore[operator]
        for level in reversed(self.levels):
            hidden = skips.pop() + level.ascend(hidden, time)  # type: ignore[operator]
        output = self.head(self.last(hidden, time))
        return F.pixel_shuffle(output, self.patch)[:, :, :height, :width]

    def _fold(self, batch: Tensor, size: tuple[int, ...], patch: int) -> Tensor:
        """Pad to the grid that a state of `size` needs, and fold blocks into channels."""
        rows, columns = (math.ceil(n / self.stride) * self.stride // self.patch for n in size)
        padding = (0, columns * patch - batch.shape[3], 0, rows * patch - batch.shape[2])
        if any(padding):
            batch = F.pad(batch, padding, mode="replicate")
        return F.pixel_unshuffle(batch.contiguous(memory_format=torch.channels_last), patch)


class _Level(nn.Module):
    def __init__(self, outer: int, inner: int, depth: int) -> None:
        super().__init__()
        self.shrink = nn.Conv2d(outer, inner, 2, stride=2)
        self.down = nn.ModuleList(_Block(inner) for _ in range(depth))
        self.up = nn.ModuleList(_Block(inner) for _ in range(depth))
        self.grow = nn.Conv2d(inner, 4 * outer, 1)

    def descend(self, hidden: Tensor, time: Tensor) -> Tensor:
        hidden = self.shrink(hidden)
        for block in self.down:
            hidden = block(hidden, time)
        return hidden

    def ascend(self, hidden: Tensor, time: Tensor) -> Tensor:
        for block in self.up:
            hidden = block(hidden, time)
        return F.pixel_shuffle(self.grow(hidden), 2)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.modulation = zeroed(nn.Linear(TIME_WIDTH, 2 * width))
        self.second = zeroed(nn.Conv2d(width, width, 3, padding=1))

    def forward(self, hidden: Tensor, time: Tensor) -> Tensor:
        scale, shift = self.modulation(time)[:, :, None, None].chunk(2, 1)
        branch = F.layer_norm(hidden.movedim(1, -1), hidden.shape[1:2]).movedim(-1, 1)
        branch = F.silu(torch.addcmul(shift, self.first(branch), 1 + scale))
        result: Tensor = hidden + self.second(branch)
        return result
