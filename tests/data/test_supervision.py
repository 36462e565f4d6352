import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bridgecore.data.splits import Split
from bridgecore.data.store import open_store, write_store
from bridgecore.data.supervision import reveal
from bridgecore.evaluation.benchmark import Benchmark
from bridgecore.modalities.domains import SIDES
from bridgecore.model.model import Model
from bridgecore.recipes.launch import train
from bridgecore.tasks.synthetic.data import Synthetic
from bridgecore.training.runs import Request

STORE = Synthetic(rows=3000, test_rows=100).generate()
shares = st.floats(0, 1)


def pairs(data):
    return {tuple(pair) for rows in (data.train, data.validation) for pair in rows.pairs}


def visible(data, side):
    return {*data.train.marginal(side), *data.validation.marginal(side)}


@given(shares, shares)
def test_a_smaller_share_reveals_a_subset(one, other):
    few, many = (reveal(STORE, rho) for rho in sorted((one, other)))
    assert pairs(few) <= pairs(many)
    assert len(pairs(many)) == pytest.approx(3000 * max(one, other), abs=1)


@given(shares)
def test_the_disjoint_protocol_shows_one_side_of_each_hidden_pair(rho):
    data = reveal(STORE, rho)
    sources, targets = (visible(data, side) for side in SIDES)
    assert sources & targets == {source for source, _ in pairs(data)}
    assert sources | targets == set(range(3000))  # and no test row


def test_the_hidden_protocol_shows_both_sides_in_unrelated_orders():
    data = reveal(STORE, 0.1, "hidden")
    assert visible(data, "source") == visible(data, "target") == set(range(3000))
    assert (data.train.unpaired["source"] == data.train.unpaired["target"]).mean() < 0.01


def test_validation_pairs_count_towards_the_share():
    counts = reveal(STORE, 0.005).counts()
    assert (counts["pairs"], counts["validation_pairs"]) == (15, 2)


def test_a_target_shared_by_many_sources_never_meets_a_hidden_one():
    store = Synthetic(rows=600, test_rows=10).generate()
    training = store.rows("source", Split.TRAIN)
    store.pairs = np.stack([training, training[np.arange(len(training)) // 4 * 4]], 1)
    data = reveal(store, 0.2)
    sources, targets = (visible(data, side) for side in SIDES)
    hidden = set(map(tuple, store.pairs)) - pairs(data)
    assert not [(s, t) for s, t in hidden if s in sources and t in targets]


@pytest.mark.parametrize("method", ["auto", "sdb"])
def test_hidden_pairings_labels_and_test_rows_do_not_reach_training(tmp_path, method):
    store, rng = Synthetic(rows=600, test_rows=100).generate(), np.random.default_rng(0)
    write_store(tmp_path / "true.h5", store)
    shown = [source for source, _ in pairs(reveal(store, 0.1, "hidden"))]
    for split in Split:
        rows = np.setdiff1d(store.rows("source", split), shown)
        store.pairs[rows, 1] = rng.permutation(rows)
    store.labels = {side: rng.permutation(labels) for side, labels in store.labels.items()}
    for samples in store.samples.values():
        samples.values[-200:] = 99
    write_store(tmp_path / "shuffled.h5", store)
    weights = []
    for name in ("true", "shuffled"):
        train(tmp_path / f"{name}.h5", tmp_path / name, Request(method, 0.1, "hidden", steps=30))
        weights.append(Model.open(tmp_path / name).translator.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("classes", "geometry", "low", "high"),
    [(6, "aligned", 0.9, 0.98), (100, "aligned", 0.75, 0.95), (100, "scrambled", 0, 0.03)],
)
def test_the_benchmark_has_its_stated_difficulty(synthetic, classes, geometry, low, high):
    store = open_store(synthetic(classes, geometry))
    controls = Benchmark(store).measure_controls()
    assert low <= controls["identity"]["accuracy"] <= high
    assert controls["real targets"]["accuracy"] > 0.99
    assert store.samples["target"].take(np.arange(3000)).std() == pytest.approx(1, abs=1e-4)
