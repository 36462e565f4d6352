import shutil
from contextlib import suppress
from itertools import pairwise

import httpx
import pytest
import torch
from mlflow import MlflowException
from safetensors.torch import load_file

import bridgecore
from bridgecore.experiments.sweeps.trials import Manifest


@pytest.fixture(scope="module")
def prefect(project):
    def ask(path, body=None):
        auth = tuple(project.env["PREFECT_API_AUTH_STRING"].split(":"))
        url = f"{project.env['PREFECT_API_URL']}/{path}"
        return httpx.post(url, json=body or {}, auth=auth, timeout=60).raise_for_status().json()

    return ask


def schedule(project, **when):
    params = project.read()
    params["schedules"]["often"] = {"flow": "retrain", "task": "own"} | when
    project.write(params)
    project.run("flows.deploy")


def verdict(project, version):
    with suppress(MlflowException):
        return project.mlflow.get_model_version("own", version).tags.get("bridgecore.verdict")


def runs(prefect, flow, *states):
    wanted = {
        "flows": {"name": {"any_": [flow]}},
        "flow_runs": {"state": {"type": {"any_": states}}},
    }
    return prefect("flow_runs/filter", wanted | {"sort": "START_TIME_ASC"})


def test_a_schedule_promotes_only_what_is_better(project, prefect, until):
    def after_the_next_run():
        done = len(runs(prefect, "retrain", "COMPLETED"))
        until(lambda: len(runs(prefect, "retrain", "COMPLETED")) > done)

    def champion():
        return project.mlflow.get_model_version_by_alias("own", "champion").version

    project.collect(400)  # enough to beat the controls
    schedule(project, every="20s")
    assert "first champion" in until(lambda: verdict(project, "1"))
    after_the_next_run()
    project.collect(3000)
    assert "replaces version 1" in until(lambda: verdict(project, "2"))
    after_the_next_run()
    trained = len(runs(prefect, "sweep", "COMPLETED"))
    after_the_next_run()
    assert len(runs(prefect, "sweep", "COMPLETED")) == trained == 2
    params = project.read()
    params["tasks"]["own"]["sweep"]["set"] = {"estimate": None, "optimiser": {"lr": 1e-5}}
    project.write(params)
    assert "does not replace" in until(lambda: verdict(project, "3"))
    assert champion() == "2"
    schedule(project)
    until(lambda: not runs(prefect, "retrain", "RUNNING", "PENDING"))
    done = runs(prefect, "retrain", "COMPLETED")
    assert all(a["end_time"] <= b["start_time"] for a, b in pairwise(done))
    assert not runs(prefect, "retrain", "FAILED", "CRASHED")
    links = [each["data"] for each in prefect("artifacts/filter")]
    run = Manifest.read(project.root / "out/own/sweep").run
    assert sum(run in link for link in links) == 2
    assert "report.html" in {each.path for each in project.mlflow.list_artifacts(run)}
    assert "now version 1" in project.run("bridgecore", "rollback", "own")
    assert champion() == "1"


def trigger(prefect, until, name, flow):
    (deployment,) = prefect("deployments/filter", {"deployments": {"name": {"any_": [name]}}})
    assert deployment["schedules"]
    prefect(f"deployments/{deployment['id']}/create_flow_run")
    (run,) = until(lambda: runs(prefect, flow, "COMPLETED", "FAILED", "CRASHED"))
    assert run["state_type"] == "COMPLETED", run["state"]


def test_dvc_reproduces_the_winner_of_a_search(project, prefect, until):
    params = project.read()
    params["tasks"]["own"]["sweep"] |= {"set": {}, "steps": 3000, "methods": ["regression"]}
    project.write(params)
    project.collect(3000)
    trigger(prefect, until, "tune", "search")
    folder = project.root / "out/own"
    (winner,) = Manifest.read(folder / "search").trials
    assert project.read()["tasks"]["own"]["sweep"]["tuned"][0]["set"] == winner.variant
    assert "# A comment." in (project.root / "params.yaml").read_text()
    models = [bridgecore.load(run).lineage for run in (folder / "search/trials").iterdir()]
    assert len(models) == 6
    assert not all(each["finished"] for each in models)
    project.run("dvc", "repro")
    (again,) = folder.glob("sweep/trials/paired-tuned-*")
    weights = (
        load_file(run / "best.safetensors") for run in (again, winner.folder(folder / "search"))
    )
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_pull_restores_data_and_models_without_training(project, tmp_path):
    project.run("dvc", "repro")
    project.commit()
    project.run("dvc", "push")
    project.git("clone", "-q", ".", clone := tmp_path / "clone")
    shutil.copy(project.root / ".dvc/config.local", clone / ".dvc")
    project.run("dvc", "pull", cwd=clone)
    assert "Running stage" not in project.run("dvc", "repro", cwd=clone)
    ours, theirs = (bridgecore.load(root / "out/own/sweep") for root in (project.root, clone))
    assert ours.lineage == theirs.lineage
    assert (clone / "out/own/data.h5").read_bytes() == (
        project.root / "out/own/data.h5"
    ).read_bytes()


def test_the_rho_sweep_runs_as_a_deployment(project, prefect, until):
    params = project.read()
    params["tasks"]["own"]["sweep"] = {"methods": ["paired"], "steps": 50}
    project.write(params)
    trigger(prefect, until, "pairs", "rho-sweep")
    assert [w.rho for w in Manifest.read(project.root / "out/own/rho-sweep").winners] == [0.1, 1]
