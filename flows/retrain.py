"""Retraining: `python -m flows.retrain TASK`, or on a schedule."""

import sys

from prefect import flow, get_run_logger

from bridgecore.cli.main import plain_errors
from bridgecore.experiments.sweeps.trials import Manifest
from flows.steps import link, project_lock, repro
from stages.params import Outputs, read_params


@flow(name="retrain", flow_run_name="{task}")
def retrain(task: str) -> None:
    """If data, code or parameters changed, train a challenger, which may become champion."""
    read_params().task(task)
    with project_lock():
        swept = repro(f"report@{task}")
        manifest = Manifest.read(Outputs(task).sweep)
        if swept:
            winner = manifest.winners[-1]
            get_run_logger().info(f"version {winner.version} challenged: {winner.verdict}")
            link(manifest.run, Outputs(task).report)
        else:
            get_run_logger().info("nothing changed, so nothing was trained")


if __name__ == "__main__":
    with plain_errors():
        retrain(sys.argv[1])
