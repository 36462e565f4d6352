"""`params.yaml`, read and checked whole, and where each task's outputs go."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from bridgecore.data.tables import read_text
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.experiments.trials import Sweep
from bridgecore.files import existing
from bridgecore.metrics.catalogue import METRICS
from bridgecore.recipes import METHODS
from bridgecore.settings import build
from stages.hazing import Hazing  # noqa: F401  (enters it in the table of preparers)
from stages.preparers import Paths, Preparer
from stages.shapes.preparer import Shapes  # noqa: F401

PARAMS = Path("params.yaml")


@dataclass(frozen=True)
class TaskParams:
    prepare: Preparer
    sweep: Sweep
    #: Metrics beyond the usual ones. These may fetch weights.
    metrics: tuple[str, ...] = ()


@dataclass(frozen=True)
class Params:
    data: dict[str, Paths]
    tasks: dict[str, TaskParams]

    def __post_init__(self) -> None:
        for name, paths in self.data.items():
            if name not in self.tasks:
                raise unknown("task", name, self.tasks)
            existing(paths.train)
            existing(paths.test)
        for task in self.tasks.values():
            for name in set(task.metrics) - METRICS.keys():
                raise unknown("metric", name, METRICS)
            for request, _ in task.sweep.requests():
                if request.method not in METHODS:
                    raise unknown("method", request.method, METHODS)

    def task(self, name: str) -> TaskParams:
        if name not in self.data:
            raise unknown("task under `data`", name, self.data)
        return self.tasks[name]


def read_params(path: Path = PARAMS) -> Params:
    text = read_text(path)
    try:
        return build(Params, yaml.safe_load(text))
    except (BridgecoreError, yaml.YAMLError) as error:
        raise BridgecoreError(f"{path}: {error}") from error


class Outputs:
    """These match `dvc.yaml`."""

    def __init__(self, task: str) -> None:
        folder = Path("out") / task
        self.data, self.sweep = folder / "data.h5", folder / "sweep"
        self.evaluation, self.report = folder / "evaluation", folder / "report.html"
        self.metrics, self.plot = folder / "metrics.json", folder / "by_rho.csv"
