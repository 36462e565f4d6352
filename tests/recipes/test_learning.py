"""Each method must beat a control on test data."""

import numpy as np
import pytest
import torch

import bridgecore
from bridgecore.data.options import Preparation
from bridgecore.data.prepare import prepare
from bridgecore.data.store import open_store
from bridgecore.evaluation.benchmark import Benchmark
from bridgecore.modalities.domains import Direction
from bridgecore.recipes.launch import train
from bridgecore.training.runs import Request


@pytest.fixture
def learn(tmp_path):
    def run(data, method, rho, steps, at=(), direction=Direction.FORWARD, **overrides):
        out = tmp_path / f"{method}-{rho}"
        train(data, out, Request(method, rho, steps=steps, overrides=overrides))
        model, benchmark = bridgecore.load(out), Benchmark(open_store(data), direction)
        return (
            benchmark.measure_model(model, at or [model.default_steps]),
            benchmark.measure_controls(),
            model,
        )

    return run


@pytest.fixture
def store(array, tmp_path):
    def make(source, target, **options):
        options = Preparation(array("s", source), array("t", target), "rows", **options)
        prepare(options, tmp_path / "data.h5")
        return tmp_path / "data.h5"

    return make


def test_all_pairs_reach_the_ceiling_and_the_floor_at_few_and_many_steps(learn, synthetic):
    for direction in Direction:
        scores, controls, _ = learn(synthetic(6, "scrambled"), "paired", 1, 600, (4, 40), direction)
        assert controls["identity"]["accuracy"] < 0.1
        for row in scores.values():
            assert row["accuracy"] >= 0.98
            assert row["swd"] <= 2 * controls["real targets"]["swd"]


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("regression", {}),
        ("ddbm", {}),
        ("ddbm", {"process": "ve", "process.noise": 3}),
        ("bbdm", {"network.conditional": True}),
        ("goub", {}),
        ("paired", {"network": "attention", "network.width": 32, "prediction": "clean"}),
    ],
    ids=str,
)
def test_paired_methods_learn_a_scrambled_map(learn, synthetic, method, overrides):
    overrides = overrides | {"terms.pairs.batch": 128, "optimiser.lr": 0.005}
    scores, controls, _ = learn(synthetic(6, "scrambled"), method, 1, 500, **overrides)
    ((_, row),) = scores.items()
    assert row["accuracy"] > 0.7 > 0.25 > controls["mean target"]["accuracy"]


def test_ot_cfm_moves_the_source_onto_the_target(learn, store):
    """The sides share their mean and variance, so scaling alone cannot pass."""
    source = np.random.default_rng(0).normal(size=(20_000, 1))
    data = store(source, np.sign(source) + 0.05 * source)
    scores, controls, _ = learn(data, "ot-cfm", 0, 400, (40,), **{"terms.transport.batch": 128})
    assert scores[40]["swd"] < 0.4 * controls["identity"]["swd"]
    assert scores[40]["mse"] < controls["mean target"]["mse"] / 2


def test_sdb_without_pairs_beats_the_identity(learn, synthetic):
    scores, controls, _ = learn(synthetic(), "sdb", 0, 200)
    assert scores[4]["accuracy"] > max(0.9, controls["identity"]["accuracy"])
    assert scores[4]["swd"] < controls["identity"]["swd"]


def test_auto_without_pairs_beats_the_identity_and_says_that_nothing_is_verified(learn, synthetic):
    scores, controls, model = learn(synthetic(100), "auto", 0, 400, (4, 32))
    for row in scores.values():
        assert row["accuracy"] > controls["identity"]["accuracy"] + 0.05
    assert any("No correspondence could be verified" in note for note in model.lineage["notes"])


@pytest.mark.slow
def test_auto_cannot_guess_a_scrambled_map(learn, synthetic):
    assert learn(synthetic(100, "scrambled"), "auto", 0, 200, (32,))[0][32]["accuracy"] < 0.04


def test_unpaired_rows_make_a_few_pairs_go_further(learn, synthetic):
    auto, paired = (learn(synthetic(100), m, 0.02, 300, (32,))[0][32] for m in ("auto", "paired"))
    assert auto["accuracy"] > paired["accuracy"] + 0.05
    assert auto["swd"] < paired["swd"]


