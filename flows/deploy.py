"""`python -m flows.deploy`: makes the Prefect server's deployments match `params.yaml`."""

import os
from datetime import timedelta
from pathlib import Path

from prefect import Flow, get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.exceptions import ObjectAlreadyExists
from prefect.schedules import Cron, Interval
from prefect.workers.process import ProcessWorker

from bridgecore.cli.main import plain_errors
from bridgecore.errors import BridgecoreError
from bridgecore.settings import seconds
from stages.params import PARAMS, Schedule, read_params

POOL = TAG = "bridgecore"
ENTRYPOINTS = {
    "retrain": "flows/retrain.py:retrain",
    "rho-sweep": "flows/sweep.py:rho_sweep",
    "search": "flows/search.py:search",
}


def deploy() -> None:
    if not os.environ.get("PREFECT_API_URL"):
        raise BridgecoreError("schedules need a Prefect server; set PREFECT_API_URL, or `make up`")
    schedules = read_params().schedules
    with get_client(sync_client=True) as client:
        template = ProcessWorker.get_default_base_job_template()
        try:
            client.create_work_pool(
                WorkPoolCreate(name=POOL, type="process", base_job_template=template)
            )
        except ObjectAlreadyExists:
            print(f"the work pool '{POOL}' exists")
        kept = {_deploy(name, schedule) for name, schedule in schedules.items()}
        for deployment in client.read_deployments():
            ours = TAG in deployment.tags and deployment.job_variables.get("working_dir") == str(
                Path.cwd()
            )
            if ours and deployment.id not in kept:
                client.delete_deployment(deployment.id)


def _deploy(name: str, schedule: Schedule) -> object:
    try:
        when = Cron(schedule.cron, timezone=schedule.timezone) if schedule.cron else None
    except ValueError as error:
        raise BridgecoreError(f"{PARAMS}: schedules.{name}: {error}") from error
    when = Interval(timedelta(seconds=seconds(schedule.every))) if schedule.every else when
    flow = Flow.from_source(str(Path.cwd()), ENTRYPOINTS[schedule.flow])
    identity = flow.deploy(  # type: ignore[union-attr]
        name,
        POOL,
        schedules=[when] if when else [],
        parameters={"task": schedule.task} | ({"rho": schedule.rho} if schedule.rho else {}),
        # A run that falls due during the last one is dropped; the next will see its changes.
        concurrency_limit=ConcurrencyLimitConfig(
            limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
        ),
        job_variables={"working_dir": str(Path.cwd())},
        tags=[TAG],
        print_next_steps=False,
        ignore_warnings=True,
    )
    return identity


if __name__ == "__main__":
    with plain_errors():
        deploy()
