"""The gate, rollback and serving, on a real embedded MLflow."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import mlflow.pyfunc
import numpy as np
import pytest
import yaml
from mlflow import MlflowException

import bridgecore
from bridgecore.data.store import open_store
from bridgecore.experiments import backend
from bridgecore.experiments.registry.versions import rollback
from bridgecore.experiments.serving import _load_pyfunc, encoded
from bridgecore.experiments.sweeps.sweep import run_sweep
from bridgecore.experiments.sweeps.trials import Sweep, plan_trials
from bridgecore.recipes.launch import train
from bridgecore_bench.tasks import WORKLOADS

QUICK = {"estimate.candidates": "neighbours"}


def sweep(data, out, **options):
    """Its trials are trained first, here, which spares starting Ray."""
    wanted = Sweep(**{"set": {"estimate": None}} | options)
    for trial in plan_trials(wanted.requests(), open_store(data))[0]:
        train(data, trial.folder(out), trial.request)
    return run_sweep(wanted, data, out, "toy", lambda line: None).winners[-1]


def champion():
    return bridgecore.load("models:/toy@champion").lineage["steps"]


def test_only_a_better_model_is_crowned_and_a_move_loses_nothing(
    synthetic, cli, refused, tmp_path, monkeypatch
):
    (project := tmp_path / "a project").mkdir()
    monkeypatch.chdir(project)
    data, changed = (synthetic(geometry="scrambled", rows=rows) for rows in (600, 3000))
    assert "behind nearest neighbours" in sweep(data, project / "s", steps=30).verdict
    with pytest.raises(bridgecore.BridgecoreError, match="champion"):
        champion()
    cli("rollback", "toy", "--to", 1)
    assert "no earlier champion" in refused("rollback", "toy")
    assert "does not replace" in sweep(data, project / "s", steps=2).verdict
    assert (champion(), bridgecore.load("models:/toy@challenger").lineage["steps"]) == (30, 2)
    other = sweep(synthetic(100, rows=300), project / "s", steps=3, set={})
    assert "cannot be compared" in other.verdict
    assert "replaces version 1" in sweep(changed, project / "s", steps=150, set=QUICK).verdict
    assert "now version 1, not 4" in cli("rollback", "toy")
    assert "judged before" in sweep(changed, project / "s", steps=150, set=QUICK).verdict
    assert champion() == 30
    assert "toy" in refused("rollback", "toy", "--to", 9)
    cli("rollback", "toy", "--to", 4)

    monkeypatch.chdir(moved := shutil.move(project, tmp_path / "moved"))
    monkeypatch.setattr(
        mlflow.tracking._tracking_service.utils, "_tracking_uri", f"sqlite:///{moved}/mlflow.db"
    )
    assert champion() == 150
    served, inputs = mlflow.pyfunc.load_model("models:/toy@champion"), np.eye(2)
    np.testing.assert_array_equal(
        served.predict(inputs, {"direction": "reverse", "steps": 3, "seed": 5}),
        bridgecore.load(moved / "s").translate(inputs, reverse=True, steps=3, seed=5),
    )
    assert "does not replace" in sweep(changed, moved / "s", steps=4).verdict
    assert champion() == 150
    assert not project.exists()
    version = backend.connect(False).get_model_version("toy", "4")
    assert version.tags["data_digest"] == open_store(changed).digest
    assert {"request.rho", "recipe.optimiser.lr", "bridgecore.code_digest"} <= version.tags.keys()
    logged = Path(unquote(version.source.removeprefix("file://")))
    described = yaml.safe_load((logged / "MLmodel").read_text())
    assert described["signature"]["params"]
    assert (logged / described["saved_input_example_info"]["artifact_path"]).exists()
    assert not (logged / "uv.lock").exists()
    assert "prefect" not in (logged / "requirements.txt").read_text()


def test_an_estimate_gains_nothing_at_the_gate_from_having_seen_the_validation_pairs(
    array, tmp_path, monkeypatch
):
    """Neighbours recall the pairs that they were fitted to, but on new ones ridge is far better."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    source = rng.normal(size=(400, 10))
    target = source @ rng.normal(size=(10, 4)) + rng.normal(size=(400, 4))
    data = bridgecore.prepare(array("s", source), array("t", target), pairs="rows", out="d.h5").path

    def challenge(candidate, steps):
        return sweep(data, tmp_path / "s", steps=steps, set={"estimate.candidates": candidate})

    assert "behind ridge" in challenge("neighbours", 1).verdict
    rollback("toy", 1)
    assert "replaces version 1" in challenge("linear", 2).verdict
    assert "does not replace version 2" in challenge("neighbours", 3).verdict
    model = bridgecore.load("models:/toy@champion")
    served = mlflow.pyfunc.load_model(backend.connect(False).get_model_version("toy", "2").source)
    for params in ({}, {"steps": 4, "seed": 1}):
        expected = model.translate(source[:3], **params)
        np.testing.assert_array_equal(served.predict(source[:3], params), expected)


