"""Quick tests of training pictures: whether a pair's sides line up and keep their colours, and
whether unpaired pictures are of the pairs' kind."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.data.ranges import range_of, within
from bridgecore.data.supervision import Supervision
from bridgecore.missing import as_floats, masked
from bridgecore.modalities.domains import SIDES
from bridgecore.pixel_maps import fit_pixels, map_pixels
from bridgecore.pixels import filled, gaussian, resize

PAIRS, SIDE = 32, 64
#: Colours are kept if the sides' tints correlate this well, and one tone map for all channels has
#: at most this many times the error of one for each.
SAME_TINTS, ALIKE = 0.6, 1.15
#: Unpaired pictures are foreign if the paired ones are outliers among them, and also this far from
#: the nearest. Another patient's scans are outliers too, but near. So many of them are read.
FAR, SCREENED = 0.6, range(8, 65)


def edge_agreement(data: Supervision) -> float:
    """The correlation of the two sides' edges, beyond what all pictures share. Near 0, the pairs
    are not registered. Edges agree even where tones do not, as between labels and photographs."""
    pairs = data.revealed.pairs[:PAIRS]
    smallest = np.min([data.samples[side].domain.size for side in SIDES], 0).clip(2, SIDE)
    maps = []
    for at, side in enumerate(SIDES):
        edges = torch.cat([_edges(_planes(data, side, row), smallest) for row in pairs[:, at]])
        edges = edges - gaussian(edges, 3)
        maps.append((edges - edges.mean(0)).flatten())
    return float(F.cosine_similarity(maps[0], maps[1], 0))


def _edges(planes: Tensor, size: np.ndarray) -> Tensor:
    planes = F.adaptive_avg_pool2d(planes - planes.mean((2, 3), True), (size[0], size[1]))
    slopes = torch.cat(torch.gradient(planes / (planes.std() + 1e-30), dim=(2, 3)), 1)
    return slopes.norm(dim=1, keepdim=True).sqrt().float()


def sideways_share(data: Supervision) -> float:
    """The share of an affine map's error that the source's left-to-right slope explains. It is
    large if the sides are shifted, which a mirrored pair would show the other way round."""
    source, target = ((each - each.mean()) / (each.std() + 1e-30) for each in _corners(data))
    source, target = source.float(), target.float()
    features = torch.cat([source, source.roll(1, 3) - source.roll(-1, 3)], 1)
    plain, sloped = (
        float((map_pixels(features, fit_pixels(features, target, [np.arange(n)])) - target).var())
        for n in (source.shape[1], features.shape[1])
    )
    return 1 - (sloped + 1e-4) / (plain + 1e-4)


def keeps_colours(data: Supervision) -> bool:
    """Whether the target has the source's colours, and all three channels fare alike. A pair with
    its channels in another order is then a pair too."""
    if {(each.dtype, each.channels) for each in data.task.domains.values()} != {("uint8", 3)}:
        return False
    source, target = (each.movedim(1, 0).flatten(1) for each in _corners(data, spread=True))
    tints = [(each - each.mean(0)).flatten() for each in (source, target)]

    def error(x: Tensor, y: Tensor) -> float:
        """Of a line through each row."""
        x, y = x - x.mean(1, True), y - y.mean(1, True)
        return float((y - x * (x * y).sum(1, True) / (x.square().sum(1, True) + 1e-9)).var())

    alike = error(source.reshape(1, -1), target.reshape(1, -1)) <= ALIKE * error(source, target)
    return alike and float(F.cosine_similarity(tints[0], tints[1], 0)) >= SAME_TINTS


def are_foreign(data: Supervision, side: str) -> bool:
    """Whether a side's unpaired pictures show another kind of thing than its paired ones, by their
    layout, tint, and contrast at four scales."""
    paired, unpaired = data.revealed.paired(side)[:8], data.revealed.unpaired[side][: SCREENED[-1]]
    if len(unpaired) not in SCREENED:
        return False
    rows = np.r_[paired, unpaired]
    pictures = torch.cat([resize(_planes(data, side, row).float(), (96, 96)) for row in rows])
    pictures = pictures / (pictures.std() + 1e-30)
    greys = pictures.mean(1, True)
    slopes = [F.avg_pool2d(greys, size).diff(dim=axis) for size in (1, 2, 4, 8) for axis in (2, 3)]
    contrast = torch.stack([each.abs().mean((1, 2, 3)) + 4e-4 for each in slopes], 1).log()
    level = contrast.mean(1, True)
    layout, tint = F.adaptive_avg_pool2d(greys, 4).flatten(1) / 4, (pictures - greys).mean((2, 3))
    features = torch.cat([layout, tint, level, contrast - level], 1)
    known, lone = features.split([len(paired), len(unpaired)])
    oddness = ((features - lone.mean(0)) / (lone.std(0) + 1e-3)).square().clamp(max=25).mean(1)
    outlying = oddness[: len(known)].median() > oddness[len(known) :].quantile(0.95)
    return bool(outlying and torch.cdist(known, lone).amin(1).median() > FAR)


def _corners(data: Supervision, spread: bool = False) -> tuple[Tensor, Tensor]:
    """A corner of some pairs, at the target's size; or with `spread`, the whole shrunk to it."""
    pairs, sides, units = data.revealed.pairs[:PAIRS], [], _common_units(data)
    for at, side in enumerate(SIDES):
        height, width = np.multiply(units, data.task.unit(side)).tolist()
        part = slice(None) if spread else (slice(height), slice(width))
        pictures = (_planes(data, side, row, part) for row in pairs[:, at])
        sides.append(torch.cat([resize(each, (height, width)) for each in pictures]))
    return resize(sides[0], tuple(sides[1].shape[2:])), sides[1]


def _planes(data: Supervision, side: str, row: int, part: Any = slice(None)) -> Tensor:
    """Of about unit size, without gaps or outliers."""
    domain, picture = data.task.domains[side], data.samples[side][row]
    values = as_floats(np.atleast_3d(picture[part]), domain.nodata)
    if domain.dtype != "uint8":
        first = masked(data.samples[side][data.revealed.paired(side)[0]], domain.nodata)
        unit = max(map(abs, range_of([first[None]].__iter__, 1))) or 1.0
        values = within(values, np.array(range_of([values[None]].__iter__, 1))) / unit
    return filled(torch.from_numpy(values).movedim(-1, 0)[None])


def _common_units(data: Supervision) -> np.ndarray:
    """The size, in the task's units, of a corner that every picture has."""
    room = [np.minimum(data.task.domains[s].size, SIDE) // data.task.unit(s) for s in SIDES]
    return np.min(room, 0).clip(1)
