"""Test results for a run or a sweep: measured once, then summarised over seeds."""

import csv
import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from bridgecore import migrations
from bridgecore.evaluation.benchmark import Benchmark
from bridgecore.experiments.sweeps.trials import Trial, Winner
from bridgecore.files import atomic, plain_name, write_json
from bridgecore.settings import flatten
from bridgecore.stamps import Format

FORMAT = Format("results", 3, 3)
RESULTS = "results.json"
OF_DRAWS = ("swd", "mmd2", "coverage", "band")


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
    #: Scores by condition, and what `Benchmark.analyse` found.
    conditions: dict[str, dict[str, float]]
    analysis: dict[str, float]
    aim: str
    #: The best validation score in this direction.
    validation: float | None
    #: Per control, the mean lead over it and its 95% half-width, across the test samples.
    leads: dict[str, list[float]]
    #: The names of the test samples with the least error, and then of those with the most.
    extremes: list[str]
    #: The step count of a draw, where that is not the default.
    draw_steps: int = 0
    #: The scores of simple regressors on the same pairs.
    rivals: dict[str, dict[str, float]] = field(default_factory=dict)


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
        """The mean over seeds and the half-width of its 95% interval. Unless `steps` were
        measured, it is at the default steps, or for a metric of spread at those of a draw."""

        def row(outcome: Outcome) -> dict[str, float]:
            usual = (metric in OF_DRAWS and outcome.draw_steps) or outcome.default_steps
            return outcome.scores.get(str(steps), outcome.scores[str(usual)])

        return _interval(list(map(row, self.outcomes)), metric)

    def lead(self, control: str) -> tuple[float, float] | None:
        """The lead over a control, and a 95% half-width that covers test samples and seeds."""
        leads = [each.leads[control] for each in self.outcomes if control in each.leads]
        if not (over_seeds := interval([lead for lead, _ in leads])):
            return None
        return over_seeds[0], math.hypot(over_seeds[1] or 0, fmean(half for _, half in leads))

    def under(self, condition: str, metric: str) -> tuple[float, float | None] | None:
        return _interval([each.conditions[condition] for each in self.outcomes], metric)

    def analysis(self, part: str) -> tuple[float, float | None] | None:
        return _interval([each.analysis for each in self.outcomes], part)


def _interval(rows: list[dict[str, float]], name: str) -> tuple[float, float | None] | None:
    return interval([row[name] for row in rows if name in row])


def interval(values: list[float]) -> tuple[float, float | None] | None:
    """The mean, and the half-width of its 95% interval."""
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
    #: The other direction's results, where both matter.
    reverse: "Results | None" = None

    @property
    def directions(self) -> list["Results"]:
        return [self, self.reverse] if self.reverse else [self]

    @property
    def benchmark(self) -> type[Benchmark]:
        return Benchmark.named(self.protocol["aim"])

    def picture(self, folder: Path, cell: Cell, kind: str) -> Path:
        name = f"{cell.method}-rho{cell.rho:g}-{self.protocol['direction']}-{kind}.png"
        return folder / plain_name(name, "the picture")

    @classmethod
    def read(cls, folder: Path) -> "Results":
        return FORMAT.read(folder / RESULTS, "results", cls, migrations.results)

    def cells(self) -> list[Cell]:
        """Where a grid was tried, each cell takes the variant with the best mean validation."""
        grouped: dict[tuple[float, str], dict[str, list[Outcome]]] = defaultdict(dict)
        for outcome in self.outcomes:
            request, variant = outcome.trial.request, json.dumps(outcome.trial.variant)
            grouped[request.rho, request.name].setdefault(variant, []).append(outcome)
        return [
            Cell(
                min(
                    variants.values(),
                    key=lambda seeds: fmean(o.validation or math.inf for o in seeds),
                )
            )
            for _, variants in sorted(grouped.items())
        ]


def write_summary(results: Results, metrics: Path, plot: Path) -> None:
    """Means over seeds at the default step count, as DVC's metrics and plots read them."""
    summary: dict[str, Any] = {}
    rows = []
    for part in results.directions:
        prefix = "reverse." * (part is results.reverse)
        for cell in part.cells():
            names = dict.fromkeys(name for row in cell.first.scores.values() for name in row)
            means = {name: found[0] for name in names if (found := cell.estimate(name))}
            summary[f"{prefix}{cell.method}.rho={cell.rho:g}"] = means
            summary |= {f"{prefix}{n}.rho={cell.rho:g}": s for n, s in cell.first.rivals.items()}
            rows += [(prefix + cell.method, cell.rho, cell.pairs, *item) for item in means.items()]
        summary |= {prefix + name: scores for name, scores in part.controls.items()}
    write_json(metrics, flatten(summary))
    with atomic(plot) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("method", "rho", "pairs", "metric", "value"), *rows])
