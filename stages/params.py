"""`params.yaml`, read and checked whole, and where each task's outputs go."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from bridgecore.data.preparers import Paths, Preparer
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.experiments.sweeps.cluster import Cluster
from bridgecore.experiments.sweeps.trials import Search, Sweep
from bridgecore.files import existing
from bridgecore.formats.lists import read_text
from bridgecore.metrics.catalogue import METRICS
from bridgecore.plugins import load_plugins
from bridgecore.recipes import methods
from bridgecore.settings import Share, build, seconds
from stages import preparers  # noqa: F401  (enters them in their table)

PARAMS = Path("params.yaml")


@dataclass(frozen=True)
class TaskParams:
    prepare: Preparer
    sweep: Sweep
    #: Metrics beyond the usual ones. These may fetch weights.
    metrics: tuple[str, ...] = ()
    search: Search | None = None


@dataclass(frozen=True)
class Schedule:
    flow: Literal["retrain", "rho-sweep", "search"]
    task: str
    #: A cron line in `timezone`, or a period such as `6h`. With neither, it runs on request.
    cron: str | None = None
    every: str | None = None
    timezone: str = "UTC"
    #: For `rho-sweep`, the shares to try in place of the task's own.
    rho: tuple[Share, ...] = ()

    def __post_init__(self) -> None:
        if self.every and seconds(self.every) and self.cron:
            raise BridgecoreError("a schedule has `cron` or `every`, not both")
        if self.rho and self.flow != "rho-sweep":
            raise BridgecoreError(f"a schedule of '{self.flow}' takes no `rho`")


@dataclass(frozen=True)
class Params:
    data: dict[str, Paths]
    tasks: dict[str, TaskParams]
    cluster: Cluster = field(default_factory=Cluster)
    schedules: dict[str, Schedule] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, paths in self.data.items():
            if name not in self.tasks:
                raise unknown("task", name, self.tasks)
            existing(paths.train)
            existing(paths.test)
        for name, schedule in self.schedules.items():
            if schedule.task not in self.tasks:
                raise unknown("task", schedule.task, self.tasks)
            if schedule.flow == "search" and not self.tasks[schedule.task].search:
                raise BridgecoreError(f"schedule '{name}': task '{schedule.task}' has no `search`")
        load_plugins("metrics")
        for task in self.tasks.values():
            for name in set(task.metrics) - METRICS.keys():
                raise unknown("metric", name, METRICS)
            for request, _ in task.sweep.requests():
                if request.method not in methods():
                    raise unknown("method", request.method, methods())

    def task(self, name: str) -> TaskParams:
        if name not in self.data:
            raise unknown("task under `data`", name, self.data)
        return self.tasks[name]


def read_params(path: Path = PARAMS) -> Params:
    text = read_text(path)
    try:
        # DVC's own reader, so that the two agree. It also refuses a key that is given twice.
        return build(Params, YAML(typ="safe").load(text))
    except (BridgecoreError, YAMLError) as error:
        raise BridgecoreError(f"{path}: {error}") from error


class Outputs:
    """These match `dvc.yaml`. The scheduled search and ρ sweep lie beside them."""

    def __init__(self, task: str) -> None:
        folder = Path("out") / task
        self.data, self.sweep = folder / "data.h5", folder / "sweep"
        self.evaluation, self.report = folder / "evaluation", folder / "report.html"
        self.search, self.rho_sweep = folder / "search", folder / "rho-sweep"
        self.metrics, self.plot = folder / "metrics.json", folder / "by_rho.csv"
