"""Fits an ensemble's simple candidates, and fetches the pretrained weights that it may use."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bridgecore.data.domains import SIDES, Direction
from bridgecore.errors import BridgecoreError
from bridgecore.estimates.pictures.ensemble import MEAN_SIZE, Ensemble
from bridgecore.metrics.weights import UnavailableError, hub_weights, is_folder
from bridgecore.networks.base import Given
from bridgecore.objectives.feed import Feed
from bridgecore.pixels import resize

PROBE_VALUES, PROBE_PICTURES = 2**20, 256
MEAN_PICTURES = 128


def probe_pairs(feed: Feed, ensemble: Ensemble) -> tuple[Given, Tensor]:
    """Some distinct training pairs, aligned. Missing targets are NaN."""
    way, pairs = ensemble.way, _distinct(feed, PROBE_PICTURES)
    batch = feed.probe(pairs, None, PROBE_VALUES, len(pairs))
    rows = np.asarray(batch.pairs)[:, SIDES.index(way.start)]
    targets = batch.known(way.end, batch.sides[way.end], torch.nan)
    return ensemble.aligned(feed.placed(way, batch, rows).given(way)), targets


def fit_simple(feed: Feed, ensemble: Ensemble, unpaired: bool) -> None:
    """The map of local features and the mean picture, from the feed's training rows."""
    ensemble.fit_local(*probe_pairs(feed, ensemble))
    side = ensemble.way.end

    def read(rows: np.ndarray) -> Tensor:
        return torch.cat([resize(feed.sparse(side, row), MEAN_SIZE) for row in rows])

    known = read(_distinct(feed, MEAN_PICTURES)[:, SIDES.index(side)])
    ensemble.mean.copy_(known.mean(0))
    if unpaired and len(known) > 1 and len(lone := feed.data.train.unpaired[side]):
        # The unpaired pictures count as far as they help to predict a pair from the others.
        theirs, others = (
            read(lone[:MEAN_PICTURES]).mean(0),
            (known.sum(0) - known) / (len(known) - 1),
        )
        share = ((known - others) * (theirs - others)).sum() / (theirs - others).square().sum()
        ensemble.mean.lerp_(theirs, share.nan_to_num(0).clamp(0, 1))


def fit_head(feed: Feed, ensemble: Ensemble, count: int) -> None:
    way: Direction = ensemble.way
    pairs = _distinct(feed, count)
    sources, targets = ([feed.sparse(s, r) for r in pairs[:, SIDES.index(s)]] for s in way.value)
    ensemble.head.fit(list(map(ensemble.head.dino, sources)), targets)


def _distinct(feed: Feed, count: int) -> np.ndarray:
    return np.array(list(dict.fromkeys(map(tuple, feed.data.train.pairs[: 2 * count])))[:count])


def fetch(name: str, fits: Callable[[dict[str, Tensor]], bool], kind: str) -> dict[str, Tensor]:
    """Raises `UnavailableError` for a hub model that cannot be had, which training can do without.
    A folder that the user named must be right."""
    try:
        weights = hub_weights(name)
    except UnavailableError as error:
        raise (BridgecoreError(str(error)) if is_folder(name) else error) from None
    if not fits(weights):
        raise BridgecoreError(f"{name}: its weights are not those of {kind}")
    return weights
