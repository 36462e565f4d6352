"""`bridgecore bench`"""

import os
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from bridgecore import api
from bridgecore.data.store import open_store
from bridgecore.devices import describe_hardware, pick_device
from bridgecore.errors import unknown
from bridgecore.estimates.fitting import FEWEST_PAIRS
from bridgecore.outputs import Outputs
from bridgecore.settings import Count, Range, Steps, convert, describe, seconds
from bridgecore.training.runs import read_plan
from bridgecore_bench import drills, everyday, pictures
from bridgecore_bench.cases import keep_figures, run_cases
from bridgecore_bench.published import gpu
from bridgecore_bench.quality import PAIRS, plan_cases
from bridgecore_bench.quality_tables import Means
from bridgecore_bench.tasks import WORKLOADS
from bridgecore_bench.timing import Row

TIME = "30s"
PER_TASK = ("preparation", "training", "translation", "metrics")
DRILLS = {
    each.__name__: each
    for each in (
        drills.startup,
        drills.candidates,
        drills.transport,
        drills.streaming,
        drills.scaling,
        drills.sweep,
        gpu,
    )
}


def run(options: Namespace) -> None:
    if options.out:
        Outputs(options.overwrite).check(options.out)
    if options.quality:
        _quality(options)
        return
    parts = options.only or (["translation"] if options.runs else [*PER_TASK, *DRILLS])
    for name in set(parts) - {*PER_TASK, *DRILLS}:
        raise unknown("part", name, [*PER_TASK, *DRILLS])
    for name in set(options.tasks) - WORKLOADS.keys():
        raise unknown("task", name, WORKLOADS)
    for variable in (
        "MLFLOW_TRACKING_URI",
        "RAY_ADDRESS",
    ):  # its sweep must not reach a team's servers
        os.environ.pop(variable, None)
    hardware, rows = describe_hardware(pick_device()), []
    print(f"{hardware}; " + ("each run's test split" if options.runs else "simulated data"))
    for section, row in _rows(parts, options):
        print(f"{section}: {row}", flush=True)
        rows.append({"section": section} | describe(row))
        if options.out:
            keep_figures(options.out, {"hardware": hardware, "rows": rows})


def _quality(options: Namespace) -> None:
    sets = pictures.find_sets(options.quality)
    least = Annotated[int, Range(2 if sets else FEWEST_PAIRS)]
    pairs = [0 if p == "all" else convert(least, p, "pairs") for p in options.pairs]
    seeds = convert(Count, (3 if sets else 5) if options.seeds is None else options.seeds, "seeds")
    budget = seconds(options.time) if options.time else None
    print(f"Test scores, as means over {seeds} splits. Each method had one core.\n")
    if not sets:
        cases = plan_cases(options.quality, pairs or [*PAIRS], seeds, budget or seconds(TIME))
        print(Means(run_cases(cases, options.out)).page())
        return
    for name in set(options.only) - set(pictures.METHODS):
        raise unknown("method", name, pictures.METHODS)
    for name in set(options.tasks) - (names := {each.name for each in sets}):
        raise unknown("set", name, names)
    sets = [each for each in sets if each.name in (options.tasks or names)]
    planned = pictures.plan_cases(sets, pairs, seeds, budget, options.only)
    print(pictures.page(run_cases(planned, options.out)))


def _rows(parts: list[str], options: Namespace) -> Iterator[tuple[str, Row]]:
    budget, tasks = seconds(options.time or TIME), options.tasks or list(WORKLOADS)
    steps = convert(Steps | None, options.steps, "steps")
    for run in map(Path.resolve, map(Path, options.runs)):
        with tempfile.TemporaryDirectory() as folder:
            store = open_store(run / read_plan(run).data_path)
            yield from (
                (run.name, row)
                for row in everyday.translation(run, store, Path(folder), options.metrics, steps)
            )
    for name in tasks if set(parts) & set(PER_TASK) and not options.runs else ():
        with tempfile.TemporaryDirectory() as folder:
            yield from (
                (name, row) for row in _task(name, parts, Path(folder), budget, options.metrics)
            )
    for name in (name for name in DRILLS if name in parts):
        with tempfile.TemporaryDirectory() as folder:
            yield from ((name, row) for row in DRILLS[name](Path(folder)))


def _task(
    name: str, parts: list[str], folder: Path, budget: float, metrics: list[str]
) -> Iterator[Row]:
    """What a part needs of an earlier one is made, untimed, if that one is left out."""
    workload, data, run = WORKLOADS[name], folder / "data.h5", folder / "run"
    if "preparation" in parts:
        yield from everyday.preparation(workload, folder)
    elif parts != ["metrics"]:
        api.prepare(**workload.write(workload.large, folder / "files"), out=data)
    if "training" in parts:
        yield from everyday.training(workload, folder, budget)
    elif "translation" in parts:
        api.train(data, run, method=workload.method, time=budget, set=everyday.OFFLINE)
    if "translation" in parts:
        yield from everyday.translation(run, open_store(data), folder, metrics)
    if "metrics" in parts:
        yield from everyday.scoring(workload, folder)
