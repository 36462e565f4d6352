"""Fits an ensemble's simple candidates."""

import numpy as np
import torch
from torch import Tensor

from bridgecore.estimates.pictures.ensemble import MEAN_SIZE, Ensemble
from bridgecore.modalities.domains import SIDES, Direction
from bridgecore.networks.base import Given
from bridgecore.pixels import resize
from bridgecore.training.loader import Loader

PROBE_VALUES, PROBE_PICTURES = 2**20, 256
MEAN_PICTURES = 128


def probe_pairs(loader: Loader, ensemble: Ensemble) -> tuple[Given, Tensor]:
    """Some distinct training pairs, aligned. Missing targets are NaN."""
    way, pairs = ensemble.way, _distinct(loader, PROBE_PICTURES)
    batch = loader.probe(pairs, None, PROBE_VALUES, len(pairs))
    rows = np.asarray(batch.pairs)[:, SIDES.index(way.start)]
    targets = batch.known(way.end, batch.sides[way.end], torch.nan)
    return ensemble.aligned(loader.placed(way, batch, rows).given(way)), targets


def fit_simple(loader: Loader, ensemble: Ensemble, unpaired: bool) -> None:
    """The map of local features and the mean picture, from the loader's training rows."""
    ensemble.fit_local(*probe_pairs(loader, ensemble))
    side = ensemble.way.end

    def read(rows: np.ndarray) -> Tensor:
        return torch.cat([resize(loader.sparse(side, row), MEAN_SIZE) for row in rows])

    known = read(_distinct(loader, MEAN_PICTURES)[:, SIDES.index(side)])
    ensemble.mean.copy_(known.mean(0))
    if unpaired and len(known) > 1 and len(lone := loader.data.train.unpaired[side]):
        # The unpaired pictures count as far as they help to predict a pair from the others.
        theirs, others = (
            read(lone[:MEAN_PICTURES]).mean(0),
            (known.sum(0) - known) / (len(known) - 1),
        )
        share = ((known - others) * (theirs - others)).sum() / (theirs - others).square().sum()
        ensemble.mean.lerp_(theirs, share.nan_to_num(0).clamp(0, 1))


def fit_head(loader: Loader, ensemble: Ensemble, count: int) -> None:
    way: Direction = ensemble.way
    pairs = _distinct(loader, count)
    sources, targets = ([loader.sparse(s, r) for r in pairs[:, SIDES.index(s)]] for s in way.value)
    ensemble.head.fit(list(map(ensemble.head.dino, sources)), targets)


def _distinct(loader: Loader, count: int) -> np.ndarray:
    return np.array(list(dict.fromkeys(map(tuple, loader.data.train.pairs[: 2 * count])))[:count])
