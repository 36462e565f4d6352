"""Whether a model beats the controls on its validation data, as a champion must."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from bridgecore.data.splits import LEFT_OUT, Split
from bridgecore.data.store import Store
from bridgecore.data.supervision import Supervision
from bridgecore.errors import BridgecoreError
from bridgecore.estimates.estimate import HeldOut
from bridgecore.evaluation.benchmark import Benchmark, Scores
from bridgecore.evaluation.vectors import measure_rivals
from bridgecore.metrics.catalogue import METRICS
from bridgecore.modalities.domains import SIDES
from bridgecore.model.model import Model
from bridgecore.model.translator import TARGET
from bridgecore.networks.base import Given

#: A lead below this is a tie. For a distance it is a share.
MARGINS = {"psnr": 0.1, "r2": 0.01, "iou": 0.005, "swd": 0.02, "mse": 0.02}
#: A gap counts from this many standard errors over the samples, if there are so many of those.
AHEAD, BEHIND, FEWEST = 1.0, 2.0, 5
MOST_PICTURES = 200


def qualifies(
    model: Model, held_out: dict[str, HeldOut], store: Store, data: Supervision
) -> tuple[bool, str]:
    """It must be ahead of every control that needs no training, and not behind a simple regressor.
    `model` has not trained on the validation pairs, or else `held_out` has its guesses for them."""
    way = model.translator.directions[0]
    try:
        benchmark = Benchmark.named(model.aim)(_validating(store, data), way)
    except BridgecoreError:
        return False, "there is no validation data to show that it beats the controls"
    if not benchmark.task.modality.tabular:
        benchmark = benchmark.narrowed(MOST_PICTURES)
    if way.end in held_out and len(benchmark.truths):
        own = benchmark.measure(_held_out_means(model, held_out[way.end], benchmark))
    else:
        steps = (
            model.mean_steps
            if len(benchmark.truths) and model.aim == TARGET
            else model.default_steps
        )
        (own,) = benchmark.measure_model(model, [steps]).values()
    controls = benchmark.measure_controls()
    controls = {name: row for name, row in controls.items() if name not in benchmark.ceilings}
    wanted = (*benchmark.headlines, benchmark.modality.error, "mse", "swd", "nna")
    if not (key := next((name for name in wanted if name in own), None)):
        return False, "there is too little validation data to show that it beats the controls"
    metric = METRICS[key]

    def against(name: str, row: Scores) -> str:
        figures = (format(each[key], metric.digits) for each in (own, row))
        return f"{name} on validation data ({metric.title} {' against '.join(figures)})"

    ranked = sorted(controls.items(), key=lambda item: -metric.merit(item[1][key]))
    for name, row in ranked:
        if _lead(own, row, key, AHEAD) <= 0:
            return False, f"it does not beat {against(name, row)}"
    for name, row in measure_rivals(benchmark, {"rho": 1, "protocol": "disjoint"}, False).items():
        if len(benchmark.rows) >= FEWEST and _lead(row, own, key, BEHIND) > 0:
            return False, f"it is behind {against(name, row)}"
    return True, f"it beats {against(*ranked[0])}"


def _lead(one: Scores, other: Scores, key: str, errors: float) -> float:
    """Beyond the margin, and beyond luck."""
    lead = METRICS[key].merit(one[key]) - METRICS[key].merit(other[key])
    margin = MARGINS.get(key, 0) * (1 if METRICS[key].higher_is_better else other[key])
    gains = getattr(one, "errors", np.empty(0)) - getattr(other, "errors", np.empty(0))
    gains = gains[np.isfinite(gains)]
    luck = errors * float(gains.std(ddof=1)) / len(gains) ** 0.5 if len(gains) >= FEWEST else 0
    return lead - max(margin, luck)


def _validating(store: Store, data: Supervision) -> Store:
    """What the run saw of the store, with its validation rows as the test set."""
    splits = {side: np.full_like(store.splits[side], LEFT_OUT) for side in SIDES}
    for rows, split in ((data.train, Split.TRAIN), (data.validation, Split.TEST)):
        for side in SIDES:
            splits[side][rows.marginal(side)] = split
    return replace(store, splits=splits, pairs=data.revealed.pairs, labels={}, redrawn=None)


@torch.no_grad()
def _held_out_means(model: Model, held_out: HeldOut, benchmark: Benchmark) -> Iterator[np.ndarray]:
    translator, way, store = model.translator, benchmark.direction, benchmark.store
    for rows in benchmark.sources.batches(benchmark.rows):
        sides = model.task.inputs(way)
        given = Given(*(translator.codec(s).read(store.values(s, rows)) for s in sides))
        guess = held_out.guess(
            translator.estimates[way.end], torch.from_numpy(rows), given.stacked()
        )
        mean = translator.mean(way, given._replace(guess=guess))
        yield translator.codec(way.end).scaling.write(mean)
