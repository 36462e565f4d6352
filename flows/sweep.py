"""The pipeline's sweep stage, `python -m flows.sweep TASK`, and the scheduled ρ sweep."""

import sys
from dataclasses import replace
from pathlib import Path

from prefect import flow, get_run_logger

from bridgecore.cli.main import plain_errors
from bridgecore.cli.report import report
from bridgecore.data.store import open_store
from bridgecore.experiments.sweeps.sweep import prune, run_sweep
from bridgecore.experiments.sweeps.trials import Manifest, plan_trials
from flows.steps import link, project_lock, repro, retried
from stages.params import Outputs, read_params


@retried
def tune(task: str, out: Path, rho: tuple[float, ...] = ()) -> None:
    params = read_params()
    wanted = params.task(task).sweep
    wanted, say = replace(wanted, rho=rho or wanted.rho), get_run_logger().info
    prune(run_sweep(wanted, Outputs(task).data, out, task, say, params.cluster), out)


@flow(name="sweep", flow_run_name="{task}")
def sweep(task: str) -> None:
    tune(task, Outputs(task).sweep)


@flow(name="rho-sweep", flow_run_name="{task}", log_prints=True)
def rho_sweep(task: str, rho: tuple[float, ...] = ()) -> None:
    """Measure what more pairs are worth, on the data as it is now."""
    out = Outputs(task).rho_sweep
    with project_lock():
        repro(f"prepare@{task}")
        tune(task, out, rho)
        retried(report)(out, metrics=read_params().task(task).metrics)
        link(Manifest.read(out).run, out / "report.html")


if __name__ == "__main__":
    with plain_errors():
        # A mistake in the settings should cost one line, not a server's start and a traceback.
        plan_trials(
            read_params().task(sys.argv[1]).sweep.requests(), open_store(Outputs(sys.argv[1]).data)
        )
        sweep(sys.argv[1])
