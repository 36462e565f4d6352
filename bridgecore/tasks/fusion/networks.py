"""DCDB's U-Net: an encoder each for the state and the hint, joined by attention at the bottleneck.

The paper gives only that outline. Ours: the sizes, the skips from both encoders, attention within
overlapping tiles so that a frame of any size looks like a training window, and the gains.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.errors import BridgecoreError
from bridgecore.networks.base import Given, Network, Ports, TimeEmbedding, zeroed
from bridgecore.networks.layers import (
    Block,
    Grow,
    attention,
    convolution,
    crop_to,
    fold,
    pad_to,
    round_up,
    unfold,
)
from bridgecore.networks.unet import TIME_WIDTH, UNet
from bridgecore.pixels import resize, with_channels
from bridgecore.tasks.fusion.gains import GAINS, Parts, rescaled, statistics, take_apart

HEAD_WIDTH = 32


@dataclass(frozen=True)
class Dual(UNet, name="dual"):
    axes = (2,)
    several_outputs = False

    def create(self, ports: Ports) -> Network:
        if not ports.hinted:
            raise BridgecoreError(
                "network 'dual' needs guide=dynamic or static, and directions=forward"
            )
        return DualNetwork(self, ports)


class _Features(NamedTuple):
    source: Tensor
    parts: Parts
    mirror: Tensor | float


class DualNetwork(Network):
    def __init__(self, design: Dual, ports: Ports) -> None:
        super().__init__()
        widths = [round(design.width * k) for k in design.multipliers]
        self.patch, self.stride = design.patch, design.patch * 2 ** (len(widths) - 1)
        area, top = design.patch**2, widths[0]
        self.time, self.mirror = TimeEmbedding(TIME_WIDTH), nn.Parameter(torch.zeros(TIME_WIDTH))
        self.colours = ports.wanted
        self.source = convolution(
            2, (ports.given + ports.wanted) * area + statistics(ports.wanted), top
        )
        self.encoders = nn.ModuleList(
            _Encoder(ports.wanted * area, widths, design.depth) for _ in "xy"
        )
        self.fusion = CrossAttention(
            widths[-1], tuple(math.ceil(n / self.stride) for n in ports.wanted_size)
        )
        self.blocks = nn.ModuleList(Block(2, width, TIME_WIDTH) for width in reversed(widths))
        self.grow = nn.ModuleList(Grow(2, inner, outer) for inner, outer in pairwise(widths[::-1]))
        self.head = zeroed(convolution(2, top, ports.wanted * area))
        self.gains = zeroed(convolution(2, top, GAINS))

    def encode(self, given: Given, size: tuple[int, ...]) -> _Features:
        source = pad_to(resize(given.source, size), round_up(size, self.stride))
        mirror = 0.0 if given.mirrored is None else given.mirrored[:, None] * self.mirror
        parts = take_apart(with_channels(source, self.colours).contiguous(), self.patch)
        seen = [fold(source, self.patch), fold(parts.stretched, self.patch), parts.extremes]
        return _Features(self.source(torch.cat(seen, 1)), parts, mirror)

    def forward(self, state: Tensor, clock: Tensor, features: _Features) -> Tensor:
        size, time = tuple(state.shape[2:]), F.silu(self.time(clock) + features.mirror)
        state, hint = pad_to(state, round_up(size, self.stride)).chunk(2, 1)
        ours = self.encoders[0](fold(state, self.patch), features.source, time)
        theirs = self.encoders[1](fold(hint, self.patch), 0.0, time)
        hidden = self.blocks[0](self.fusion(ours.pop(), theirs.pop()), time)
        for grow, block in zip(self.grow, self.blocks[1:], strict=True):
            hidden = block(grow(hidden) + ours.pop() + theirs.pop(), time)
        gains = self.gains(hidden).float().contiguous()
        gains = F.interpolate(gains, scale_factor=self.patch, mode="bilinear")
        output = rescaled(features.parts, state.contiguous(), hint.contiguous(), gains)
        return crop_to(output + unfold(self.head(hidden), self.patch), size)


class _Encoder(nn.Module):
    def __init__(self, channels: int, widths: list[int], depth: int) -> None:
        super().__init__()
        self.first = convolution(2, channels, widths[0])
        self.shrink = nn.ModuleList(convolution(2, *pair, 2, 2) for pair in pairwise(widths))
        self.blocks = nn.ModuleList(
            nn.ModuleList(Block(2, width, TIME_WIDTH) for _ in range(depth)) for width in widths[1:]
        )

    def forward(self, folded: Tensor, extra: Tensor | float, time: Tensor) -> list[Tensor]:
        levels = [self.first(folded) + extra]
        for shrink, blocks in zip(self.shrink, self.blocks, strict=True):
            levels.append(shrink(levels[-1]))
            for block in blocks.children():
                levels[-1] = block(levels[-1], time)
        return levels


class CrossAttention(nn.Module):
    """Self-attention over both encoders' tokens, the state's first."""

    def __init__(self, width: int, tile: tuple[int, ...]) -> None:
        super().__init__()
        self.tile, self.heads = tile, max(1, width // HEAD_WIDTH)
        inner = self.heads * HEAD_WIDTH
        self.origin = nn.Parameter(0.1 * torch.randn(2 * width))
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * inner))
        self.merge = zeroed(nn.Linear(2 * inner, width))

    def split(self, projected: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values, each (B, heads, tokens, features)."""
        return projected.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()

    def forward(self, ours: Tensor, theirs: Tensor) -> Tensor:
        both, size = (
            torch.cat([ours, theirs], 1) + self.origin[:, None, None],
            tuple(ours.shape[2:]),
        )
        if size == self.tile:
            return ours + theirs + self._attend(both.flatten(2)).unflatten(2, size)
        steps = tuple(max(1, n // 2) for n in self.tile)
        padded = tuple(
            t + max(0, math.ceil((n - t) / s) * s)
            for n, t, s in zip(size, self.tile, steps, strict=True)
        )
        tiles = F.unfold(pad_to(both, padded), self.tile, stride=steps).mT
        taper = (
            torch.outer(*(torch.hann_window(n + 2, False)[1:-1] for n in self.tile))
            .flatten()
            .to(both)
        )
        mixed = self._attend(tiles.reshape(-1, both.shape[1], len(taper))) * taper
        total, cover = (
            F.fold(each.mT, padded, self.tile, stride=steps)
            for each in (mixed.reshape(*tiles.shape[:2], -1), taper.expand(1, tiles.shape[1], -1))
        )
        return ours + theirs + crop_to(total / cover, size)

    def _attend(self, both: Tensor) -> Tensor:
        """(B, 2·width, cells) → (B, width, cells)."""
        mixed = attention(*self.split(self.project(torch.cat(both.mT.chunk(2, 2), 1))))
        return self.merge(torch.cat(mixed.transpose(1, 2).flatten(2).chunk(2, 1), 2)).mT
