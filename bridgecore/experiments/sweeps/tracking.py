"""A sweep's history in MLflow: one parent run, and a nested run per trial.

Only the sweep's own process writes, so workers need neither MLflow nor access to its store.
"""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from bridgecore.errors import BridgecoreError
from bridgecore.experiments.backend import ARTIFACTS, Outbox, connect, embedded_folder, exclusive
from bridgecore.experiments.sweeps.trials import Trial, code_digest, digest
from bridgecore.settings import describe, flatten
from bridgecore.training.runs import PLAN, read_plan

_KEY, _FOLDER = "bridgecore.key", "bridgecore.folder"
#: Seconds that a failed or interrupted sweep waits for a server that is down.
PARTING = 10


def run_link(client: MlflowClient, run: str) -> str:
    """Without a server, the address at which `mlflow ui` shows it."""
    uri = client.tracking_uri
    server = uri.rstrip("/") if uri.startswith("http") else "http://127.0.0.1:5000"
    return f"{server}/#/experiments/{client.get_run(run).info.experiment_id}/runs/{run}"


class Tracker:
    """Running a sweep again continues its runs, so none is duplicated."""

    def __init__(
        self, name: str, data_digest: str, folder: Path, kind: str, identity: list[Any]
    ) -> None:
        self.client = connect(create=True)
        self.outbox = Outbox(self.client.tracking_uri)
        root, folder = embedded_folder(self.client), folder.resolve()
        # Within a project that may move, a folder is known by its relative path.
        inside = root and folder.is_relative_to(root)
        place = digest(str(folder.relative_to(root) if root and inside else folder))
        self.tags = {"bridgecore.data_digest": data_digest, "bridgecore.code_digest": code_digest()}
        self.tags |= _commit() | {_FOLDER: place}
        self.experiment = self.parent = ""
        self.runs: dict[str, str] = {}
        self._logged: dict[str, int] = {}
        self.outbox.post(lambda: self._start(name, kind, digest([place, identity])))

    def __enter__(self) -> Self:
        if embedded_folder(self.client):
            self.outbox.flush()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        status = {None: "FINISHED", KeyboardInterrupt: "KILLED"}.get(kind, "FAILED")  # type: ignore[arg-type]
        self.outbox.post(lambda: self.client.set_terminated(self.parent, status))
        self.outbox.post(self._close_strays)
        if kind is None:
            self.outbox.flush()
        else:
            with suppress(BridgecoreError):  # the first error is the one to tell
                self.outbox.flush(PARTING)

    def begin(self, trial: Trial) -> None:
        def send() -> None:
            key = digest([self.parent, trial.name])
            run = self._open(trial.name, key, {"mlflow.parentRunId": self.parent})
            self.runs[trial.name] = run.info.run_id
            self._logged[trial.name] = int(run.data.metrics.get("entries", 0))

        self.outbox.post(send)

    def log_curves(self, trial: Trial, history: list[dict[str, float]]) -> None:
        """Log the entries of `history` that are new."""
        now = int(time.time() * 1000)

        def send() -> None:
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

        self.outbox.post(send)

    def finish(self, trial: Trial, folder: Path, error: str | None) -> None:
        def send() -> None:
            run, values = self.runs[trial.name], describe(trial.request) | {"overrides": {}}
            if (folder / PLAN).exists():
                values |= describe(read_plan(folder).recipe)
            params = [Param(key, str(value)) for key, value in flatten(values).items()]
            if not self.client.get_run(run).data.params:
                self.client.log_batch(run, params=params)
            for picture in folder.glob("*.png"):
                self.client.log_artifact(run, str(picture))
            if error:
                self.client.set_tag(run, "bridgecore.error", error)
            self.client.set_terminated(run, "FAILED" if error else "FINISHED")

        self.outbox.post(send)

    def _start(self, name: str, kind: str, key: str) -> None:
        with exclusive(self.client):
            if (found := self.client.get_experiment_by_name(name)) is None:
                root = embedded_folder(self.client)
                location = (root / ARTIFACTS / name).as_uri() if root else None
                self.experiment = str(self.client.create_experiment(name, location))
            elif found.lifecycle_stage != "active":
                raise BridgecoreError(f"the experiment '{name}' was deleted; pick another name")
            else:
                self.experiment = str(found.experiment_id)
        self._close_strays()
        self.parent = self._open(kind, key, {}).info.run_id

    def _close_strays(self) -> None:
        """This process holds the folder, so its other open runs are those of one that died."""
        wanted = f"tags.`{_FOLDER}` = '{self.tags[_FOLDER]}' and attributes.status = 'RUNNING'"
        for run in self.client.search_runs([self.experiment], wanted):
            self.client.set_terminated(run.info.run_id, "KILLED")

    def _open(self, name: str, key: str, tags: dict[str, str]) -> Run:
        for run in self.client.search_runs([self.experiment], f"tags.`{_KEY}` = '{key}'"):
            self.client.update_run(run.info.run_id, "RUNNING")
            return run
        return self.client.create_run(self.experiment, None, self.tags | tags | {_KEY: key}, name)


def _commit() -> dict[str, str]:
    """The commit of the project in which the sweep runs, if it is one."""
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        text = subprocess.run(command, capture_output=True, check=True).stdout.decode().strip()
    except (OSError, subprocess.CalledProcessError):
        return {}
    commit, _, dirty = text.partition("-")
    return {"mlflow.source.git.commit": commit, "mlflow.source.git.dirty": str(bool(dirty)).lower()}
