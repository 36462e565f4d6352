"""Scores do not mislead."""

import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bridgecore
from bridgecore.experiments.reports.results import Results, interval
from bridgecore.metrics.catalogue import METRICS
from bridgecore.metrics.image import ssim
from bridgecore.metrics.regression import r2


@pytest.fixture
def score(cli, array):
    def run(outputs, truths, *options):
        paths = array("outputs", outputs), array("truths", truths)
        return json.loads(cli("score", *paths, "--json", *options))

    return run


@pytest.mark.parametrize("blank", [True, False])
def test_two_easy_truths_do_not_make_the_noisier_tool_win(score, waves, blank):
    truths, noise = waves(10), np.random.default_rng(0).normal(size=(10, 24, 24, 1))
    truths[:2] *= not blank
    better, noisier = truths + 0.02 * noise, truths + 0.04 * noise
    noisier[:2] = truths[:2]
    good, bad = (score(each, truths)["metrics"] for each in (better, noisier))
    assert good["psnr"] == pytest.approx(33.98, abs=0.2)
    assert good["psnr"] > bad["psnr"]
    assert good["ssim"] > bad["ssim"] or not blank
    better[:2] += 0.3
    assert score(better, truths)["metrics"]["psnr"] < good["psnr"] - 3


def test_the_peak_fits_the_data_in_every_command(score, array, waves, cli, tmp_path):
    pictures = (100 + 400 * waves(12)).astype(np.uint16)
    truths, flat = pictures[8:], np.full_like(pictures[8:], 300)
    result = score(flat, truths)
    assert result["peak"] == np.ptp(truths)
    assert result["metrics"]["psnr"] < 20
    assert result["metrics"]["ssim"] < 0.3
    train, test = array("train", 2 * pictures[:8]), array("test", truths)
    store = bridgecore.prepare(
        train, train, pairs="rows", test_source=test, test_target=test, out=tmp_path / "d.h5"
    )
    model = bridgecore.train(store.path, tmp_path / "run", steps=2, set={"network.width": 8})
    cli("report", tmp_path / "run")
    protocols = (
        bridgecore.evaluate(model, store.path)["protocol"],
        Results.read(tmp_path / "run/evaluation").protocol,
    )
    assert [each["peak"] for each in protocols] == [result["peak"]] * 2
    truths[0, 0, :4] = 65535
    assert score(flat, truths)["peak"] <= result["peak"]


def test_copies_of_the_reference_are_flagged(score, solids):
    shapes, others = solids(12)[1], solids(12, seed=1)[1]
    result = score(shapes[::-1], shapes, "--metrics", "nna")
    assert result["metrics"]["copies"] == 1
    assert "copies" in result["warnings"][0]
    assert not score(others, shapes, "--metrics", "nna")["warnings"]


@given(st.sampled_from(sorted(METRICS)), st.lists(st.floats(0, 1), min_size=2, max_size=4))
def test_intervals_stay_inside_their_metrics_range(name, values):
    metric, (mean, half) = METRICS[name], interval(values)
    low, high = metric.interval(mean, half)
    assert metric.range[0] <= low <= mean <= high <= metric.range[1]
    assert metric.spread(mean, half).startswith("±") == ((low, high) == (mean - half, mean + half))


def test_an_accuracy_ends_at_1_and_an_error_at_0():
    assert METRICS["accuracy"].spread(*interval([1, 1, 0.9])) == "[0.8232, 1.0000]"
    assert METRICS["mse"].interval(*interval([0.1, 0.1, 3]))[0] == 0


def test_gaps_are_left_out_of_scores(score, waves):
    rng = np.random.default_rng(0)
    truths = waves(4, 48, 48)
    outputs, gaps = truths + 0.05 * rng.normal(size=truths.shape), rng.random(truths.shape) < 0.1
    whole = score(outputs, truths, "--metrics", "psnr,ssim,l1")["metrics"]
    for code in (math.nan, -9999):
        options = ("--metrics", "psnr,ssim,l1", f"--nodata={code}")
        holed = score(np.where(gaps, 0.99, outputs), np.where(gaps, code, truths), *options)
        assert holed["metrics"] == pytest.approx(whole, rel=0.02)
    assert float(
        ssim(*[torch.tensor(np.where(gaps, np.nan, truths)).movedim(3, 1)] * 2).mean()
    ) == pytest.approx(1)
    made, real = (
        torch.tensor(each[0, :, :3, 0]) for each in (outputs, np.where(gaps, np.nan, truths))
    )
    columns = [
        1 - np.nanmean((m - r) ** 2) / np.nanvar(r)
        for m, r in zip(made.T.numpy(), real.T.numpy(), strict=True)
    ]
    assert float(r2(made, real).mean()) == pytest.approx(np.mean(columns))
