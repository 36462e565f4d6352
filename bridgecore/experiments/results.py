"""Test results for a run or a sweep: measured once, then summarised over seeds."""

import csv
import json
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit
from tqdm import tqdm

from bridgecore.data.splits import Split
from bridgecore.data.store import open_store
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.attention import watch_attention
from bridgecore.evaluation.fusion import FusionBenchmark, benchmark_for
from bridgecore.evaluation.previews import preview
from bridgecore.experiments.trials import MANIFEST, Manifest, Trial, Winner
from bridgecore.files import atomic, existing, read_json, stamp, write_json
from bridgecore.model.model import Model
from bridgecore.settings import build, describe, flatten
from bridgecore.training.runs import PLAN, read_plan, read_progress

VERSION = 1
RESULTS = "results.json"


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    lineage: dict[str, Any]
    default_steps: int
    #: Test scores by step count.
    scores: dict[str, dict[str, float]]
    #: (seconds, forward validation score).
    curve: list[list[float]]
    #: Scores of the truths through the target's codec, if that loses anything.
    ceiling: dict[str, float]
    #: For a fusion: scores by condition, and the stability of the attention.
    conditions: dict[str, dict[str, float]]
    stability: dict[str, float]
    fuses: bool

    @property
    def validation(self) -> float:
        return float(self.lineage["validation"].get("forward", math.inf))


@dataclass(frozen=True)
class Cell:
    """One method at one ρ, over its seeds."""

    outcomes: list[Outcome]

    @property
    def first(self) -> Outcome:
        return self.outcomes[0]

    @property
    def method(self) -> str:
        return self.first.trial.request.name

    @property
    def rho(self) -> float:
        return self.first.trial.request.rho

    @property
    def pairs(self) -> int:
        return int(self.first.lineage["supervision"]["pairs"])

    def estimate(self, metric: str, steps: int | None = None) -> tuple[float, float | None] | None:
        """The mean over seeds and the half-width of its 95% interval. It is at the default
        steps, unless `steps` were measured."""
        rows = [
            each.scores.get(str(steps), each.scores[str(each.default_steps)])
            for each in self.outcomes
        ]
        return _interval(rows, metric)

    def under(self, condition: str, metric: str) -> tuple[float, float | None] | None:
        return _interval([each.conditions[condition] for each in self.outcomes], metric)

    def stability(self, part: str) -> tuple[float, float | None] | None:
        return _interval([each.stability for each in self.outcomes], part)


def _interval(rows: list[dict[str, float]], name: str) -> tuple[float, float | None] | None:
    values = [row[name] for row in rows if name in row]
    if len(values) < 2:
        return (values[0], None) if values else None
    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values), half


@dataclass(frozen=True)
class Results:
    name: str
    protocol: dict[str, Any]
    controls: dict[str, dict[str, float]]
    outcomes: list[Outcome]
    winners: list[Winner]
    notes: list[str]
    #: By condition, the controls' scores.
    conditions: dict[str, dict[str, dict[str, float]]]

    @classmethod
    def read(cls, folder: Path) -> "Results":
        return build(cls, read_json(existing(folder / RESULTS), "results", VERSION)["results"])

    def cells(self) -> list[Cell]:
        """Where a grid was tried, each cell takes the variant with the best mean validation."""
        grouped: dict[tuple[float, str], dict[str, list[Outcome]]] = defaultdict(dict)
        for outcome in self.outcomes:
            request, variant = outcome.trial.request, json.dumps(outcome.trial.variant)
            grouped[request.rho, request.name].setdefault(variant, []).append(outcome)
        return [
            Cell(min(variants.values(), key=lambda seeds: fmean(o.validation for o in seeds)))
            for _, variants in sorted(grouped.items())
        ]


def measure(
    folder: Path, out: Path, data: Path | None = None, metrics: Iterable[str] = ()
) -> Results:
    """Evaluate a sweep's trials, or one run, on the test split. Writes results and pictures."""
    if (existing(folder) / MANIFEST).exists():
        manifest = Manifest.read(folder)
        folders = [trial.folder(folder) for trial in manifest.trials]
    elif (folder / PLAN).exists():
        plan, name, folders = read_plan(folder), folder.resolve().name, [folder]
        manifest = Manifest(
            name, plan.data_path, plan.data_digest, [Trial(name, plan.request)], [], []
        )
    else:
        raise BridgecoreError(f"{folder}: holds neither a run nor a finished sweep")
    data = data or folder / manifest.data_path
    store = open_store(data)
    if store.digest != manifest.data_digest:
        raise BridgecoreError(f"{data}: is not the data that {folder} was trained on")
    fusion = any(read_plan(run).recipe.fuses for run in folders)
    benchmark, outcomes, maps = benchmark_for(store, fusion, extra=metrics), [], {}
    bar = tqdm(manifest.trials, desc="evaluating", leave=False, disable=None)
    for trial, run in zip(bar, folders, strict=True):
        model = Model.open(run)
        scores = {str(steps): row for steps, row in benchmark.measure_model(model).items()}
        history, key = read_progress(run).history, "validation/forward"
        curve = [[entry["seconds"], entry[key]] for entry in history if key in entry]
        attention = watch_attention(model, store, benchmark.rows)
        maps[trial.name] = attention.maps if attention else b""
        extras = (
            benchmark.measure_ceiling(model),
            benchmark.model_by_condition(model),
            attention.stability if attention else {},
        )
        outcomes.append(
            Outcome(trial, model.lineage, model.default_steps, scores, curve, *extras, model.fuses)
        )
    controls = benchmark.measure_controls()
    results = Results(
        manifest.name,
        benchmark.protocol(),
        controls,
        outcomes,
        manifest.winners,
        manifest.notes,
        benchmark.controls_by_condition(),
    )
    runs = dict(zip((trial.name for trial in manifest.trials), folders, strict=True))
    for cell in results.cells():
        model = Model.open(runs[cell.first.trial.name])
        samples = (
            benchmark.preview(model)
            if isinstance(benchmark, FusionBenchmark)
            else preview(model, store, Split.TEST)
        )
        for kind, picture in {"": samples, "-attention": maps[cell.first.trial.name]}.items():
            if picture:
                with atomic(picture_path(out, cell, kind)) as draft:
                    draft.write_bytes(picture)
    write_json(out / RESULTS, stamp("results", VERSION) | {"results": describe(results)})
    return results


def picture_path(folder: Path, cell: Cell, kind: str = "") -> Path:
    return folder / f"{cell.method}-rho{cell.rho:g}{kind}.png"


def write_summary(results: Results, metrics: Path, plot: Path) -> None:
    """Means over seeds at the default step count, as DVC's metrics and plots read them."""
    summary: dict[str, Any] = {}
    rows = []
    for cell in results.cells():
        names = cell.first.scores[str(cell.first.default_steps)]
        means = {name: found[0] for name in names if (found := cell.estimate(name))}
        summary.setdefault(cell.method, {})[f"rho={cell.rho:g}"] = means
        rows += [(cell.method, cell.rho, cell.pairs, *item) for item in means.items()]
    write_json(metrics, flatten(summary | results.controls))
    with atomic(plot) as draft, draft.open("w", newline="") as file:
        csv.writer(file).writerows([("method", "rho", "pairs", "metric", "value"), *rows])
