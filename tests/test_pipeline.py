"""`dvc repro` with the real DVC, Prefect, Ray and MLflow, on tiny budgets."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from bridgecore import BridgecoreError
from stages.params import read_params

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("classes: 6", "clases: 6", "did you mean 'tasks.synthetic.prepare.classes'"),
        ("[auto, paired]", "[auto, pared]", "did you mean 'paired'"),
        ("time: 60s", "time: soon", "'soon'"),
        ("# faces: {", "faces: {", "datasets/celeba: no such"),
        ("seeds: 2", "seeds: [", "params.yaml"),
    ],
)
def test_mistakes_in_the_parameters_are_named(tmp_path, monkeypatch, old, new, message):
    monkeypatch.chdir(ROOT)
    (tmp_path / "params.yaml").write_text((ROOT / "params.yaml").read_text().replace(old, new))
    with pytest.raises(BridgecoreError, match=message):
        read_params(tmp_path / "params.yaml")


def test_the_pipeline_runs_once_and_reruns_only_what_changed(tmp_path, python):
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
    params["tasks"]["photos"]["sweep"] = {"steps": 5}

    def dvc(*arguments):
        (project / "params.yaml").write_text(yaml.safe_dump(params))
        return python(
            "-m", "dvc", *arguments, cwd=project, PREFECT_HOME=str(tmp_path / "prefect")
        ).stdout

    def repro():
        return sorted(re.findall(r"Running stage '(.*)'", dvc("repro")))

    stages = ("evaluate", "prepare", "report", "sweep")
    assert repro() == [f"{stage}@{task}" for stage in stages for task in ("photos", "synthetic")]
    assert repro() == []
    params["tasks"]["photos"]["sweep"]["steps"] = 6
    assert repro() == ["evaluate@photos", "report@photos", "sweep@photos"]
    assert len(list(project.glob("out/photos/sweep/trials/*"))) == 1
    metrics = json.loads(dvc("metrics", "show", "--json"))[""]["data"]
    assert metrics["out/photos/metrics.json"]["data"]["bicubic.psnr"] > 20
    assert "accuracy" in dvc("plots", "show", "--json")
    script = """
import bridgecore
from bridgecore.experiments.tracking import connect
print(bridgecore.load("models:/photos@champion").lineage["steps"])
print(connect(False).search_runs(["1"])[0].data.tags["mlflow.source.git.commit"])
"""
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], cwd=project, text=True)
    assert python("-c", script, cwd=project).stdout == f"6\n{head}"