def test_ensembles_meet_at_the_gate_as_they_were_before_they_saw_the_validation_pairs(
    array, blocks, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    sides = array("s", blocks(60)), array("t", np.roll(blocks(60), 1, 2))
    data, scores = bridgecore.prepare(*sides, pairs="rows", out="d.h5").path, []
    for steps in (40, 120):
        winner = sweep(data, tmp_path / "s", steps=steps, set={"network.width": 16})
        scores.append(bridgecore.load(tmp_path / "s").lineage["validation"]["forward"])
    assert "replaces version 1" in winner.verdict
    found = re.search(r"(\S+) against (\S+)", winner.verdict).groups()
    assert list(map(float, found)) == pytest.approx(scores[::-1], rel=0.02)


def test_a_first_model_that_only_equals_bicubic_is_no_champion(array, waves, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures = (255 * waves(60, 16, 16, 3)).astype(np.uint8)
    sides = array("s", pictures), array("t", pictures)
    data = bridgecore.prepare(*sides, pairs="rows", source_size=8, out="d.h5").path
    still = {"network.width": 8, "optimiser.lr": 1e-9, "anchor": "source"}
    winner = sweep(data, tmp_path / "s", methods=("regression",), steps=2, set=still)
    assert "is not the champion: it does not beat bicubic" in winner.verdict
    winner = sweep(data, tmp_path / "s", steps=40, set={"network.width": 8})
    assert "first champion: it beats bicubic" in winner.verdict


def test_few_pairs_rank_a_sweep_by_cross_validation(synthetic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"rho": (0.005,), "methods": ("paired", "auto"), "steps": 3, "set": {}}
    winner = sweep(synthetic(100), tmp_path / "s", **options)
    errors = {
        run.name: bridgecore.load(run).lineage["cross_validated"]["forward"]
        for run in (tmp_path / "s/trials").iterdir()
    }
    assert winner.trial == min(errors, key=errors.get)
    assert winner.trial.startswith("auto")


def test_requests_are_read_in_the_models_types_or_refused(tmp_path):
    options = WORKLOADS["haze"].write(4, tmp_path)
    store = bridgecore.prepare(**options, size=16, out=tmp_path / "d.h5")
    model = bridgecore.train(store.path, tmp_path / "run", steps=2, set={"network.width": 8})
    served = _load_pyfunc(tmp_path / "run")
    hazy, guide = (store.samples[side].take(np.arange(2)) for side in ("source", "guide"))

    def ask(given, guide, **params):
        return served.predict(
            {"input": np.array(given, object), "guide": np.array(guide, object)}, params
        )

    expected = model.translate(hazy, guide=guide)
    np.testing.assert_array_equal(ask(hazy.tolist(), guide.tolist()), expected, strict=True)
    assert list(ask(list(map(encoded, hazy)), guide)) == list(map(encoded, expected))
    assert ask(hazy, [], direction="reverse").shape == hazy.shape
    for message, request in {
        "which is no uint8": lambda: ask(hazy / 255, guide),
        "not a regular array": lambda: ask([[1, 2], [3]], guide),
        "not a readable picture": lambda: ask(["AAAA"], guide),
        "trained with a guide": lambda: ask(hazy, []),
        "did you mean 'reverse'": lambda: ask(hazy, guide, direction="revers"),
        "steps must be": lambda: ask(hazy, guide, steps=-1),
    }.items():
        with pytest.raises(MlflowException, match=message) as refusal:
            request()
        assert refusal.value.get_http_status_code() == 400


def test_records_wait_in_order_for_a_server_that_is_down(monkeypatch):
    monkeypatch.setattr(backend, "PAUSE", 0.01)
    outbox, arrived, down = backend.Outbox("http://127.0.0.1"), [], [True]

    def send(number):
        if down:
            raise MlflowException("API request failed")
        arrived.append(number)

    for number in range(3):
        outbox.post(lambda number=number: send(number))
    with pytest.raises(bridgecore.BridgecoreError, match="does not answer"):
        outbox.flush(0.1)
    down.clear()
    outbox.flush()
    assert arrived == [0, 1, 2]
