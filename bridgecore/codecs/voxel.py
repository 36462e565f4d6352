"""LDDBM's 3D autoencoder: three strided convolutions, and their mirror image.

Ours: each latent cell is normalised, and the latent stays a 4³ grid instead of being laid out 8×8.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from bridgecore.codecs.base import Codec, CodecDesign, Side, Size, Space
from bridgecore.networks.layers import (
    Grow,
    channels_last,
    convolution,
    crop_to,
    normalise,
    pad_to,
    round_up,
)
from bridgecore.settings import Count

FACTOR = 8


@dataclass(frozen=True)
class VoxelAutoencoder(CodecDesign, name="voxel"):
    takes = ("voxels",)
    learnt = True
    #: The three layers have 1, 2 and 4 times as many channels.
    width: Count = 64
    #: Give the layers at full resolution kernels of 2, not 4. A CPU spends most of its time there.
    light: bool = False

    def space(self, side: Side) -> Space:
        return Space(4 * self.width, tuple(math.ceil(n / FACTOR) for n in side.window))

    def create(self, side: Side) -> Codec:
        return _VoxelAutoencoder(self, side)


class _VoxelAutoencoder(Codec):
    def __init__(self, design: VoxelAutoencoder, side: Side) -> None:
        super().__init__(design, side)
        down: list[nn.Module] = []
        up: list[nn.Module] = []
        for outer, inner in pairwise([1, design.width, 2 * design.width, 4 * design.width]):
            light = design.light and outer == 1
            wide = channels_last(nn.ConvTranspose3d(inner, outer, 4, 2, 1), 3)
            down += [convolution(3, outer, inner, 2 if light else 4, 2), nn.SiLU()]
            up = [nn.SiLU(), Grow(3, inner, outer) if light else wide, *up]
        self.encoder, self.decoder = nn.Sequential(*down[:-1]), nn.Sequential(*up[1:])

    def encode(self, data: Tensor) -> Tensor:
        padded = pad_to(data, round_up(tuple(data.shape[2:]), FACTOR))
        return normalise(self.encoder(padded + 1).float())  # 0 is empty, as the padding is

    def decode(self, latents: Tensor, size: Size) -> Tensor:
        # The paper's sigmoid, on our range. The shift starts it at mostly empty space.
        return (crop_to(self.decoder(latents), size).float() - 1).tanh()
