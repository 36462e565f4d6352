"""Codecs that only rearrange: they have no weights, lose nothing and cannot collapse."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bridgecore.codecs.base import Codec, CodecDesign, Side, Size, Space
from bridgecore.networks.layers import crop_to, fold, pad_to, round_up, unfold
from bridgecore.pixels import resize
from bridgecore.settings import Count


@dataclass(frozen=True)
class Blocks(CodecDesign, name="blocks"):
    """Each block of pixels or voxels becomes the channels of one cell."""

    takes = ("image", "voxels")
    #: Cells along the longest axis.
    cells: Count = 8

    def patch(self, side: Side) -> int:
        return math.ceil(max(side.zoomed(side.window)) / self.cells)

    def space(self, side: Side) -> Space:
        patch = self.patch(side)
        size = tuple(n // patch for n in self.padded(side, side.window))
        return Space(side.domain.channels * patch ** len(size), size)

    def padded(self, side: Side, size: Size) -> Size:
        """Grids of any resolution get the same cells, so that they can be translated."""
        cubic = side.domain.modality.binary
        return round_up(side.zoomed(size), self.patch(side) * (self.cells if cubic else 1))

    def create(self, side: Side) -> Codec:
        return _Blocks(self, side)


class _Blocks(Codec):
    def __init__(self, design: Blocks, side: Side) -> None:
        super().__init__(design, side)
        self.design, self.patch = design, design.patch(side)

    def encode(self, data: Tensor) -> Tensor:
        size = tuple(data.shape[2:])
        zoomed = resize(data, self.side.zoomed(size))
        return fold(pad_to(zoomed, self.design.padded(self.side, size)), self.patch)

    def encode_gaps(self, gaps: Tensor, latents: Tensor) -> Tensor:
        return self.encode(gaps.float()) > 0.5

    def decode(self, latents: Tensor, size: Size) -> Tensor:
        return resize(crop_to(unfold(latents, self.patch), self.side.zoomed(size)), size)


@dataclass(frozen=True)
class Slices(CodecDesign, name="slices"):
    """A grid as a picture from above, with a channel per height: for 2D networks."""

    takes = ("voxels",)

    def space(self, side: Side) -> Space:
        return Space(side.window[1], side.window[::2])

    def create(self, side: Side) -> Codec:
        return _Slices(self, side)


class _Slices(Codec):
    def encode(self, data: Tensor) -> Tensor:
        return data[:, 0].transpose(1, 2)

    def decode(self, latents: Tensor, size: Size) -> Tensor:
        return latents.transpose(1, 2)[:, None]


@dataclass(frozen=True)
class Wavelet(CodecDesign, name="wavelet"):
    """One level of the Haar transform, halved so that it keeps the pictures' range."""

    takes = ("image",)

    def space(self, side: Side) -> Space:
        size = tuple(math.ceil(n / 2) for n in side.zoomed(side.window))
        return Space(4 * side.domain.channels, size)

    def create(self, side: Side) -> Codec:
        return _Wavelet(self, side)


class _Wavelet(Codec):
    def encode(self, data: Tensor) -> Tensor:
        size = self.side.zoomed(tuple(data.shape[2:]))
        return _hadamard(fold(pad_to(resize(data, size), round_up(size, 2)), 2)) / 4

    def decode(self, latents: Tensor, size: Size) -> Tensor:
        return resize(crop_to(unfold(_hadamard(latents), 2), self.side.zoomed(size)), size)


def _hadamard(blocks: Tensor) -> Tensor:
    a, b, c, d = blocks.unflatten(1, (-1, 4)).unbind(2)
    bands = (a + b + c + d, a - b + c - d, a + b - c - d, a - b - c + d)
    return torch.stack(bands, 2).flatten(1, 2)
