"""A convolutional autoencoder for pictures, which training fits to the user's own.

Ours: each latent cell is normalised, in place of a KL penalty, so latents cannot shrink away.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

from torch import Tensor, nn

from bridgecore.codecs.base import Codec, CodecDesign, Side, Size, Space
from bridgecore.errors import BridgecoreError
from bridgecore.networks.dtdit import Attend
from bridgecore.networks.layers import (
    Block,
    Grow,
    convolution,
    crop_to,
    normalise,
    pad_to,
    round_up,
)
from bridgecore.pixels import resize
from bridgecore.settings import Count, Range


@dataclass(frozen=True)
class Autoencoder(CodecDesign, name="autoencoder"):
    takes = ("image",)
    learnt = True
    channels: Annotated[int, Range(4)] = 16
    #: The first level works on blocks of this many pixels a side. Each further one halves the size.
    patch: Count = 4
    width: Count = 48
    multipliers: tuple[float, ...] = (1, 2)
    #: Residual blocks a level.
    depth: Count = 1
    #: How many of the coarsest levels have self-attention.
    attention: Annotated[int, Range(0)] = 0
    #: Enlarge pictures first. LDDBM encodes its 128² faces at 256².
    enlarge: Count = 1

    def __post_init__(self) -> None:
        if not self.multipliers or min(self.multipliers) * self.width < 1:
            raise BridgecoreError("an autoencoder's multipliers must give every level a channel")

    @property
    def factor(self) -> int:
        return self.patch * 2 ** (len(self.multipliers) - 1)

    def working_size(self, side: Side, size: Size) -> Size:
        return tuple(n * self.enlarge for n in side.zoomed(size))

    def space(self, side: Side) -> Space:
        size = self.working_size(side, side.window)
        return Space(self.channels, tuple(math.ceil(n / self.factor) for n in size))

    def create(self, side: Side) -> Codec:
        return _Autoencoder(self, side)


class _Autoencoder(Codec):
    def __init__(self, design: Autoencoder, side: Side) -> None:
        super().__init__(design, side)
        self.design, colours, patch = design, side.domain.channels, design.patch
        widths = [round(design.width * k) for k in design.multipliers]

        def level(index: int) -> list[nn.Module]:
            blocks: list[nn.Module] = [Block(2, widths[index]) for _ in range(design.depth)]
            attends = index >= len(widths) - design.attention
            return [*blocks, _SelfAttention(widths[index])] if attends else blocks

        down = [convolution(2, colours, widths[0], patch, patch), *level(0)]
        up = [*level(0), Grow(2, widths[0], colours, patch)]
        for index, (outer, inner) in enumerate(pairwise(widths), 1):
            down += [convolution(2, outer, inner, 2, 2), *level(index)]
            up = [*level(index), Grow(2, inner, outer), *up]
        self.encoder = nn.Sequential(*down, convolution(2, widths[-1], design.channels))
        self.decoder = nn.Sequential(convolution(2, design.channels, widths[-1], 3), *up)

    def encode(self, data: Tensor) -> Tensor:
        return normalise(self.features(data)[-1].float())

    def features(self, pictures: Tensor) -> list[Tensor]:
        size = self.design.working_size(self.side, tuple(pictures.shape[2:]))
        maps = [pad_to(resize(pictures, size), round_up(size, self.design.factor))]
        for layer in self.encoder:
            maps.append(layer(maps[-1]))
        return maps[1:]

    def decode(self, latents: Tensor, size: Size) -> Tensor:
        working = self.design.working_size(self.side, size)
        return resize(crop_to(self.decoder(latents), working).float(), size)


class _SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.memory, self.attend = nn.Linear(width, 2 * width), Attend(width, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = normalise(hidden).flatten(2).mT
        return hidden + self.attend(tokens, self.memory(tokens)).mT.unflatten(2, hidden.shape[2:])
