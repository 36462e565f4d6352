"""What a sweep's results say, in sentences. Each follows from the table beside it."""

import math
from itertools import pairwise

from bridgecore.evaluation.rivals import PAIRS_ALONE, RIDGE
from bridgecore.experiments.reports.results import Cell, Results
from bridgecore.metrics.catalogue import METRICS

HEADLINES = ("r2", "accuracy", "psnr", "iou", "mse", "swd", "nna")
AGAINST_THE_TRUTH = ("psnr", "ssim", "iou", "mse")
NO_BETTER = "This model does not beat its control."
WORSE_DRAW = "That does not beat the control; `--steps 1` gives the least error."
MISLEADING = "The draws' spread is"
#: Perfect draws cover 0.87, and a few hundred test rows measure that to about 0.04.
SOUND_COVERAGE = (0.82, 0.95)


def headline(results: Results) -> tuple[str, int | None]:
    """The metric that verdicts use, and its step count; None is each model's default.

    Vectors are judged by what `translate` gives. Other errors against the truth are taken at one
    step, which estimates the mean: a perfect sampler has twice the mean's squared error.
    """
    available = next(iter(results.cells()[0].first.scores.values()))
    metric = next(name for name in (*results.benchmark.headlines, *HEADLINES) if name in available)
    return metric, 1 if metric in AGAINST_THE_TRUTH else None


def against_controls(results: Results) -> list[str]:
    metric, steps = headline(results)
    untrained = {
        name: scores[metric]
        for name, scores in results.controls.items()
        if name not in results.benchmark.ceilings
    }
    lines = []
    for cell in results.cells():
        if not (found := cell.estimate(metric, steps)):
            continue
        rivals = {name: row[metric] for name, row in cell.first.rivals.items()}
        controls = untrained | {name: s for name, s in rivals.items() if name != PAIRS_ALONE}
        best = max(controls, key=lambda name: METRICS[metric].merit(controls[name]))
        word, lead = _compare(metric, found, (controls[best], 0.0)), ""
        if metric == "r2" and (gain_and_half := cell.lead(best)):
            word, lead = _lead(*gain_and_half)
        elif found[1] is None and metric in AGAINST_THE_TRUTH and best in cell.first.leads:
            gain, half = cell.first.leads[best]
            word = "ahead, on one seed, of" if gain > half else "not clearly ahead of"
            lead = f", a lead of {gain:.3g} ± {half:.2g} over the test samples"
        failed = not word.startswith(("ahead", "better"))
        lines.append(
            f"{_name(cell)} is {word} the best control, {best}:"
            f" {_number(metric, found[0])} against {_number(metric, controls[best])}{lead}."
            + f" {NO_BETTER}"
            * failed
        )
        if (usual := cell.estimate(metric)) and usual != found:
            behind = METRICS[metric].merit(usual[0]) <= METRICS[metric].merit(controls[best])
            lines.append(
                f"By default it gives a draw of {cell.first.default_steps} steps, which trades"
                f" error for detail: {_number(metric, usual[0])}."
                + f" {WORSE_DRAW}"
                * (behind and not failed)
            )
    return lines


def worth_of_unpaired(results: Results) -> list[str]:
    """Each model against its own part that saw no unpaired samples."""
    lines, (metric, steps) = [], headline(results)
    # A sweep with `paired` gives the comparison at equal time.
    part = "the pairs alone" if metric == "r2" else "its pairs' network, which had less time"
    for cell in results.cells():
        if (found := cell.estimate(metric, steps)) and (gain_and_half := cell.lead(PAIRS_ALONE)):
            word, lead = _lead(*gain_and_half)
            seen, alone = cell.first.lineage["supervision"], cell.first.rivals[PAIRS_ALONE][metric]
            lines.append(
                f"With {seen['unpaired_sources']:,} unpaired sources and"
                f" {seen['unpaired_targets']:,} targets, {_name(cell)} is {word} {part}:"
                f" {_number(metric, found[0])} against {_number(metric, alone)}{lead}."
            )
    return lines


def spread(results: Results) -> list[str]:
    """Whether each model's band of draws can be trusted."""
    lines = []
    for cell in results.cells():
        if (held := cell.estimate("coverage")) and (width := cell.estimate("band")):
            line = (
                f"For {_name(cell)}, it holds {held[0]:.0%} of the true values, and is"
                f" {width[0]:.2f} deviations wide."
            )
            if ridge := cell.first.rivals.get(RIDGE):
                line += f" Ridge's holds {ridge['coverage']:.0%}, and is {ridge['band']:.2f} wide."
            if not SOUND_COVERAGE[0] <= held[0] <= SOUND_COVERAGE[1]:
                line += f" {MISLEADING} too {'narrow' if held[0] < 0.87 else 'wide'}."
            lines.append(line)
    return lines


def _lead(gain: float, half: float) -> tuple[str, str]:
    word = "ahead of" if gain > half else "behind" if gain < -half else "no better than"
    return word, f", a difference of {gain:+.3f} ± {half:.2g}"


def worth_of_pairs(results: Results) -> list[str]:
    """For each method, what each further batch of pairs bought; then what unpaired data did."""
    metric, steps = headline(results)
    cells = {(cell.method, cell.rho): cell for cell in results.cells()}
    comparisons = [
        (more, fewer)
        for method in dict.fromkeys(method for method, _ in cells)
        for fewer, more in pairwise(cell for cell in cells.values() if cell.method == method)
    ]
    comparisons += [
        (cell, cells["paired", rho])
        for (method, rho), cell in cells.items()
        if method != "paired" and ("paired", rho) in cells
        if metric != "r2" or PAIRS_ALONE not in cell.first.rivals
    ]
    lines = []
    for first, second in comparisons:
        one, other = first.estimate(metric, steps), second.estimate(metric, steps)
        if one and other:
            lines.append(
                f"{_name(first)} is {_compare(metric, one, other)} {_name(second)}:"
                f" {_number(metric, one[0])} against {_number(metric, other[0])}."
            )
    return lines


def _compare(
    metric: str, one: tuple[float, float | None], other: tuple[float, float | None]
) -> str:
    gain = METRICS[metric].merit(one[0]) - METRICS[metric].merit(other[0])
    if one[1] is None or other[1] is None:
        return "ahead, on one seed, of" if gain > 0 else "not ahead, on one seed, of"
    if abs(gain) <= math.hypot(one[1], other[1]):
        return "within seed noise of"
    return "better than" if gain > 0 else "worse than"


def _name(cell: Cell) -> str:
    return f"{cell.method} with {cell.pairs:,} pair{'s' * (cell.pairs != 1)}"


def _number(metric: str, value: float) -> str:
    return format(value, METRICS[metric].digits)
