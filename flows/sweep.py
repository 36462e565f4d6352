"""The pipeline's sweep stage: `python -m flows.sweep TASK`."""

import sys
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from bridgecore.cli.main import plain_errors
from bridgecore.data.store import open_store
from bridgecore.errors import BridgecoreError
from bridgecore.experiments.sweep import prune, run_sweep
from bridgecore.experiments.trials import plan_trials
from stages.params import Outputs, read_params


def _is_transient(task: Any, run: Any, state: Any) -> bool:
    """A retry resumes the sweep. It cannot mend what only the user can."""
    return not isinstance(state.result(raise_on_failure=False), BridgecoreError)


# Prefect's cache could reuse a result for other data. DVC decides what is up to date.
@task(retries=2, retry_condition_fn=_is_transient, cache_policy=NO_CACHE)
def tune(name: str) -> list[str]:
    outputs, say = Outputs(name), get_run_logger().info
    manifest = run_sweep(read_params().task(name).sweep, outputs.data, outputs.sweep, name, say)
    prune(manifest, outputs.sweep)
    return [winner.uri for winner in manifest.winners]


@flow(name="sweep", flow_run_name="{name}")
def sweep(name: str) -> list[str]:
    """Sweep one task of `params.yaml`. Returns the registered models."""
    return tune(name)


if __name__ == "__main__":
    with plain_errors():
        # A mistake in the settings should cost one line, not a server's start and a traceback.
        plan_trials(
            read_params().task(sys.argv[1]).sweep.requests(), open_store(Outputs(sys.argv[1]).data)
        )
        sweep(sys.argv[1])
