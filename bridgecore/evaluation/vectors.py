"""What only vectors are measured by: simple regressors, the band of draws, and single columns."""

from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from bridgecore.data.supervision import reveal
from bridgecore.evaluation.benchmark import Benchmark, Scores, translate_rows
from bridgecore.evaluation.measures import as_tensor
from bridgecore.evaluation.previews import png
from bridgecore.evaluation.rivals import predict_rivals
from bridgecore.metrics.regression import BAND, band_scores, r2_by_column, varied
from bridgecore.model.model import Model

DRAWS = 64
#: The band is measured on as many test rows as these evaluations and values allow, within limits.
BAND_EVALUATIONS, BAND_VALUES, BAND_ROWS = 2**19, 2**25, (32, 1000)
#: How many of the best columns are shown, and of the worst; and how many points of each.
COLUMNS, POINTS = 3, 1000


def truths_of(benchmark: Benchmark) -> Tensor | None:
    """The test targets, if they are vectors that have sources and vary."""
    if not benchmark.modality.tabular or not len(benchmark.truths):
        return None
    truths = as_tensor(benchmark.scored(benchmark.rows, benchmark.truths))
    return truths if varied(truths).any() else None


def measure_band(benchmark: Benchmark, model: Model, seed: int = 0) -> Scores:
    """The 5–95% band of a model's draws. Empty if it draws nothing."""
    truths, steps = truths_of(benchmark), model.step_counts([model.draw_steps])[0]
    if truths is None or steps == 1 or not benchmark.task.modality.tabular:
        return {}
    count = min(BAND_EVALUATIONS // steps, BAND_VALUES // truths.shape[1]) // DRAWS
    few = benchmark.narrowed(int(np.clip(count, *BAND_ROWS)))
    draws = model.run(_inputs(few), few.direction, None, seed, DRAWS)
    low, high = map(as_tensor, np.quantile(draws.astype(float), BAND, 1))
    return band_scores(low, high, as_tensor(few.scored(few.rows, few.truths)), truths)


def measure_rivals(benchmark: Benchmark, request: dict[str, Any], alone: bool) -> dict[str, Scores]:
    """On the pairs that this request reveals of the benchmark's store. With `alone`, and if there
    are unpaired rows, also the estimate without them."""
    if not benchmark.task.modality.tabular or (truths := truths_of(benchmark)) is None:
        return {}
    data = reveal(benchmark.store, request["rho"], request["protocol"])
    alone &= any(map(len, data.revealed.unpaired.values()))
    found = {}
    for name, made in predict_rivals(data, benchmark.direction, _inputs(benchmark), alone).items():
        found[name] = benchmark.measure([made.outputs])
        if made.band is not None:
            low, high = (as_tensor(made.outputs + offset) for offset in made.band)
            found[name] |= band_scores(low, high, truths, truths)
    return found


def uses_unpaired(model: Model) -> bool:
    return any(estimate.unpaired for estimate in model.translator.estimates.values())


def columns(benchmark: Benchmark, model: Model) -> bytes | None:
    """A PNG: every column's R², then predicted against true values in the best and the worst."""
    if (truths := truths_of(benchmark)) is None:
        return None
    store, way = benchmark.store, benchmark.direction
    batches = benchmark.sources.batches(benchmark.rows)
    made = (translate_rows(model, store, way, rows, model.default_steps) for rows in batches)
    outputs = torch.cat(list(map(as_tensor, made)))
    scores = r2_by_column(outputs, truths)
    order = [at for at in scores.argsort(descending=True).tolist() if not scores[at].isnan()]
    shown = list(dict.fromkeys(order[:COLUMNS] + order[-COLUMNS:]))
    schema = store.about.task.domains[way.end].schema
    names = (
        [name[:28] for name in schema.channels]
        if schema
        else [f"column {at}" for at in range(len(scores))]
    )
    figure = Figure((11, 4.6), layout="constrained")
    grid = figure.add_gridspec(2, len(shown), height_ratios=(1, 1.25))
    axes = figure.add_subplot(grid[0, :])
    axes.plot(range(1, len(order) + 1), scores[order].clamp(min=-1), ".")
    axes.axhline(0, color="grey", linestyle="--", linewidth=1)
    axes.set(xlabel="columns, from best to worst", ylabel="R², cut at −1", ylim=(None, 1.05))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    rows = np.linspace(0, len(truths) - 1, min(POINTS, len(truths))).astype(int)
    panes = [figure.add_subplot(grid[1, at]) for at in range(len(shown))]
    for axes, at in zip(panes, shown, strict=True):
        true, predicted = truths[rows, at].numpy(), outputs[rows, at].numpy()
        ends = [end(np.r_[true, predicted]) for end in (np.nanmin, np.nanmax)]
        axes.plot(ends, ends, color="grey", linewidth=1)
        axes.scatter(true, predicted, s=5, alpha=0.5, linewidths=0)
        axes.set_title(f"{names[at]}\nR² {scores[at]:.2f}", fontsize=9, parse_math=False)
        axes.set(xlabel="true", box_aspect=1)
        axes.tick_params(labelsize=7)
    panes[0].set_ylabel("predicted")
    return png(figure)


def _inputs(benchmark: Benchmark) -> list[np.ndarray]:
    sides = benchmark.task.inputs(benchmark.direction)
    return [benchmark.store.values(side, benchmark.rows) for side in sides]
