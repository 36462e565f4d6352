"""bridgecore on vectors, as a scikit-learn estimator."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from bridgecore.data.holding_out import find_splits, fingerprints
from bridgecore.data.samples import Samples
from bridgecore.data.splits import Split
from bridgecore.data.store import About, Store
from bridgecore.errors import BridgecoreError
from bridgecore.modalities.domains import SIDES, Task, check_sample_type
from bridgecore.model.model import Model
from bridgecore.recipes import launch
from bridgecore.training.runs import Request

_CHECKS: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class BridgeRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The arguments are those of `bridgecore.train`. After `fit`, `model_` is the `Model`."""

    def __init__(
        self,
        method: str = "auto",
        steps: int | None = None,
        time: str | float | None = None,
        seed: int = 0,
        set: dict[str, Any] | None = None,
    ) -> None:
        self.method, self.steps, self.time, self.seed, self.set = method, steps, time, seed, set

    def fit(self, X: Any, y: Any, unpaired_y: Any = None) -> Self:
        """Train on all of the rows. No test set is held out.

        Args:
            X, y: (N, D), and (N,) or (N, outputs). NaN is a missing value. A row whose `y` is all
                NaN is an unpaired source, so a `Pipeline` transforms it with the others.
            unpaired_y: targets that have no source, shaped like `y`.
        """
        checks = (_CHECKS, _CHECKS | {"ensure_2d": False})
        X, y = validate_data(self, X, y, validate_separately=checks)
        if len(X) != len(y):
            raise ValueError(f"X has {len(X):,} rows, but y has {len(y):,}")
        lone = y[:0] if unpaired_y is None else check_array(unpaired_y, **checks[1])
        request = Request.of(
            self.time, self.set, method=self.method, steps=self.steps, seed=self.seed
        )
        with tempfile.TemporaryDirectory() as folder:
            launch.train(_store(X, np.concatenate([y, lone]), self.seed), Path(folder), request)
            self.model_ = Model.open(Path(folder))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The estimate, shaped like the `y` of `fit`."""
        return self._translate(X, steps=self._fitted.mean_steps)

    def sample(self, X: Any, count: int = 32, seed: int = 0) -> np.ndarray:
        """`count` draws for each row, on a new second axis."""
        return self._translate(X, samples=count, seed=seed)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² per column over its known values, then averaged."""
        made, y = self.predict(X), np.asarray(y, float)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        columns = zip(y.reshape(len(y), -1).T, made.reshape(len(y), -1).T, strict=True)
        scores = [
            r2_score(truth[known], own[known], sample_weight=weights[known])
            for truth, own in columns
            if (known := ~np.isnan(truth)).sum() > 1
        ]
        return float(np.mean(scores)) if scores else np.nan

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags

    @property
    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def _translate(self, X: Any, **options: Any) -> np.ndarray:
        model, rows = self._fitted, validate_data(self, X, reset=False, **_CHECKS)
        return model.translate(rows, allow_unlike=True, **options)


def _store(sources: np.ndarray, targets: np.ndarray, seed: int) -> Store:
    """Row i of one side goes with row i of the other, unless either has no value."""
    arrays = dict(zip(SIDES, (sources, targets), strict=True))
    kept = {s: ~np.isnan(v.reshape(len(v), -1)).all(1) for s, v in arrays.items()}
    samples = {}
    for side, values in arrays.items():
        if not len(values := values[kept[side]]):
            raise BridgecoreError(f"every {side} is missing")
        check_sample_type(values.dtype, values.shape[1:])
        samples[side] = Samples(
            values.ravel(), np.tile(np.array(values.shape[1:], int), (len(values), 1))
        )
    both = np.flatnonzero(kept["source"] & kept["target"][: len(sources)])
    pairs = np.stack([kept[side].cumsum()[both] - 1 for side in SIDES], 1)
    given = {side: np.zeros(len(each), np.uint8) for side, each in samples.items()}
    ungrouped = {side: np.full(len(each), -1) for side, each in samples.items()}
    prints = {side: fingerprints(each) for side, each in samples.items()}
    splits = find_splits(pairs, given, ungrouped, prints, seed, "{} {}".format)
    for each in splits.values():
        each[each == Split.TEST] = Split.TRAIN
    domains = {
        s: replace(v.domain, gaps=bool(np.isnan(v.values).any())) for s, v in samples.items()
    }
    return Store(About(Task(domains), seed), samples, pairs, splits, {side: [] for side in SIDES})
