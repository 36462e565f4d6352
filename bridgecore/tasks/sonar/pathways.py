"""DARB's pathways: what each direction adds to the shared trunk. Their equations are ours.

A camera beside the sonar sees a bearing as a column, and farther seabed higher up. So its features
become a polar grid by a map of their rows alone.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.networks.base import zeroed
from bridgecore.networks.layers import Block, convolution, normalise
from bridgecore.tasks.sonar.sensors import Fan

WAVES, GROUPS = 4, 4
MOST_CELLS = 72**2


class Pathway(nn.Module):
    """The base class adds nothing."""

    def read(self, features: Tensor) -> Tensor:
        """On the source's features, once."""
        return features

    def forward(self, hidden: Tensor) -> Tensor:
        """On the trunk's finest level, before its last block."""
        return hidden


class RangeAware(Pathway):
    """From sonar. An echo fades with range, and so does a colour, so range sets the gains."""

    def __init__(self, fan: Fan, width: int, size: tuple[int, ...]) -> None:
        super().__init__()
        self.unroll, self.block = _Warp(fan, size, to_polar=True), Block(2, width)
        self.rows = _Rows(size[0], to_ranges=False)
        self.echo, self.colour = _Modulation(width), _Modulation(width)

    def read(self, features: Tensor) -> Tensor:
        polar = self.echo(self.unroll(features))
        return self.block(self.rows(polar))

    def forward(self, hidden: Tensor) -> Tensor:
        return self.colour(hidden)


class RayCausal(Pathway):
    """To sonar: RCASM. Shadows are cast along beams, in a polar grid."""

    def __init__(self, fan: Fan, width: int, size: tuple[int, ...]) -> None:
        super().__init__()
        self.unroll, self.roll = (_Warp(fan, size, to_polar) for to_polar in (True, False))
        self.block, self.gain = Block(2, width), _Modulation(width)
        self.rows, self.rays = _Rows(size[0], to_ranges=True), Rays(width)

    def read(self, features: Tensor) -> Tensor:
        return self.roll(self.gain(self.rows(self.block(features))))

    def forward(self, hidden: Tensor) -> Tensor:
        cast = self.rays(self.unroll(hidden))
        return hidden + self.roll(cast)


class Rays(nn.Module):
    """On (B, C, ranges, beams), nearest first. A cell affects only itself and the rest of its beam.

    Each cell has an optical depth d and a return v. With T = exp(−Σ d) over the nearer cells, the
    output mixes T·v, which is what gets through, T itself, and the sum of the nearer returns.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = max(1, width // 4)
        self.project = convolution(2, width, 2 * inner)
        self.merge = zeroed(convolution(2, 3 * inner, width))

    def forward(self, polar: Tensor) -> Tensor:
        density, value = self.project(normalise(polar)).float().chunk(2, 1)
        depth = F.softplus(density - 2) * (16 / polar.shape[2])
        through = (-_nearer(depth)).exp()
        behind = _nearer(through * depth * value)
        return self.merge(torch.cat([through * value, through, behind], 1))


def _nearer(values: Tensor) -> Tensor:
    return F.pad(values[:, :, :-1].cumsum(2), (0, 0, 1, 0))


class _Modulation(nn.Module):
    """A scale and a shift for each row, and a shift for each column."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rows = zeroed(nn.Linear(2 * WAVES, 2 * width))
        self.columns = zeroed(nn.Linear(2 * WAVES, width, bias=False))

    def forward(self, grid: Tensor) -> Tensor:
        down, across = (_waves(n, grid.device) for n in grid.shape[2:])
        scale, shift = self.rows(down).T[..., None].chunk(2)
        shift = (shift + self.columns(across).T[:, None])[None].contiguous(
            memory_format=torch.channels_last
        )
        return torch.addcmul(shift, grid, 1 + scale)


def _waves(count: int, device: torch.device) -> Tensor:
    place = (torch.arange(count, device=device) + 0.5) / count
    angles = place[:, None] * math.pi / 2 * 2 ** torch.arange(WAVES, device=device)
    return torch.cat([angles.sin(), angles.cos()], 1)


class _Rows(nn.Module):
    """A learnt map between a camera's rows and ranges. Which row shows a range depends on height,
    so each group of channels has a map of its own."""

    def __init__(self, count: int, to_ranges: bool) -> None:
        super().__init__()
        place = (torch.arange(count) + 0.5) / count
        # Perspective crowds far things together. The starts run from none of that to much.
        bends = torch.linspace(0, 6, GROUPS)[:, None]
        rows = 1 - place * (1 + bends) / (1 + bends * place)
        closeness = -((rows[..., None] - place) * count).abs() * 2
        self.maps = nn.Parameter((closeness if to_ranges else closeness.mT).softmax(2).flatten())

    def forward(self, grid: Tensor) -> Tensor:
        maps = self.maps.view(GROUPS, grid.shape[2], -1)
        mixed = torch.einsum(
            "gij,bjwgc->biwgc", maps, grid.movedim(1, -1).unflatten(3, (GROUPS, -1))
        )
        return mixed.flatten(3).movedim(-1, 1)


class _Warp(nn.Module):
    """Between the fan and its polar grid. At these sizes, a matrix is faster than a lookup."""

    def __init__(self, fan: Fan, size: tuple[int, ...], to_polar: bool) -> None:
        super().__init__()
        places = (fan.positions if to_polar else fan.coordinates)(size).reshape(2, -1, 1)
        down, across = (
            (1 - np.abs(place * n - 0.5 - np.arange(n))).clip(0).astype(np.float32)
            for place, n in zip(places, size, strict=True)
        )
        self.matrix: Tensor
        bilinear = torch.from_numpy(down[:, :, None] * across[:, None]).flatten(1)
        self.register_buffer("matrix", bilinear, persistent=False)

    def forward(self, grid: Tensor) -> Tensor:
        cells = self.matrix.to(grid.dtype) @ grid.movedim(1, -1).flatten(1, 2)
        return cells.unflatten(1, grid.shape[2:]).movedim(-1, 1)
