"""The report's charts, as PNG."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from bridgecore.evaluation.previews import png
from bridgecore.evaluation.rivals import RIVALS
from bridgecore.experiments.reports.results import Cell
from bridgecore.metrics.catalogue import METRICS

LEVEL_STYLES = ("--", ":", "-.", (0, (8, 2)), "-")
LOGARITHMIC = ("swd", "mse")


def against_pairs(
    cells: list[Cell],
    controls: dict[str, dict[str, float]],
    metrics: list[str],
    steps: dict[str, int],
) -> bytes:
    """Each metric against the revealed pairs: a line per method and rival, a level per control.

    Metrics that `steps` does not name are at each model's default step count.
    """
    shares = sorted({(cell.rho, cell.pairs) for cell in cells})
    methods = list(dict.fromkeys(cell.method for cell in cells))
    figure = Figure((3.5 * len(metrics), 3.3), layout="constrained")
    legend = {}
    for axes, metric in zip(
        figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
    ):
        for number, method in enumerate(methods):
            # Methods stand a little apart, so that equal results do not hide each other.
            shift = 0.05 * (number - (len(methods) - 1) / 2)
            points = [
                (shares.index((cell.rho, cell.pairs)) + shift, found[0], found[1] or 0)
                for cell in cells
                if cell.method == method and (found := cell.estimate(metric, steps.get(metric)))
            ]
            if points:
                x, y, half = zip(*points, strict=True)
                ends = np.array(list(map(METRICS[metric].interval, y, half))).T
                legend[method] = axes.errorbar(
                    x, y, abs(ends - y), fmt="o-", color=f"C{number}", capsize=3
                )
        for number, name in enumerate(RIVALS, len(methods)):
            levels = {
                shares.index((cell.rho, cell.pairs)): cell.first.rivals[name][metric]
                for cell in cells
                if metric in cell.first.rivals.get(name, {})
            }
            if levels:
                (legend[name],) = axes.plot([*levels], [*levels.values()], "x:", color=f"C{number}")
        for (name, scores), style in zip(controls.items(), cycle(LEVEL_STYLES)):
            if metric in scores and (name != "mean target" or len(controls) < 3):
                legend[name] = axes.axhline(scores[metric], color="grey", linestyle=style)
        axes.set_xticks(range(len(shares)), [f"{rho:g}\n({pairs:,})" for rho, pairs in shares])
        axes.set(xlabel="ρ (pairs)", xlim=(-0.4, len(shares) - 0.6))
        title, arrow = METRICS[metric].title, METRICS[metric].arrow
        axes.set_title(
            f"{title} {arrow}" + (f", {steps[metric]} step" if steps.get(metric) else "")
        )
        if metric in LOGARITHMIC and axes.dataLim.y0 > 0:
            axes.set_yscale("log")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
    return png(figure)


def against_steps(curve: dict[int, dict[str, float]], default: int) -> bytes | None:
    """Each metric against the time that a sample takes. Labels are step counts."""
    if len(curve) < 2 or not (metrics := [name for name in curve[default] if name in METRICS]):
        return None
    figure = Figure((4 * len(metrics), 2.4), layout="constrained")
    times = [1000 * row["seconds"] for row in curve.values()]
    for axes, name in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        values = [row[name] for row in curve.values()]
        axes.plot(times, values, "o-")
        for steps, *point in zip(curve, times, values, strict=True):
            text = f"{steps}" + " (default)" * (steps == default)
            axes.annotate(text, (point[0], point[1]), (3, 5), textcoords="offset points")
        axes.set(xlabel="ms a sample", title=f"{METRICS[name].title} {METRICS[name].arrow}")
        axes.margins(0.18)
    return png(figure)


def learning_curves(cells: list[Cell]) -> bytes | None:
    """The validation score over time, for each cell's first seed."""
    figure = Figure((7, 3), layout="constrained")
    axes = figure.subplots()
    for cell in cells:
        if cell.first.curve:
            axes.plot(
                *zip(*cell.first.curve, strict=True), ".-", label=f"{cell.method}, ρ = {cell.rho:g}"
            )
    if not axes.lines:
        return None
    axes.set(xlabel="seconds", ylabel="validation score ↓")
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return png(figure)
