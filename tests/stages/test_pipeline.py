"""`dvc repro` with the real DVC, Prefect, Ray and MLflow, on tiny budgets."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

from bridgecore import BridgecoreError
from bridgecore.data.supervision import Rows, Supervision
from bridgecore.modalities.domains import SIDES, Domain, Task
from bridgecore.networks.dtdit import DTDiT
from bridgecore.recipes import resolve
from stages.params import read_params

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("classes: 6", "clases: 6", "did you mean 'tasks.synthetic.prepare.classes'"),
        ("[auto, paired]", "[auto, pared]", "did you mean 'paired'"),
        ("time: 10m", "time: soon", "'soon'"),
        ("# faces: {", "faces: {", "datasets/celeba: no such"),
        ("seeds: 2", "seeds: [", "params.yaml"),
        ("seeds: 2", "seeds: 2\n      seeds: 3", "duplicate key"),
    ],
)
def test_mistakes_in_the_parameters_are_named(tmp_path, monkeypatch, old, new, message):
    monkeypatch.chdir(ROOT)
    (tmp_path / "params.yaml").write_text((ROOT / "params.yaml").read_text().replace(old, new))
    with pytest.raises(BridgecoreError, match=message):
        read_params(tmp_path / "params.yaml")


def test_the_parameters_read_the_same_as_windows_saves_them(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = (ROOT / "params.yaml").read_text()
    (tmp_path / "params.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_params(tmp_path / "params.yaml") == read_params()


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_pipeline_runs_once_and_reruns_only_what_changed(tmp_path, python, whole):
    """Unless `whole`, it has one task and nothing changes."""
    project = tmp_path / "project"
    for name in ("bridgecore", "stages", "flows"):
        shutil.copytree(ROOT / name, project / name)
    (project / ".dvc").mkdir()
    for name in ("dvc.yaml", ".dvcignore", ".gitignore", ".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / name, project / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *command], cwd=project, check=True)
    params = yaml.safe_load((ROOT / "params.yaml").read_text())
    params["tasks"]["synthetic"]["prepare"] |= {"rows": 500, "test_rows": 200}
    grid = {"optimiser": {"lr": [0.003, 0.01]}}
    params["tasks"]["synthetic"]["sweep"] = {"rho": [0, 1], "steps": 20, "grid": grid}
    presets = {"narrow": {"method": "auto", "set": {"network": {"width": 16}}}}
    params["tasks"]["photos"]["sweep"] = {"steps": 5, "methods": ["narrow"], "presets": presets}

    def dvc(*arguments):
        (project / "params.yaml").write_text(yaml.safe_dump(params))
        return python(
            "-m", "dvc", *arguments, cwd=project, PREFECT_HOME=str(tmp_path / "prefect")
        ).stdout

    def repro():
        return sorted(re.findall(r"Running stage '(.*)'", dvc("repro")))

    stages = ("evaluate", "prepare", "report", "sweep")
    if not whole:
        del params["data"]["synthetic"]
        params["tasks"]["photos"]["sweep"]["steps"] = 100
    tasks = ("photos", "synthetic")[: 1 + whole]
    assert repro() == [f"{stage}@{task}" for stage in stages for task in tasks]
    assert repro() == []
    if whole:
        params["tasks"]["photos"]["sweep"]["steps"] = 100
        assert repro() == ["evaluate@photos", "report@photos", "sweep@photos"]
        assert "accuracy" in dvc("plots", "show", "--json")
    assert len(list(project.glob("out/photos/sweep/trials/*"))) == 1
    metrics = json.loads(dvc("metrics", "show", "--json"))[""]["data"]
    assert metrics["out/photos/metrics.json"]["data"]["bicubic.psnr"] > 20
    assert metrics["out/photos/metrics.json"]["data"]["narrow.rho=1.psnr"] > 20
    script = """
import bridgecore
from bridgecore.experiments.backend import connect
print(bridgecore.load("models:/photos@champion").lineage["steps"])
print(connect(False).search_runs(["1"])[0].data.tags["mlflow.source.git.commit"])
"""
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], cwd=project, text=True)
    assert python("-c", script, cwd=project).stdout == f"100\n{head}"


@pytest.mark.parametrize("task", ["shapes_paper", "faces_paper", "depth_paper", "haze"])
def test_every_preset_is_a_valid_recipe(monkeypatch, task):
    monkeypatch.chdir(ROOT)
    picture, units = Domain("uint8", (256, 256, 3)), [(1, 1), (1, 1)]
    domains = {"source": picture, "target": picture} | (
        {"guide": picture} if task == "haze" else {}
    )
    if task == "shapes_paper":
        domains, units = (
            {"source": Domain("uint8", (4, 224, 224, 3)), "target": Domain("bool", (32,) * 3)},
            [],
        )
    rows = Rows(np.zeros((1, 2), int), {side: np.zeros(1, int) for side in SIDES})
    data, sweep = (
        Supervision(Task(domains, *units), {}, rows, rows),
        read_params().tasks[task].sweep,
    )
    recipes = {
        request.name: resolve(request, data) for request, _ in replace(sweep, seeds=1).requests()
    }
    assert len({repr(recipe) for recipe in recipes.values()}) == len(sweep.methods)
    if task != "haze":
        assert recipes["sdb"].network == DTDiT(width=256, heads=8, depth=6)
