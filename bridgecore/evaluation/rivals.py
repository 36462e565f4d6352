"""What a user would try first on vectors, from scikit-learn, on the pairs that a model had."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridgecore.codecs.bounds import fit_bounds
from bridgecore.data.supervision import Supervision
from bridgecore.estimates.candidates import Problem
from bridgecore.estimates.cells import principal_axes
from bridgecore.estimates.fitting import FEWEST_PAIRS, Estimation, fit_estimate
from bridgecore.estimates.sampling import Inputs
from bridgecore.metrics.regression import BAND
from bridgecore.modalities.domains import Direction

RIDGE, PAIRS_ALONE = "ridge", "pairs alone"
PENALTIES = np.logspace(-3, 5, 17)
NEIGHBOURS = (1, 2, 3, 5, 10, 20, 40)
TREES = 100
#: A tree's splits are judged on this many principal axes of the target, among this many columns.
SPLIT_AXES, SPLIT_COLUMNS = 64, 128
#: From a fit's held-out error to the standardised inputs, with the room that this earns them.
Reader = Callable[[float], np.ndarray]


class Prediction(NamedTuple):
    #: (N, D) in the target's units.
    outputs: np.ndarray
    #: (2, D): what to add to them for a constant band, from held-out errors.
    band: np.ndarray | None = None


def _ridge(known: np.ndarray, targets: np.ndarray, read: Reader) -> Prediction:
    from sklearn.linear_model import RidgeCV

    penalty = RidgeCV(PENALTIES).fit(known, targets[:, :: 1 + targets.shape[1] // 256]).alpha_
    # With a scorer, it keeps the leave-one-out predictions rather than their squared errors.
    model = RidgeCV([penalty], scoring="neg_mean_squared_error", store_cv_results=True)
    errors = targets - model.fit(known, targets).cv_results_.reshape(targets.shape)
    outputs = model.predict(read(float(np.square(errors).mean())))
    return Prediction(outputs.reshape(len(outputs), -1), np.quantile(errors, BAND, 0))


def _neighbours(known: np.ndarray, targets: np.ndarray, read: Reader) -> Prediction:
    """Their number is chosen by leave-one-out, on up to 1,000 pairs."""
    from sklearn.neighbors import NearestNeighbors

    index = NearestNeighbors(algorithm="brute").fit(known)
    counts, tried = [count for count in NEIGHBOURS if count < len(known)], slice(1000)
    found = index.kneighbors(known[tried], counts[-1] + 1, return_distance=False)
    # Among equal rows, a row need not come first in its own list.
    own = found == np.arange(len(found))[:, None]
    others = np.take_along_axis(found, own.argsort(1, kind="stable"), 1)

    def mean(rows: np.ndarray) -> np.ndarray:
        return sum((targets[column] for column in rows.T), np.zeros(1)) / rows.shape[1]

    best = min(counts, key=lambda k: float(np.square(mean(others[:, :k]) - targets[tried]).sum()))
    return Prediction(mean(index.kneighbors(read(1), best, return_distance=False)))


def _trees(known: np.ndarray, targets: np.ndarray, read: Reader) -> Prediction:
    """One at a time: a whole forest would hold a target for each of its nodes."""
    from scipy.sparse import csr_array
    from sklearn.tree import ExtraTreeRegressor

    known, asked = known.astype(np.float32), read(1).astype(np.float32)
    aims, total = targets, np.zeros((len(asked), targets.shape[1]))
    if targets.shape[1] > SPLIT_AXES:
        aims = targets @ principal_axes(torch.from_numpy(targets), SPLIT_AXES).numpy()
    for seed in range(TREES):
        columns = min(SPLIT_COLUMNS, known.shape[1])
        tree = ExtraTreeRegressor(max_features=columns, random_state=seed).fit(known, aims)
        leaves = tree.apply(known)
        shares = (1 / np.bincount(leaves)[leaves], (leaves, np.arange(len(leaves))))
        total += csr_array(shares)[tree.apply(asked)] @ targets
    return Prediction(total / TREES)


RIVALS: dict[str, Callable[[np.ndarray, np.ndarray, Reader], Prediction]] = {
    RIDGE: _ridge,
    "nearest neighbours": _neighbours,
    "extra trees": _trees,
}


def predict_rivals(
    data: Supervision, direction: Direction, inputs: list[np.ndarray], alone: bool = False
) -> dict[str, Prediction]:
    """Each rival's outputs for a batch of each input side. With `alone`, `paired`'s estimate too.

    They get the estimate's care: standardised columns, inputs held near the pairs' range, and
    outputs within the targets' bounds. Under three pairs there are none.
    """
    if len(data.revealed.pairs) < FEWEST_PAIRS:
        return {}
    source = Inputs(data, settings := Estimation(unpaired=False))
    problem: Problem = source.problem(direction)
    asked, end = source.read(data.task.inputs(direction), inputs), source.scalings[direction.end]
    wanted = problem.target
    known, targets = (s.standardised()(s.paired).double().numpy() for s in (problem.source, wanted))
    unit, rows = wanted.deviation.double().numpy(), data.revealed.paired(direction.end)

    def bounded(outputs: np.ndarray, open_ends: tuple[bool, bool] = (True, True)) -> np.ndarray:
        """From scaled values to stored ones."""
        values = end.restored(torch.from_numpy(outputs)).double().numpy().reshape(outputs.shape)
        samples = data.samples[direction.end]
        return values.clip(*fit_bounds(samples, end.domain, np.unique(rows), open_ends))

    def read(error: float) -> np.ndarray:
        return problem.source.standardised(error=error)(asked).double().numpy()

    found = {}
    for name, rival in RIVALS.items():
        outputs, band = rival(known, targets, read)
        outputs = bounded(outputs * unit + wanted.mean.numpy())
        found[name] = Prediction(outputs, None if band is None else band * unit * end.scale.numpy())
    if alone:
        fitted = fit_estimate(problem, settings.candidates)
        means: Tensor = fitted.estimate.guess(asked)[:, :-1]
        found[PAIRS_ALONE] = Prediction(bounded(means.double().numpy(), fitted.open_ends))
    return found
