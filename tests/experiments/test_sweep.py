"""Sweeps on a real local Ray cluster and a real MLflow store."""

import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest

import bridgecore
from bridgecore.experiments.backend import connect
from bridgecore.experiments.reports.results import Results, write_summary
from bridgecore.experiments.sweeps.trials import Manifest

OPTIONS = "--rho 0,1 --method auto,paired --steps 60 --grid optimiser.lr=0.01,1e-5,1e4 --name toy"


@pytest.fixture(scope="module")
def sweep(synthetic, python):
    command = ["-m", "bridgecore", "sweep", synthetic(rows=600), "--out", "sweep", *OPTIONS.split()]
    return lambda root: python(*command, cwd=root)


@pytest.fixture(scope="module")
def project(tmp_path_factory, sweep):
    root = tmp_path_factory.mktemp("a project")
    sweep(root)
    return root


@pytest.fixture(autouse=True)
def _inside(project, monkeypatch):
    monkeypatch.chdir(project)


def runs():
    client = connect(create=False)
    return client.search_runs([client.get_experiment_by_name("toy").experiment_id])


def test_trials_are_nested_runs_with_their_lineage(project):
    (parent,) = [run for run in runs() if "mlflow.parentRunId" not in run.data.tags]
    children = [r for r in runs() if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert sorted(run.info.status for run in children) == ["FAILED"] * 3 + ["FINISHED"] * 6
    client, manifest = connect(create=False), Manifest.read(project / "sweep")
    for run in children:
        assert run.data.tags["bridgecore.data_digest"] == manifest.data_digest
        if run.info.status == "FAILED":
            assert "diverged" in run.data.tags["bridgecore.error"]
            continue
        assert float(run.data.params["optimiser.lr"]) in (0.01, 1e-5)
        assert len(client.get_metric_history(run.info.run_id, "loss")) == 60
        assert "preview.png" in [file.path for file in client.list_artifacts(run.info.run_id)]
    assert any("'paired' needs pairs" in note for note in manifest.notes)


def test_the_best_by_validation_loads_in_a_new_process(project, python):
    manifest, values = Manifest.read(project / "sweep"), [[0.5, 1.0], [-1.0, 0.2]]
    models = {t.name: bridgecore.load(t.folder(project / "sweep")) for t in manifest.trials}
    assert [winner.uri for winner in manifest.winners] == ["models:/toy@rho-0", "models:/toy@rho-1"]
    for winner in manifest.winners:
        rivals = [m for m in models.values() if m.lineage["request"]["rho"] == winner.rho]
        best = min(model.lineage["validation"]["forward"] for model in rivals)
        assert models[winner.trial].lineage["validation"]["forward"] == best
    # The second load is MLflow's own, on the code that was logged with the model.
    script = f"""
import json, numpy as np, mlflow.pyfunc
served = mlflow.pyfunc.load_model("models:/toy@champion").predict(np.array({values}))
import bridgecore
assert "code" in bridgecore.__file__
ours = bridgecore.load("models:/toy@rho-1").translate({values})
print(json.dumps([served.tolist(), ours.tolist()]))
"""
    expected = models[manifest.winners[1].trial].translate(values)
    for outputs in json.loads(python("-c", script, cwd=project).stdout):
        np.testing.assert_allclose(outputs, expected, atol=1e-5)
    assert not list((project / "mlruns").rglob("*.pkl"))


def test_finished_trials_are_neither_trained_nor_registered_again(project, sweep):
    before = {file: file.stat().st_mtime_ns for file in project.glob("sweep/trials/*/preview.png")}
    sweep(project)
    assert len(before) == 6
    assert all(file.stat().st_mtime_ns == time for file, time in before.items())
    assert len(runs()) == 10
    assert len(connect(create=False).search_model_versions("name = 'toy'")) == 2


@pytest.mark.slow
def test_a_sweep_whose_trials_all_fail_exits_with_the_cause(synthetic, python, project):
    options = ("--out", "bad", "--steps", 60, "--set", "optimiser.lr=1e4")
    done = python("-m", "bridgecore", "sweep", synthetic(), *options, cwd=project, check=False)
    assert done.returncode
    assert re.fullmatch(r"error: trial .* diverged .*\n", done.stderr)


def test_unknown_registry_names_are_refused():
    with pytest.raises(bridgecore.BridgecoreError, match="models:/toy@nothing"):
        bridgecore.load("models:/toy@nothing")


def test_the_report_is_one_file_that_selects_by_validation_and_keeps_text_as_text(project, cli):
    replace(Manifest.read(project / "sweep"), name="<script>toy").write(project / "sweep")
    assert "simulated data" in cli("report", "sweep")
    page = (project / "sweep/report.html").read_text()
    assert "&lt;script&gt;toy" in page
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}
    assert all(text in page for text in ("identity", "real targets", "Are more pairs worth"))
    results = Results.read(project / "sweep/evaluation")
    assert [cell.first.trial.variant for cell in results.cells()] == [{"optimiser.lr": "0.01"}] * 3
    write_summary(results, project / "m.json", project / "p.csv")
    rows = csv.DictReader((project / "p.csv").read_text().splitlines())
    assert {(row["method"], row["rho"]) for row in rows} == {
        ("auto", "0.0"),
        ("auto", "1.0"),
        ("paired", "1.0"),
    }
