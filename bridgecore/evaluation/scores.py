"""A model's test scores, beside its controls."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from bridgecore.data.holding_out import pair_prints
from bridgecore.data.splits import LEFT_OUT, Split
from bridgecore.data.store import Store
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.benchmark import Benchmark, check_fit
from bridgecore.evaluation.pictures import measure_candidates, measure_pixel_band
from bridgecore.evaluation.vectors import measure_band, measure_rivals, uses_unpaired
from bridgecore.metrics.catalogue import METRICS
from bridgecore.modalities.domains import SIDES, Direction
from bridgecore.model.model import Model


def evaluate_model(
    model: Model,
    store: Store,
    counts: list[int],
    reverse: bool,
    aim: str,
    metrics: Iterable[str],
    seed: int,
) -> dict[str, Any]:
    """What `bridgecore.evaluate` returns. An empty `aim` is the model's own."""
    check_fit(model, store)
    store, repeats = _without_seen(store, model)
    direction = Direction.REVERSE if reverse else model.translator.directions[0]
    benchmark = Benchmark.named(aim or model.aim)(store, direction, metrics)
    scores = benchmark.measure_model(model, counts, seed)
    if model.draw_steps in scores:
        scores[model.draw_steps] |= measure_band(benchmark, model, seed)
        scores[model.draw_steps] |= measure_pixel_band(benchmark, model, seed)
    rivals = measure_rivals(benchmark, model.lineage["request"], uses_unpaired(model))
    rivals |= measure_candidates(benchmark, model)
    rows = (*scores.values(), *rivals.values())
    used = {name: METRICS[name].protocol for row in rows for name in row}
    return {
        "scores": scores,
        "default_steps": model.default_steps,
        "draw_steps": model.draw_steps,
        "controls": rivals | benchmark.measure_controls(),
        "codec_ceiling": benchmark.measure_ceiling(model),
        "conditions": {
            name: {"model": row} | benchmark.controls_by_condition().get(name, {})
            for name, row in benchmark.model_by_condition(model, seed).items()
        },
        "protocol": benchmark.protocol() | {"metrics": used, "seen_pairs": repeats},
        "model": model.lineage,
    }


def _without_seen(store: Store, model: Model) -> tuple[Store, int | None]:
    """Another store's test set may hold pairs that the model trained on. Leaves those out, and
    counts them. The count is None if the model cannot tell."""
    if store.digest == model.lineage["data_digest"]:
        return store, 0
    if model.seen is None:
        return store, None
    pairs = store.pairs_in(Split.TEST)
    seen = pairs[np.isin(pair_prints(store.samples, pairs), model.seen.numpy())]
    splits = {side: store.splits[side].copy() for side in SIDES}
    for at, side in enumerate(SIDES):
        splits[side][seen[:, at]] = LEFT_OUT
    unseen = replace(store, splits=splits, redrawn=None) if len(seen) else store
    if len(pairs) and not len(unseen.pairs_in(Split.TEST)):
        raise BridgecoreError(f"{store.path}: the model trained on all of its test pairs")
    return unseen, len(seen)
