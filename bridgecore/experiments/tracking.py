"""A sweep's history in MLflow: one parent run, and a nested run per trial.

Only the sweep's own process writes, so workers need neither MLflow nor access to its store.
"""

import logging
import os
import subprocess
import time
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from bridgecore.errors import BridgecoreError
from bridgecore.experiments.trials import Trial, code_digest, digest
from bridgecore.settings import describe, flatten
from bridgecore.training.runs import PLAN, read_plan

DATABASE = "mlflow.db"
_KEY = "bridgecore.key"


def connect(create: bool) -> MlflowClient:
    """MLFLOW_TRACKING_URI if it is set, and otherwise `mlflow.db` in the working folder.

    Without `create`, the nearest `mlflow.db` above the working folder will do too.
    """
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return MlflowClient(uri)
    candidates = (folder / DATABASE for folder in (Path.cwd(), *Path.cwd().parents))
    if (database := next((path for path in candidates if create or path.exists()), None)) is None:
        raise BridgecoreError(
            f"no {DATABASE} in {Path.cwd()} or above; run this where the sweep ran, or set"
            " MLFLOW_TRACKING_URI"
        )
    return MlflowClient(f"sqlite:///{database}", f"sqlite:///{database}")


class Tracker:
    """Running a sweep again continues its runs, so none is duplicated."""

    def __init__(self, name: str, data_digest: str, trials: list[Trial], folder: Path) -> None:
        self.client = connect(create=True)
        self.experiment = self._experiment(name)
        self.tags = {"bridgecore.data_digest": data_digest, "bridgecore.code_digest": code_digest()}
        self.tags |= _commit()
        key = digest([str(folder.resolve()), sorted(trial.name for trial in trials)])
        self.parent = self._open(f"sweep of {len(trials)} trials", key, {}).info.run_id
        self.runs: dict[str, str] = {}
        self._logged: dict[str, int] = {}

    def begin(self, trial: Trial) -> None:
        key = digest([self.parent, trial.name])
        run = self._open(trial.name, key, {"mlflow.parentRunId": self.parent})
        self.runs[trial.name] = run.info.run_id
        self._logged[trial.name] = int(run.data.metrics.get("entries", 0))

    def log_curves(self, trial: Trial, history: list[dict[str, float]]) -> None:
        """Log the entries of `history` that are new."""
        now = int(time.time() * 1000)
        metrics = [
            Metric(name, value, now, int(entry["step"]))
            for entry in history[self._logged[trial.name] :]
            for name, value in entry.items()
            if name != "step"
        ]
        if metrics:
            metrics.append(Metric("entries", len(history), now, int(history[-1]["step"])))
            self.client.log_batch(self.runs[trial.name], metrics)
            self._logged[trial.name] = len(history)

    def finish(self, trial: Trial, folder: Path, error: str | None) -> None:
        run = self.runs.pop(trial.name) if error else self.runs[trial.name]
        values = describe(trial.request) | {"overrides": {}}
        if (folder / PLAN).exists():
            values |= describe(read_plan(folder).recipe)
        params = [Param(key, str(value)) for key, value in flatten(values).items()]
        self.client.log_batch(run, params=params)
        for picture in folder.glob("*.png"):
            self.client.log_artifact(run, str(picture))
        if error:
            self.client.set_tag(run, "bridgecore.error", error)
        self.client.set_terminated(run, "FAILED" if error else "FINISHED")

    def close(self, succeeded: bool) -> None:
        for run in self.runs.values():
            if self.client.get_run(run).info.status == "RUNNING":
                self.client.set_terminated(run, "KILLED")
        self.client.set_terminated(self.parent, "FINISHED" if succeeded else "FAILED")

    def _experiment(self, name: str) -> str:
        if (found := self.client.get_experiment_by_name(name)) is None:
            embedded = not os.environ.get("MLFLOW_TRACKING_URI")
            location = (Path.cwd() / "mlruns" / name).as_uri() if embedded else None
            return str(self.client.create_experiment(name, location))
        if found.lifecycle_stage != "active":
            raise BridgecoreError(f"MLflow's experiment '{name}' was deleted; pick another name")
        return str(found.experiment_id)

    def _open(self, name: str, key: str, tags: dict[str, str]) -> Run:
        for run in self.client.search_runs([self.experiment], f"tags.`{_KEY}` = '{key}'"):
            self.client.update_run(run.info.run_id, "RUNNING")
            return run
        return self.client.create_run(self.experiment, None, self.tags | tags | {_KEY: key}, name)


def _commit() -> dict[str, str]:
    """The commit of the project in which the sweep runs, if it is one."""
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return {}
    commit, _, dirty = text.partition("-")
    return {"mlflow.source.git.commit": commit, "mlflow.source.git.dirty": str(bool(dirty)).lower()}
