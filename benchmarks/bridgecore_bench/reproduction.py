"""Runs the SDB paper's synthetic experiments, and writes our figures beside the paper's."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from matplotlib.figure import Figure

from bridgecore.data.store import open_store, write_store
from bridgecore.data.supervision import reveal
from bridgecore.evaluation.previews import png
from bridgecore.experiments.reports.measuring import measure
from bridgecore.experiments.reports.results import Cell, Results
from bridgecore.experiments.sweeps.sweep import train_trials
from bridgecore.experiments.sweeps.trials import Manifest, plan_trials
from bridgecore.files import atomic
from bridgecore.metrics.catalogue import METRICS
from bridgecore.recipes import resolve
from bridgecore.tasks.synthetic.data import Synthetic
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Trainer
from bridgecore_bench import sdb_tables as tables
from bridgecore_bench.drills import step_seconds
from bridgecore_bench.sdb_tables import Row
from bridgecore_bench.tables import markdown

PAGE, FIGURE = "sdb-results.md", "sdb-results.png"
PAPER_METRICS = ("accuracy", "swd", "mmd2", "cycle_mse")
MANY_STEPS = 40


def reproduce(out: Path, seeds: int, steps: int, say: Callable[[str], None]) -> Path:
    """Like a sweep, it resumes. Returns the page that it wrote."""
    results = {classes: _run(out, classes, seeds, steps, say) for classes in tables.CLASSES}
    study = _Study(results)
    with atomic(out / FIGURE) as draft:
        draft.write_bytes(study.figure())
    with atomic(out / PAGE) as draft:
        draft.write_text(study.page(seeds, steps, _step_seconds(tables.TABLE_6)), encoding="utf-8")
    return out / PAGE


def _run(out: Path, classes: int, seeds: int, steps: int, say: Callable[[str], None]) -> Results:
    folder = out / f"classes-{classes}"
    data = folder / "data.h5"
    write_store(data, Synthetic(classes).generate())
    store = open_store(data)
    requests = [
        (
            Request("sdb", row.rho, "hidden", seed, steps, None, tables.VARIANTS[row.variant]),
            {"variant": row.variant},
        )
        for row in tables.ROWS
        for seed in range(seeds)
        if row.classes == classes
    ]
    trials, _ = plan_trials(requests, store)
    name = f"sdb-{classes}-classes"
    with train_trials(trials, store, folder, name, say) as session:
        errors = session.errors
        finished = [trial for trial in trials if trial.name not in errors]
    Manifest(name, data.name, store.digest, finished, [], list(errors.values())).write(folder)
    return measure(folder, folder / "evaluation")


def _step_seconds(rows: list[Row]) -> list[float]:
    trainers = []
    for row in rows:
        data = reveal(Synthetic(row.classes).generate(), row.rho, "hidden")
        recipe = resolve(Request("sdb", overrides=tables.VARIANTS[row.variant]), data)
        trainers.append(Trainer(recipe, data, 0, torch.device("cpu")))
    return step_seconds(trainers)


class _Study:
    def __init__(self, results: dict[int, Results]) -> None:
        self.results = results
        self.cells: dict[tuple[str, float, int], Cell] = defaultdict(lambda: Cell([]))
        for classes, each in results.items():
            for outcome in each.outcomes:
                key = (outcome.trial.variant["variant"], outcome.trial.request.rho, classes)
                self.cells[key].outcomes.append(outcome)

    def cell(self, row: Row) -> Cell:
        return self.cells[row.variant, row.rho, row.classes]

    def shown(self, row: Row, metric: str = "accuracy", steps: int | None = None) -> str:
        if not (found := self.cell(row).estimate(metric, steps)):
            return "failed"
        digits = ".3f" if metric == "accuracy" else ".3g"
        return f"{found[0]:{digits}} {METRICS[metric].spread(*found, digits)}".strip()

    def page(self, seeds: int, steps: int, times: list[float]) -> str:
        outcomes = [outcome for each in self.results.values() for outcome in each.outcomes]
        first, controls = outcomes[0], self.results[6].controls
        titles = [METRICS[metric].title for metric in PAPER_METRICS]
        many = f"At {MANY_STEPS} steps"
        table_1 = [
            [f"{row.rho:g}", row.variant]
            + [f"{self.shown(row, m)} ({p})" for m, p in zip(PAPER_METRICS, row.paper, strict=True)]
            + [self.shown(row, steps=MANY_STEPS)]
            for row in tables.TABLE_1
        ] + [
            ["", name, *(f"{controls[name][m]:.3g}" for m in PAPER_METRICS[:3]), "", ""]
            for name in ("identity", "real targets")
        ]
        sweep = [
            [f"{row.classes:,}", f"{row.rho:g}", *self._accuracies(row), self._identity(row)]
            for row in tables.CLASS_SWEEP
        ]
        table_6 = [
            [*self._accuracies(row), f"{ours / times[0]:.2f}× ({paper:.2f}×)"]
            for row, ours, paper in zip(tables.TABLE_6, times, tables.TABLE_6_RUNTIMES, strict=True)
        ]
        accuracy = ["Objective", titles[0], many]
        return "\n\n".join(
            [
                "# SDB's synthetic experiments",
                f"Written by `bridgecore reproduce --seeds {seeds} --steps {steps}`. The data is"
                " simulated, on our constants, under the paper's hidden protocol. Figures are means"
                " over seeds with 95% intervals, on 5,000 test rows, at"
                f" {first.default_steps} sampling steps unless marked. The paper's figures, on its"
                " own unpublished constants, are in brackets. A run took"
                f" {median(o.lineage['seconds'] for o in outcomes):.0f} s at the median"
                f" ({first.lineage['hardware']}).",
                "## Table 1: the terms, on 6 classes",
                markdown(["ρ", "Objective", *titles, f"Accuracy at {MANY_STEPS} steps"], table_1),
                "## Figures 3 and 6: pairs and classes",
                f"![Each metric against ρ, for each number of classes]({FIGURE})",
                markdown(["Classes", "ρ", *accuracy, "Identity"], sweep),
                "## Table 5: capacity, at ρ = 0.5",
                "The full objective has capacity 2.",
                markdown(accuracy, [self._accuracies(row) for row in tables.TABLE_5]),
                "## Table 6: candidates, at ρ = 0.5",
                "The full objective has 8 candidates. Times are medians of 40 interleaved steps.",
                markdown([*accuracy, "Time per step"], table_6) + "\n",
            ]
        )

    def figure(self) -> bytes:
        metrics = ("accuracy", "cycle_mse", "swd", "mmd2")
        figure = Figure((11, 2.1 * len(tables.CLASSES)), layout="constrained")
        grid = figure.subplots(len(tables.CLASSES), len(metrics), sharex=True)
        for line, classes in zip(grid, tables.CLASSES, strict=True):
            line[0].set_ylabel(f"{classes:,} classes")
            for axes, metric in zip(line, metrics, strict=True):
                for variant in ("full objective", "paired only"):
                    cells = {rho: self.cell(Row(variant, rho, classes)) for rho in tables.SHARES}
                    points = [
                        (r, e[0], e[1] or 0) for r, c in cells.items() if (e := c.estimate(metric))
                    ]
                    axes.errorbar(*zip(*points, strict=True), fmt="o-", capsize=3, label=variant)
                for name, style in (("identity", "--"), ("real targets", ":")):
                    if (level := self.results[classes].controls[name].get(metric)) is not None:
                        axes.axhline(level, color="grey", linestyle=style, label=name)
        for top, bottom, metric in zip(grid[0], grid[-1], metrics, strict=True):
            top.set_title(METRICS[metric].title)
            bottom.set_xlabel("ρ")
        entries = grid[0, 0].get_legend_handles_labels()
        figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
        return png(figure)

    def _accuracies(self, row: Row) -> list[str]:
        paper = f" ({row.paper[0]})" if row.paper else ""
        return [row.variant, self.shown(row) + paper, self.shown(row, steps=MANY_STEPS)]

    def _identity(self, row: Row) -> str:
        return f"{self.results[row.classes].controls['identity']['accuracy']:.3f}"
