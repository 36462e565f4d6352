"""Whether the two pictures of a pair show the same things in the same places."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.data.domains import SIDES
from bridgecore.data.supervision import Supervision
from bridgecore.pixel_maps import fit_pixels, map_pixels
from bridgecore.pixels import gaussian, resize

PAIRS, SIDE = 32, 64


def edge_agreement(data: Supervision) -> float:
    """The correlation of the two sides' edges, beyond what all pictures share. Near 0, the pairs
    are not registered. Edges agree even where tones do not, as between labels and photographs."""
    pairs = data.revealed.pairs[:PAIRS]
    smallest = np.min([data.samples[side].domain.size for side in SIDES], 0).clip(2, SIDE)
    maps = []
    for at, side in enumerate(SIDES):
        edges = torch.cat([_edges(data.samples[side][row], smallest) for row in pairs[:, at]])
        edges = edges - gaussian(edges, 3)
        maps.append((edges - edges.mean(0)).flatten())
    return float(F.cosine_similarity(maps[0], maps[1], 0))


def _edges(picture: np.ndarray, size: np.ndarray) -> Tensor:
    planes = torch.from_numpy(np.atleast_3d(picture).astype(np.float64)).movedim(-1, 0)[None]
    planes = F.adaptive_avg_pool2d(planes - planes.mean((2, 3), True), (size[0], size[1]))
    slopes = torch.cat(torch.gradient(planes / (planes.std() + 1e-30), dim=(2, 3)), 1)
    return slopes.norm(dim=1, keepdim=True).sqrt().float()


def sideways_share(data: Supervision) -> float:
    """The share of an affine map's error that the source's left-to-right slope explains. It is
    large if the sides are shifted, which a mirrored pair would show the other way round."""
    pairs, sides = data.revealed.pairs[:PAIRS], []
    for at, side in enumerate(SIDES):
        height, width = np.multiply(_common_units(data), data.task.unit(side))
        pictures = (data.samples[side][row][:height, :width] for row in pairs[:, at])
        planes = torch.from_numpy(np.stack(list(map(np.atleast_3d, pictures))).astype(np.float64))
        planes = (planes - planes.mean()) / (planes.std() + 1e-30)
        sides.append(planes.movedim(-1, 1).float())
    source, target = resize(sides[0], tuple(sides[1].shape[2:])), sides[1]
    features = torch.cat([source, source.roll(1, 3) - source.roll(-1, 3)], 1)
    plain, sloped = (
        float((map_pixels(features, fit_pixels(features, target, [[*range(n)]])) - target).var())
        for n in (source.shape[1], features.shape[1])
    )
    return 1 - (sloped + 1e-4) / (plain + 1e-4)


def _common_units(data: Supervision) -> np.ndarray:
    """The size, in the task's units, of a corner that every picture has."""
    room = [np.minimum(data.task.domains[s].size, SIDE) // data.task.unit(s) for s in SIDES]
    return np.min(room, 0).clip(1)
