"""Ours: an output made by rescaling the inputs' own detail, under gains that a network sets.

Dehazing and fusion mostly rescale what is there. A narrow network can steer that at a coarse
grid, but could not carry every pixel itself, nor learn extremes and ratios quickly.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.networks.layers import crop_to
from bridgecore.pixels import blur, luma

GAINS = 7
#: Pixels a side of the blocks over which means and extremes are taken.
BLOCK = 16
#: Extremes span this many blocks a side.
REACHES = (3, 7)


class Parts(NamedTuple):
    """What follows from the source alone."""

    #: Its detail and colour, divided by a first guess of the transmission.
    detail: Tensor
    colour: Tensor
    bands: Tensor
    #: For the network: the source at full local contrast, and `statistics(C)` maps of extremes.
    stretched: Tensor
    extremes: Tensor


def statistics(channels: int) -> int:
    return len(REACHES) * (2 * channels + 2)


def take_apart(source: Tensor, patch: int) -> Parts:
    """Haze lifts the darkest value of a neighbourhood, and narrows its range."""
    size, maps = tuple(source.shape[2:]), []
    peaks = F.max_pool2d(torch.cat([-source, source], 1), BLOCK, ceil_mode=True)
    for reach in REACHES:
        near = F.avg_pool2d(
            F.max_pool2d(peaks, reach, 1, reach // 2), 3, 1, 1, count_include_pad=False
        )
        darkest, brightest = (each.amax(1, keepdim=True) for each in near.chunk(2, 1))
        span, room = (darkest + brightest + 0.05).log(), (1.1 + darkest).clamp(min=0.1).log()
        maps += [near, span, room]
    cells = F.interpolate(torch.cat(maps, 1), scale_factor=BLOCK / patch, mode="bilinear")
    narrow, clear = _spread((-torch.cat([maps[1], maps[-1]], 1)).exp(), size).split(1, 1)
    detail, bands = _detail(source), _bands(luma(source))
    extremes = crop_to(cells, tuple(n // patch for n in size))
    return Parts(
        4 * clear * detail,
        4 * clear * (source - luma(source)),
        2 * clear * bands,
        4 * narrow * detail,
        extremes,
    )


def rescaled(parts: Parts, state: Tensor, hint: Tensor, gains: Tensor) -> Tensor:
    """`gains` is (B, GAINS, H, W)."""
    detail, colour, kept, warm, boost, chosen = gains.split([1, 1, 1, 1, 1, 2], 1)
    infrared = luma(hint)
    ours, theirs = parts.bands * (boost / 2).clamp(max=3).exp(), _bands(infrared)
    # In each fine band, the locally stronger picture wins.
    energies = [_smooth(each.square(), 3) for each in (parts.bands, theirs)]
    lead = ((energies[0] + 1e-6) / (energies[1] + 1e-6)).log() + boost
    stronger = torch.lerp(theirs, ours, (2 * lead).sigmoid())
    grey = 2 * (chosen * stronger).sum(1, keepdim=True) + warm * _detail(infrared)
    return grey.addcmul(detail, parts.detail).addcmul(colour, parts.colour).addcmul(kept, state)


def _spread(blocks: Tensor, size: tuple[int, ...]) -> Tensor:
    return crop_to(F.interpolate(blocks, scale_factor=BLOCK, mode="bilinear"), size)


def _detail(pictures: Tensor) -> Tensor:
    return pictures - _spread(
        F.avg_pool2d(pictures, BLOCK, ceil_mode=True), tuple(pictures.shape[2:])
    )


def _smooth(pictures: Tensor, reach: int) -> Tensor:
    """Means over squares."""
    return blur(F.pad(pictures, (reach // 2,) * 4, mode="replicate"), [1 / reach] * reach)


def _bands(grey: Tensor) -> Tensor:
    fine = _smooth(grey, 3)
    return torch.cat([grey - fine, fine - _smooth(fine, 7)], 1)
