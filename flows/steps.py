"""What the flows share: retries, the project's lock, DVC, and links to the results."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from filelock import FileLock
from prefect import get_run_logger, task
from prefect.artifacts import create_link_artifact
from prefect.cache_policies import NO_CACHE

from bridgecore.errors import BridgecoreError
from bridgecore.experiments.backend import connect
from bridgecore.experiments.sweeps.tracking import run_link

P = ParamSpec("P")
R = TypeVar("R")


def retried(function: Callable[P, R]) -> Callable[P, R]:
    """A task whose retry resumes its work. It cannot mend what only the user can."""

    def is_transient(task: Any, run: Any, state: Any) -> bool:
        return not isinstance(state.result(raise_on_failure=False), BridgecoreError)

    # Prefect's cache could reuse a result for other data. DVC decides what is up to date.
    return task(
        retries=2, retry_delay_seconds=10, retry_condition_fn=is_transient, cache_policy=NO_CACHE
    )(function)


def project_lock() -> FileLock:
    """A deployment never overlaps itself. Different ones wait here, since they share DVC."""
    Path("out").mkdir(exist_ok=True)
    return FileLock("out/.lock")


@retried
def repro(stage: str) -> bool:
    """Bring a stage up to date. Returns whether that took a sweep."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command, swept, last = [sys.executable, "-m", "dvc", "repro", stage], False, ""
    with subprocess.Popen(
        command,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        for line in filter(None, map(str.rstrip, process.stdout or ())):
            get_run_logger().info(line)
            swept |= line.startswith("Running stage 'sweep@")
            last = line if line.lower().startswith("error") and not last else last
    if process.returncode:
        raise RuntimeError(f"dvc repro {stage} failed: {last}")
    return swept


@retried
def link(run: str, report: Path) -> None:
    """The report goes to MLflow too, where the whole team can open it."""
    client = connect(create=True)
    client.log_artifact(run, str(report))
    address = run_link(client, run)
    create_link_artifact(address, "The MLflow run", "mlflow-run")
    create_link_artifact(f"{address}/artifacts/{report.name}", "The report", "report")
