"""The fast paths give what the plain ones do. Nothing here asserts a time."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import bridgecore
from bridgecore.bridges.solvers import Posterior
from bridgecore.data import samples
from bridgecore.data.store import open_store
from bridgecore.data.supervision import reveal
from bridgecore.training.loader import Loader
from bridgecore.training.step_selection import StepSelector
from bridgecore_bench import everyday, published, reference
from bridgecore_bench.tasks import WORKLOADS


@pytest.mark.parametrize("task", ["vectors", "images", "shapes", "haze"])
def test_batches_cut_on_the_device_are_those_cut_on_the_host(tmp_path, task):
    options = WORKLOADS[task].write(12, tmp_path)
    data = reveal(bridgecore.prepare(**options, out=tmp_path / "d.h5"), 1)
    windows = data.task.windows(32)
    codecs = bridgecore.train(
        tmp_path / "d.h5", tmp_path / "run", steps=1, set={"crop": 32, "batch": 1}
    ).translator.codecs
    host, device = (Loader(data, dict(codecs.items()), windows, flip=True) for _ in range(2))
    device.settle_on(torch.device("cpu"), 2**30)
    assert device.resident.keys() == data.samples.keys()
    for seed in range(2):
        one, other = (
            f.pairs(data.train.pairs, np.random.default_rng(seed)) for f in (host, device)
        )
        torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_pages_that_were_handed_back_read_the_same(synthetic, monkeypatch):
    expected = np.array(open_store(synthetic()).samples["target"].values)
    monkeypatch.setattr(samples, "MOST_MAPPED", 100)
    streamed = open_store(synthetic()).samples["target"]
    np.testing.assert_array_equal(
        np.ravel([streamed[row] for row in range(len(streamed))]), expected
    )


@pytest.mark.slow
def test_validation_chooses_few_steps_only_where_they_do_as_well(synthetic, tmp_path):
    model = bridgecore.train(synthetic(), tmp_path, method="bbdm", steps=300)
    data = reveal(open_store(synthetic()), 1)
    loader = Loader(data, dict(model.translator.codecs.items()), data.task.windows(1), False)
    steps = StepSelector(loader, Posterior(steps=200)).choose(model.translator)
    scores = bridgecore.evaluate(model, synthetic(), steps=[steps, 200])["scores"]
    assert scores[steps]["accuracy"] > scores[200]["accuracy"] - 0.01
    assert scores[steps]["swd"] < 1.25 * scores[200]["swd"]
    assert steps > 2


def test_the_reference_differs_only_in_its_sampler(synthetic, tmp_path):
    model, inputs = bridgecore.train(synthetic(), tmp_path, steps=5), np.eye(2)
    slow = reference.as_published(model, replace(model.translator.spec.solver, steps=7))
    np.testing.assert_array_equal(slow.translate(inputs, steps=7), model.translate(inputs, steps=7))


def test_quality_is_judged_by_the_stated_tolerances():
    theirs = {"psnr": 20.0, "lpips": 0.3}
    assert "equal or better" in everyday._quality({"psnr": 19.95, "lpips": 0.305}, theirs)
    assert "NOT equal in LPIPS" in everyday._quality({"psnr": 25.0, "lpips": 0.31}, theirs)


def test_the_benchmark_keeps_its_rows_and_marks_what_it_cannot_measure(cli, tmp_path):
    said = cli("bench", "--only", "startup,gpu", "--out", tmp_path / "bench.json")
    rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert [bool(row["ours"]) for row in rows] == [True, torch.cuda.is_available()]
    assert "--help" in said


def test_the_gpu_part_runs_at_a_small_size(monkeypatch):
    monkeypatch.setattr(published, "steady", lambda work, seconds=0: published.once(work))
    lddbm = {"batch": 2, "solver.steps": 2, "directions": "forward"}
    bbdm = {"network.patch": 8, "network.width": 8, "directions": "forward"}
    rows = list(published.published(lddbm, bbdm, batch=2, view=16, shapes=8))
    assert len(rows) == 6
    assert all(row.ours.seconds > 0 for row in rows)
