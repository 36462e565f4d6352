"""LDDBM's view encoder: a shared convolutional stack, then one dense layer over all the views.

It takes a fixed count of views in a fixed order. Ours: the latent's cells are normalised, smaller
views get fewer layers, and the decoder, which cycles need and the papers lack.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from bridgecore.codecs.base import Codec, CodecDesign, Side, Size, Space
from bridgecore.codecs.lift import PLAIN, Projection
from bridgecore.errors import BridgecoreError
from bridgecore.networks.layers import channels_last, normalise
from bridgecore.settings import Count

MULTIPLES = (1, 2, 4, 4, 4, 8)
SMALLEST_SIDE = 2


@dataclass(frozen=True)
class MultiView(CodecDesign, name="multiview"):
    takes = ("views",)
    follows = learnt = True
    #: The first layer's channels. The last has 8 times as many.
    width: Count = 32

    def space(self, side: Side) -> Space:
        return side.partner or PLAIN

    def create(self, side: Side) -> Codec:
        return _MultiView(self, side)


class _MultiView(Codec):
    def __init__(self, design: MultiView, side: Side) -> None:
        super().__init__(design, side)
        views, *size = side.window
        count = min(max(1, round(math.log2(min(size) / SMALLEST_SIDE))), len(MULTIPLES))
        widths = [design.width * k for k in (*MULTIPLES[: count - 1], MULTIPLES[-1])]
        layers: list[nn.Module] = []
        for index, (given, wanted) in enumerate(pairwise([side.domain.channels, *widths])):
            padding = (
                2 if (index, count) == (4, len(MULTIPLES)) else 1
            )  # so that 224 pixels end as 4
            layers += [nn.Conv2d(given, wanted, 4, 2, padding), nn.SiLU()]
            size = [n // 2 + padding - 1 for n in size]
        self.stack = channels_last(nn.Sequential(*layers), 2)
        cells = self.space.channels * math.prod(self.space.size)
        self.dense = nn.Linear(views * widths[-1] * math.prod(size), cells)
        self.decoder = Projection(side, self.space, max(design.width // 2, 8))

    def encode(self, data: Tensor) -> Tensor:
        if data.shape[2] != self.side.window[0]:
            raise BridgecoreError(
                f"this model takes exactly {self.side.window[0]} views, not {data.shape[2]}"
            )
        features = self.stack(data.transpose(1, 2).flatten(0, 1) + 1)
        latents = self.dense(features.reshape(len(data), -1))
        return normalise(latents.view(len(data), *self.space.size, -1).movedim(-1, 1).float())

    def decode(self, latents: Tensor, size: Size) -> Tensor:
        return self.decoder(latents, size)
