"""Arrays in Python, and the scikit-learn estimator."""

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bridgecore

QUICK = {"steps": 2, "set": {"estimate.candidates": "linear"}}
X = np.random.default_rng(0).normal(size=(90, 3))
Y = X @ [1, -2, 0.5] + 7


def test_it_works_in_a_pipeline_with_unpaired_rows():
    hidden = np.where(np.arange(90) % 3 == 0, np.nan, Y)
    pipeline = make_pipeline(StandardScaler(), bridgecore.BridgeRegressor(**QUICK))
    assert cross_val_score(pipeline, X, hidden, cv=2).min() > 0.95
    fitted = pipeline.fit(X, hidden, bridgeregressor__unpaired_y=Y[:7] + 0.1)[-1]
    seen = fitted.model_.lineage["supervision"]
    assert (seen["pairs"], seen["unpaired_sources"], seen["unpaired_targets"]) == (60, 30, 7)
    assert fitted.sample(X[:4], 5).shape == (4, 5)


def test_train_takes_arrays_and_keeps_an_earlier_store(tmp_path):
    model = bridgecore.train((X, Y), tmp_path / "run", **QUICK)
    assert np.abs(model.translate(X) - Y).mean() < 0.1 * Y.std()
    assert bridgecore.train((X, Y), tmp_path / "run", **QUICK).lineage == model.lineage
    with pytest.raises(bridgecore.BridgecoreError, match="holds other data"):
        bridgecore.train((X, -Y), tmp_path / "run", **QUICK)
    with pytest.raises(bridgecore.BridgecoreError, match=r"^the source has 90 rows but the target"):
        bridgecore.prepare(X, Y[1:], pairs="rows", out=tmp_path / "other.h5")
