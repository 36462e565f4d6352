"""Finds unpaired inputs whose output, or one very like it, lies among the unpaired outputs.

Neighbouring slices, repeated scenes and lost file names all leave such pairs. An input's estimate
is compared with the outputs in a frozen network's features. Known pairs say how alike is enough.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.estimates.pictures.ensemble import Ensemble, shapes_of
from bridgecore.losses.sharpness import features_of
from bridgecore.modalities.domains import SIDES
from bridgecore.networks.base import Given
from bridgecore.networks.resnet import ResNet
from bridgecore.pixels import luma, resize
from bridgecore.training.loader import Loader

SIZE = (56, 56)
#: A match has this share of the known pairs' similarity, and at least that much.
SHARE, LEAST = 0.85, 0.5
#: Its detail differs from the estimate's by at most this many times what a true output's does. Up
#: to twice, it is nearer to the truth than the estimate is.
MOST_DETAIL = 2.0
#: The known pairs that are read, and the inputs of which one must match for the search to go on.
KNOWN, FIRST = 8, 24
OUTPUTS_PER_INPUT = 2


@torch.no_grad()
def find_matches(loader: Loader, ensemble: Ensemble, network: ResNet, count: int) -> np.ndarray:
    """(M, 2) source and target rows, for up to `count` of the unpaired inputs."""
    data, way = loader.data, ensemble.way
    start, end = way.value
    inputs = data.revealed.unpaired[start][:count]
    outputs = data.revealed.unpaired[end][: OUTPUTS_PER_INPUT * count]

    def estimate(row: int) -> Tensor:
        return loader.codecs[end].clip(ensemble(Given(loader.sparse(start, row))).chunk(2, 1)[0])

    def described(picture: Tensor) -> Tensor:
        return features_of(network, resize(picture.float(), SIZE), 1)[-1].flatten()

    # Held-out pairs come first: the estimate errs on them as it does on unpaired inputs.
    known = np.r_[data.validation.pairs, data.train.pairs][:KNOWN]
    made = [estimate(row) for row in np.r_[known[:, SIDES.index(start)], inputs[:FIRST]]]
    truths = [loader.sparse(end, row) for row in known[:, SIDES.index(end)]]
    real = torch.stack([described(loader.sparse(end, row)) for row in outputs])
    seen = torch.stack(list(map(described, made)))
    # What all pictures of a side share tells none apart.
    centre, true = seen.mean(0), torch.stack(list(map(described, truths))) - real.mean(0)
    real = F.normalize(real - real.mean(0))
    least = max(
        LEAST, SHARE * float(F.cosine_similarity(seen[: len(true)] - centre, true).median())
    )
    most = MOST_DETAIL * np.median(list(map(_unlike_detail, made, truths)))
    found = list[tuple[int, int]]()
    for at, row in enumerate(inputs):
        if at == FIRST and not found:
            break
        picture = made[len(known) + at] if at < FIRST else estimate(row)
        features = seen[len(known) + at] if at < FIRST else described(picture)
        similarity, best = (real @ F.normalize(features - centre, dim=0)).max(0)
        other = outputs[int(best)]
        size = data.task.output_size(way, data.samples[start][row].shape[:2])
        fits = similarity >= least and size == data.samples[end][other].shape[:2]
        if fits and _unlike_detail(picture, loader.sparse(end, other)) <= most:
            found.append((row, other))
    return np.array(found, np.int64).reshape(-1, 2)[:, [way.value.index(side) for side in SIDES]]


def _unlike_detail(estimate: Tensor, output: Tensor) -> float:
    """0 if the two have the same detail, at any exposure, and 1 if it is unrelated."""
    greys = luma(torch.cat([resize(estimate.float(), tuple(output.shape[2:])), output]))
    one, other = (greys - shapes_of(greys)).flatten(1)
    return 1 - float(F.cosine_similarity(one, other, 0))
