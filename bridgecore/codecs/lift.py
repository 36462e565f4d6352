"""Ours: carries any number of views, in any order, to the other side's grid and back.

Each view is encoded alone, and softly sorted into a few learnt poses. A pose has a matrix from
the view's cells to the grid's cells, shared by many channels. Such a matrix can hold a camera's
geometry, so no camera need be known, and it is far smaller than a dense layer.
A picture is one view. Any other sample is flattened, and spread over a view's cells.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bridgecore.codecs.base import Codec, CodecDesign, Side, Size, Space
from bridgecore.modalities.base import Modality
from bridgecore.networks.layers import Block, Grow, convolution, normalise
from bridgecore.pixels import resize
from bridgecore.settings import Count

#: Cells a side of an encoded view.
CELLS = 8
HEADS = 4
SUMMARY = 128
#: Where neither side has a grid of its own.
PLAIN = Space(64, (8, 8))


@dataclass(frozen=True)
class Lift(CodecDesign, name="lift"):
    follows = learnt = True
    #: Features per head.
    width: Count = 16
    poses: Count = 8

    def accepts(self, modality: Modality) -> bool:
        return not modality.binary

    def space(self, side: Side) -> Space:
        return side.partner or PLAIN

    def create(self, side: Side) -> Codec:
        return _Lift(self, side)


class _Lift(Codec):
    def __init__(self, design: Lift, side: Side) -> None:
        super().__init__(design, side)
        width, cells = HEADS * design.width, math.prod(self.space.size)
        self.reader = (_pictures_to_cells if side.domain.modality.pictorial else _spread)(
            side, width
        )
        self.summary = nn.Sequential(
            convolution(2, width, width, 2, 2),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(width * CELLS**2 // 4, SUMMARY),
            nn.LayerNorm(SUMMARY),
            nn.SiLU(),
        )
        self.pose, self.modulation = nn.Linear(SUMMARY, design.poses), nn.Linear(SUMMARY, 2 * width)
        self.lift = nn.Parameter(0.05 * torch.randn(HEADS, cells, design.poses * CELLS**2))
        self.place = nn.Parameter(torch.zeros(cells * width))
        self.head = nn.Linear(width, self.space.channels)
        self.decoder = Projection(side, self.space, design.width)

    def encode(self, data: Tensor) -> Tensor:
        count = len(data)
        if self.domain.modality.pictorial:
            views = data.transpose(1, 2).flatten(0, 1) if self.domain.modality.unordered else data
            data = resize(views, _working_size(self.side))
        features = self.reader(data if self.domain.modality.pictorial else data.flatten(1))
        summary = self.summary(features)
        scale, shift = self.modulation(summary)[:, None].chunk(2, -1)
        tokens = torch.addcmul(shift, normalise(features).flatten(2).mT, 1 + scale)
        poses = self.pose(summary).softmax(-1).unflatten(0, (count, -1))
        # The mean over views is all that joins them, so their order and count are free.
        slots = poses.mT @ tokens.flatten(1).unflatten(0, (count, -1)) / poses.shape[1]
        grid = _mix(self.lift, slots.view(count, -1, tokens.shape[2]))
        grid = (grid + self.place.view(grid.shape[1:])).mT
        latents = self.head(normalise(grid).mT).mT.unflatten(2, self.space.size)
        return normalise(latents.float())

    def decode(self, latents: Tensor, size: Size) -> Tensor:
        return self.decoder(latents, size)


class Projection(nn.Module):
    """A latent grid → views, in the order of the training data; or a picture, or a vector."""

    def __init__(self, side: Side, space: Space, features: int) -> None:
        super().__init__()
        width, cells, self.modality = HEADS * features, math.prod(space.size), side.domain.modality
        views = side.window[0] if self.modality.unordered else 1
        self.embed = nn.Sequential(nn.Linear(space.channels, width), nn.SiLU())
        self.project = nn.Parameter(torch.randn(HEADS, views * CELLS**2, cells) / cells**0.5)
        self.place = nn.Parameter(torch.zeros(views * CELLS**2 * width))
        self.writer = (_cells_to_pictures if self.modality.pictorial else _gather)(side, width)

    def forward(self, latents: Tensor, size: Size) -> Tensor:
        cells = _mix(self.project, self.embed(latents.flatten(2).mT))
        cells = (cells + self.place.view(cells.shape[1:])).reshape(-1, CELLS, CELLS, cells.shape[2])
        data = self.writer(cells.movedim(-1, 1)).float()
        if not self.modality.pictorial:
            return data.view(len(data), -1, *size)
        data = resize(data, size[-2:])
        return (
            data.unflatten(0, (len(latents), -1)).transpose(1, 2)
            if self.modality.unordered
            else data
        )


def _mix(matrices: Tensor, tokens: Tensor) -> Tensor:
    """(heads, M, N) matrices on (B, N, width) tokens. Each head moves its share of the width."""
    split = tokens.unflatten(2, (HEADS, -1)).permute(2, 1, 0, 3).flatten(2)
    return (matrices @ split).unflatten(2, (len(tokens), -1)).permute(2, 1, 0, 3).flatten(2)


def _patch(side: Side) -> int:
    return math.ceil(max(side.window[-2:]) / (2 * CELLS))


def _working_size(side: Side) -> Size:
    return (2 * CELLS * _patch(side),) * 2


def _pictures_to_cells(side: Side, width: int) -> nn.Module:
    patch, half = _patch(side), width // 2
    return nn.Sequential(
        convolution(2, side.domain.channels, half, patch, patch),
        Block(2, half),
        convolution(2, half, width, 2, 2),
        Block(2, width),
    )


def _cells_to_pictures(side: Side, width: int) -> nn.Module:
    half = width // 2
    return nn.Sequential(
        Block(2, width),
        Grow(2, width, half),
        Block(2, half),
        Grow(2, half, side.domain.channels, _patch(side)),
    )


def _spread(side: Side, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(side.domain.channels * math.prod(side.window), 2 * SUMMARY),
        nn.SiLU(),
        nn.Linear(2 * SUMMARY, width * CELLS**2 // 4),
        nn.Unflatten(1, (width, CELLS // 2, CELLS // 2)),
        Grow(2, width, width),
    )


def _gather(side: Side, width: int) -> nn.Module:
    return nn.Sequential(
        convolution(2, width, width, 2, 2),
        nn.SiLU(),
        nn.Flatten(),
        nn.Linear(width * CELLS**2 // 4, 2 * SUMMARY),
        nn.SiLU(),
        nn.Linear(2 * SUMMARY, side.domain.channels * math.prod(side.window)),
    )
