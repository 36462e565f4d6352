"""A U-Net on blocks of pixels or voxels.

Convolutions at full resolution are bound by memory traffic, above all on a CPU. This network
folds each `patch`² block into channels and keeps its depth at the coarse levels. Its norms act
on single positions, so an output pixel depends on its neighbourhood, not on the picture's size.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.errors import BridgecoreError
from bridgecore.networks.base import Design, Given, Network, Ports, TimeEmbedding, zeroed
from bridgecore.networks.layers import (
    Block,
    Grow,
    convolution,
    crop_to,
    fold,
    pad_to,
    per_channel,
    round_up,
    unfold,
)
from bridgecore.pixels import resize
from bridgecore.settings import Count

SMALLEST_GRID = 4
TIME_WIDTH = 64


@dataclass(frozen=True)
class UNet(Design, name="unet"):
    axes: ClassVar[tuple[int, ...]] = (1, 2, 3)
    several_outputs: ClassVar[bool] = True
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
        return UNetwork(self, ports)


class Features(NamedTuple):
    source: Tensor | float
    #: Added to the time's embedding.
    cue: Tensor | float


class UNetwork(Network):
    def __init__(self, design: UNet, ports: Ports) -> None:
        super().__init__()
        cells = max(ports.wanted_size) / design.patch
        levels = 1 + max(0, int(math.log2(cells / SMALLEST_GRID)))
        widths = [round(design.width * k) for k in design.multipliers[:levels]]
        self.patch, self.stride = design.patch, design.patch * 2 ** (len(widths) - 1)
        # The source is folded onto the same grid by a patch of its own, so it loses no detail.
        self.source_patch = math.ceil(max(ports.given_size) / cells)
        axes = len(ports.wanted_size)
        folded, top = ports.given * self.source_patch**axes, widths[0]
        self.width = top
        reach = 3 if folded <= top and axes < 3 else 1
        self.source = convolution(axes, folded, top, reach) if design.conditional else None
        self.state = convolution(axes, ports.wanted * (1 + ports.hinted) * self.patch**axes, top)
        self.time = TimeEmbedding(TIME_WIDTH)
        self.mirror = nn.Parameter(torch.zeros(TIME_WIDTH))
        self.gate = zeroed(nn.Linear(TIME_WIDTH, top))
        self.levels = nn.ModuleList(_Level(axes, *pair, design.depth) for pair in pairwise(widths))
        self.last = Block(axes, top, TIME_WIDTH)
        self.head = zeroed(convolution(axes, top, ports.outputs * ports.wanted * self.patch**axes))

    def encode(self, given: Given, size: tuple[int, ...]) -> Features:
        mirror = 0.0 if given.mirrored is None else given.mirrored[:, None] * self.mirror
        if self.source is None:
            return Features(0.0, mirror)
        ratio = self.source_patch / self.patch
        source = resize(given.stacked(), tuple(max(1, round(n * ratio)) for n in size))
        return Features(self.source(self.fold(source, size, self.source_patch)), mirror)

    def forward(self, state: Tensor, clock: Tensor, features: Features) -> Tensor:
        size = tuple(state.shape[2:])
        time = F.silu(self.time(clock) + features.cue)
        hidden = self.state(self.fold(state, size, self.patch))
        hidden = hidden * (1 + per_channel(self.gate(time), hidden)) + features.source
        skips = []
        for level in self.levels:
            skips.append(hidden)
            hidden = level.descend(hidden, time)  # type: ignore[operator]
        for level in reversed(self.levels):
            hidden = skips.pop() + level.ascend(hidden, time)  # type: ignore[operator]
        output = self.head(self.last(self.shape(hidden), time))
        return crop_to(unfold(output, self.patch), size)

    def shape(self, hidden: Tensor) -> Tensor:
        """A subclass's own work on the finest level, before the last block."""
        return hidden

    def fold(self, batch: Tensor, size: tuple[int, ...], patch: int) -> Tensor:
        """Pad to the grid that a state of `size` needs, and fold blocks into channels."""
        padded = tuple(n // self.patch * patch for n in round_up(size, self.stride))
        return fold(pad_to(batch, padded), patch)


class _Level(nn.Module):
    def __init__(self, axes: int, outer: int, inner: int, depth: int) -> None:
        super().__init__()
        self.shrink = convolution(axes, outer, inner, 2, stride=2)
        self.down = nn.ModuleList(Block(axes, inner, TIME_WIDTH) for _ in range(depth))
        self.up = nn.ModuleList(Block(axes, inner, TIME_WIDTH) for _ in range(depth))
        self.grow = Grow(axes, inner, outer)

    def descend(self, hidden: Tensor, time: Tensor) -> Tensor:
        hidden = self.shrink(hidden)
        for block in self.down:
            hidden = block(hidden, time)
        return hidden

    def ascend(self, hidden: Tensor, time: Tensor) -> Tensor:
        for block in self.up:
            hidden = block(hidden, time)
        return self.grow(hidden)