def test_unpaired_rows_do_no_harm_where_matching_would(learn, store):
    """A smooth map in many dimensions: the nearest row of the other side is a stranger."""
    rng = np.random.default_rng(0)
    source = rng.normal(size=(3000, 12))
    data = store(source, np.tanh(source @ rng.normal(size=(12, 12)) / 3))
    auto, paired = (learn(data, method, 0.15, 400, [1])[0][1] for method in ("auto", "paired"))
    assert auto["mse"] < 1.1 * paired["mse"]


def test_with_nothing_unpaired_auto_is_paired(learn, synthetic):
    models = (learn(synthetic(), method, 1, 20)[2] for method in ("auto", "paired"))
    torch.testing.assert_close(*(m.translator.state_dict() for m in models), rtol=0, atol=0)


@pytest.mark.parametrize("rho", [1, 0])
def test_super_resolution_beats_bicubic(learn, store, blocks, rho):
    data = store(blocks(600), blocks(600), source_size=8)
    scores, controls, _ = learn(data, "auto", rho, 150, [1], **{"network.width": 32})
    assert scores[1]["psnr"] > controls["bicubic"]["psnr"] + 0.4


@pytest.mark.parametrize(
    ("method", "steps"),
    [
        ("auto", 200),
        pytest.param("lddbm", 250, marks=pytest.mark.slow),
        pytest.param("sdb", 250, marks=pytest.mark.slow),
        pytest.param("edm", 700, marks=pytest.mark.slow),
    ],
)
def test_views_to_voxels_beats_the_mean_shape(learn, store, solids, method, steps):
    scores, controls, model = learn(store(*solids(600)), method, 1, steps, [1], batch=8)
    assert scores[1]["iou"] > controls["mean target"]["iou"] + 0.1
    assert not any("collapsed" in note for note in model.lineage["notes"])


@pytest.mark.slow
def test_views_to_voxels_is_learnt_without_pairs(learn, store, solids):
    scores, controls, model = learn(store(*solids(600)), "auto", 0, 200, [1], batch=8)
    assert scores[1]["iou"] > controls["mean target"]["iou"] + 0.1
    assert any("100% rendering" in note for note in model.lineage["notes"])


@pytest.mark.parametrize(
    ("method", "overrides"),
    [("auto", {"codec": "autoencoder", "codec.patch": 2}), ("diwa", {})],
    ids=str,
)
def test_pictures_are_learnt_through_a_codec(learn, store, blocks, method, overrides):
    data = store(*[blocks(300, 16, 16)] * 2, source_size=8)
    scores, controls, _ = learn(data, method, 1, 200, [20], **overrides)
    assert scores[20]["psnr"] > controls["mean target"]["psnr"] + 3


def test_vectors_and_pictures_are_translated_both_ways(learn, store):
    colours = np.random.default_rng(0).integers(256, size=(400, 2, 1, 3), dtype=np.uint8)
    data = store(colours.reshape(400, 6).astype(float), colours.repeat(8, 1).repeat(16, 2))
    for direction in Direction:
        scores, controls, _ = learn(data, "auto", 1, 150, [1], direction)
        assert scores[1]["mse"] < controls["mean target"]["mse"] / 3


def test_flips_do_not_spoil_an_asymmetric_task(learn, store, blocks):
    pictures = blocks(400, 16, 16)
    scores, controls, _ = learn(
        store(pictures, np.roll(pictures, 1, 2)), "paired", 1, 200, [1], **{"network.width": 32}
    )
    assert scores[1]["psnr"] > controls["identity"]["psnr"] + 6


def test_a_guide_helps_and_the_sides_may_differ_in_length(learn, store, array):
    rng = np.random.default_rng(0)
    source, guide = rng.normal(size=(1000, 3)), rng.normal(size=(1000, 1))
    data = store(source, 1e6 + source[:, :2] + 3 * guide, guide=array("g", guide))
    scores, controls, _ = learn(data, "auto", 1, 200, [1])
    assert scores[1]["mse"] < 0.02 * controls["mean target"]["mse"]
