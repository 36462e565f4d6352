"""Drills against the real local stack. They need PostgreSQL and SeaweedFS; `make operations`."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from mlflow import MlflowClient

from infra.services import Layout

ROOT = Path(__file__).parents[2]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]


class Project:
    """A copy of the repository with one small task, `own`."""

    def __init__(self, root):
        self.root = root
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = os.environ | {
            "PATH": path,
            "PYTHONPATH": "",
            "PREFECT_HOME": str(root / ".stack/home"),
        }
        self.env |= {"XDG_CACHE_HOME": str(root / ".stack/cache")}
        for name in ("bridgecore", "stages", "flows", "infra"):
            shutil.copytree(ROOT / name, root / name)
        (root / ".dvc").mkdir()
        for name in ("dvc.yaml", ".dvcignore", ".gitignore", ".dvc/config", ".dvc/.gitignore"):
            shutil.copy(ROOT / name, root / name)
        space = {
            "optimiser.lr": {"low": 1e-5, "high": 0.03, "log": True},
            "network.width": [16, 64],
        }
        task = {
            "prepare": {"name": "folders", "source": "x.npy", "target": "y.npy", "pairs": "rows"},
            "sweep": {"methods": ["paired"], "steps": 400},
            "search": {"method": "paired", "trials": 6, "space": space},
        }
        schedules = {
            "often": {"flow": "retrain", "task": "own"},
            "pairs": {"flow": "rho-sweep", "task": "own", "rho": [0.1, 1], "cron": "0 0 29 2 *"},
            "tune": {"flow": "search", "task": "own", "cron": "0 0 29 2 *"},
        }
        data = {"own": {"train": "own", "test": "own"}}
        self.write({"data": data, "tasks": {"own": task}, "schedules": schedules})
        self.collect(40)
        self.git("init", "-q")
        self.commit()

    def read(self):
        return yaml.safe_load((self.root / "params.yaml").read_text())

    def write(self, params):
        (self.root / "params.yaml").write_text("# A comment.\n" + yaml.safe_dump(params))

    def collect(self, count):
        """More rows of one relation."""
        (self.root / "own").mkdir(exist_ok=True)
        x = np.random.default_rng(0).normal(size=(count, 4))
        np.save(self.root / "own/x.npy", x)
        np.save(self.root / "own/y.npy", np.sin(2 * x) * x[:, ::-1])

    def git(self, *words):
        subprocess.run([*GIT, *map(str, words)], cwd=self.root, check=True)

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-qm", "Record")

    def start(self, *words, cwd=None):
        return subprocess.Popen(
            [sys.executable, "-m", *map(str, words)],
            cwd=cwd or self.root,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *words, cwd=None):
        process = self.start(*words, cwd=cwd)
        said = process.communicate()[0]
        assert process.returncode == 0, said[-4000:]
        return said


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("team"))
    try:
        project.run("infra", "up")
        folder = project.root / ".stack"
        project.layout = Layout(folder, **json.loads((folder / "stack.json").read_text()))
        project.env |= project.layout.client()
        project.mlflow = MlflowClient(*[project.layout.url("mlflow")] * 2)
        yield project
    finally:
        project.run("infra", "down")


@pytest.fixture(scope="session")
def until():
    def wait(condition, seconds=360):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, "it did not happen in time"
            time.sleep(1)
        return found

    return wait
