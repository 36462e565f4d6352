"""One suite of checks that every modality passes, the manual's own example among them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import bridgecore
from bridgecore.codecs.scaling import Scaling
from bridgecore.data.samples import Samples
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.measures import SampleMetrics, as_tensor
from bridgecore.formats import format_of, suffixes_for, write_sample
from bridgecore.formats.metadata import Sample
from bridgecore.metrics.catalogue import METRICS
from bridgecore.modalities.base import Modality
from bridgecore.modalities.domains import Domain, cast, check_sample_type
from bridgecore.modalities.thumbnails import displayed
from bridgecore.settings import build, describe

MANUAL = (Path(__file__).parents[2] / "docs/extending.md").read_text()
EXAMPLE = next(b for b in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "Signals" in b)
exec(EXAMPLE, {"__name__": "signals"})

#: A sample's shape and type. A new modality fails until it has an entry.
SAMPLES = {
    "vector": ((5,), "float32"),
    "image": ((16, 20, 3), "uint8"),
    "views": ((2, 16, 16, 3), "uint8"),
    "voxels": ((8, 8, 8), "bool"),
    "signal": ((24, 3), "float32"),
}
each_modality = pytest.mark.parametrize("kind", list(Modality.table))


def draw(kind, count=20, seed=0):
    shape, dtype = SAMPLES[kind]
    values = np.random.default_rng(seed).random((count, *shape))
    return cast(values * (255 if dtype == "uint8" else 1), dtype)


@each_modality
def test_it_holds_its_samples_and_an_automatic_one_holds_them_alone(kind):
    domain = Domain.of(draw(kind), kind)
    modality, others = domain.modality, [each() for each in Modality.table.values()]
    assert domain.kind == kind
    assert domain.size + domain.tail == domain.shape
    assert len(domain.size) == modality.axes
    claims = [
        each.name for each in others if each.automatic and each.holds(domain.dtype, domain.shape)
    ]
    assert len(claims) == 1
    assert (claims == [kind]) == modality.automatic
    assert build(Domain, describe(domain)) == domain
    assert modality.is_single(domain.shape, domain, False)
    assert not modality.is_single((7, *domain.shape), domain, False)


@each_modality
def test_it_has_limits(kind):
    shape, dtype = SAMPLES[kind]
    check_sample_type(np.dtype(dtype), shape, kind)
    with pytest.raises(BridgecoreError, match=r"exceed|at most"):
        check_sample_type(np.dtype(dtype), (10**8, *shape[1:]), kind)


@each_modality
def test_scaling_is_undone_and_gaps_are_filled(kind):
    values = draw(kind)
    samples = Samples(values.ravel(), np.tile(values.shape[1:], (len(values), 1)), kind)
    (scaling := Scaling(samples.domain)).fit(samples, np.arange(len(values)))
    scaled = scaling.read(values.copy())
    assert scaled.shape == (len(values), samples.domain.channels, *samples.domain.size)
    assert 0.3 < scaled.std() < 1.5
    np.testing.assert_allclose(scaling.write(scaled), values, atol=1e-6, strict=True)
    gaps = torch.rand(scaled.shape, generator=torch.Generator().manual_seed(0)) < 0.2
    filled = samples.domain.modality.filled(scaled.masked_fill(gaps, torch.nan), gaps)
    assert filled.isfinite().all()
    assert filled[~gaps].equal(scaled[~gaps])


@each_modality
def test_its_metrics_prefer_the_truth(kind):
    modality = Modality.named(kind)()
    assert {*modality.score_metrics, modality.error} <= set(modality.metrics)
    assert {*modality.metrics, *modality.extra_metrics} <= METRICS.keys()
    truths, merits = as_tensor(draw(kind), 255, kind), []
    for outputs in (truths, as_tensor(draw(kind, seed=1), 255, kind)):
        (scores := SampleMetrics(modality.score_metrics)).add(outputs, truths)
        merits.append([METRICS[name].merit(value) for name, value in scores.means().items()])
    assert len(merits[0]) == len(modality.score_metrics)
    assert np.greater(*merits).all()


@each_modality
def test_its_preview_tells_samples_apart(kind):
    values = draw(kind)
    low, high = np.array([0, values.max()], float)
    one, other = (displayed(each, Domain.of(values, kind), low, high) for each in values[:2])
    assert one.mode == "RGB"
    assert one.tobytes() != other.tobytes()


@each_modality
def test_every_format_that_holds_it_returns_it(kind, tmp_path):
    values = draw(kind)
    for suffix in suffixes_for(Domain.of(values, kind)):
        write_sample(path := tmp_path / f"sample{suffix}", Sample(values[0]))
        if format_of(path).readable:
            np.testing.assert_array_equal(format_of(path).read(path).values, values[0], strict=True)


@each_modality
@pytest.mark.parametrize("partner", ["itself", "signal"])
def test_it_goes_from_files_to_files(kind, partner, fit, cli, array, tmp_path):
    sides = (kind, kind if partner == "itself" else partner)
    sources, targets = (draw(side, seed=at) for at, side in enumerate(sides))
    model = fit(sources, targets, method="paired", source_modality=kind, target_modality=sides[1])
    outputs = model.translate(sources[:3], steps=1)
    assert (outputs.shape, outputs.dtype) == (targets[:3].shape, targets.dtype)
    back = model.translate(targets[0], reverse=True)
    assert (back.shape, back.dtype) == (sources.shape[1:], sources.dtype)
    cli(
        "translate",
        tmp_path / "run",
        array("new", sources[:3]),
        "--out",
        tmp_path / "o.npy",
        "--steps",
        1,
    )
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy"), outputs)
    result, error = (
        bridgecore.evaluate(model, tmp_path / "data.h5", steps=[1]),
        Modality.named(sides[1]).error,
    )
    assert np.isfinite([result["scores"][1][error], result["controls"]["mean target"][error]]).all()


def test_samples_that_a_modality_does_not_hold_are_refused(fit):
    with pytest.raises(BridgecoreError, match=r"source.npy: .* are not signals"):
        fit(draw("image"), draw("image"), source_modality="signal")


def test_the_manuals_signals_are_learnt_and_reach_every_command(python, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("signals.py").write_text(EXAMPLE)
    exec(EXAMPLE, {"__name__": "__main__"})
    result = bridgecore.evaluate("runs/signals", "signals.h5", steps=[1])
    assert result["scores"][1]["mse"] < result["controls"]["identity"]["mse"] / 3
    assert "ahead, on one seed, of the best control" in cli("report", "runs/signals")
    command = ("-m", "bridgecore", "translate", "runs/signals", "noisy.npy", "--out", "made.npy")
    assert "unknown modality 'signal'" in python(*command, cwd=tmp_path, check=False).stderr
    python(*command, cwd=tmp_path, BRIDGECORE_PLUGINS="signals")
    scores = json.loads(cli("score", "made.npy", "waves.npy", "--modality", "signal", "--json"))
    error = np.square(np.load("made.npy") - np.load("waves.npy")).mean()
    assert scores["metrics"]["mse"] == pytest.approx(error)
