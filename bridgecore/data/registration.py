"""Whether the two pictures of a pair show the same things in the same places."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.data.domains import SIDES
from bridgecore.data.supervision import Supervision
from bridgecore.pixels import gaussian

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
