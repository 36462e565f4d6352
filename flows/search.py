"""The hyperparameter search: `python -m flows.search TASK`, or on a schedule."""

import sys

from prefect import flow, get_run_logger
from ruamel.yaml import YAML

from bridgecore.cli.main import plain_errors
from bridgecore.cli.report import report
from bridgecore.errors import BridgecoreError
from bridgecore.experiments.sweeps.search import run_search
from bridgecore.experiments.sweeps.trials import Manifest, Tuned
from bridgecore.files import atomic
from bridgecore.settings import describe
from flows.steps import link, project_lock, repro, retried
from stages.params import PARAMS, Outputs, read_params


@retried
def explore(task: str) -> Manifest:
    params, outputs = read_params(), Outputs(task)
    if not (wanted := params.task(task).search):
        raise BridgecoreError(f"{PARAMS}: tasks.{task} has no `search`")
    sweep, say = params.task(task).sweep, get_run_logger().info
    manifest = run_search(wanted, sweep, outputs.data, outputs.search, task, say, params.cluster)
    record(task, [Tuned(wanted.method, t.request.rho, t.variant) for t in manifest.trials])
    return manifest


def record(task: str, winners: list[Tuned]) -> None:
    """Write them into params.yaml, so that `dvc repro` trains them. Its comments are kept."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 200
    document = yaml.load(PARAMS)
    document["tasks"][task]["sweep"]["tuned"] = describe(winners)
    with atomic(PARAMS) as draft:
        yaml.dump(document, draft)


@flow(name="search", flow_run_name="{task}", log_prints=True)
def search(task: str) -> None:
    with project_lock():
        repro(f"prepare@{task}")
        manifest, out = explore(task), Outputs(task).search
        retried(report)(out, metrics=read_params().task(task).metrics)
        link(manifest.run, out / "report.html")


if __name__ == "__main__":
    with plain_errors():
        search(sys.argv[1])
