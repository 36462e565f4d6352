"""The Python interface. Each function does what the command of its name does."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from threading import Event
from typing import Any

from bridgecore import load, ranks, settings
from bridgecore.data.domains import Direction
from bridgecore.data.options import Preparation
from bridgecore.data.prepare import prepare as prepare_store
from bridgecore.data.splits import Split
from bridgecore.data.store import Store, open_store
from bridgecore.data.supervision import Protocol
from bridgecore.evaluation.benchmark import check_fit
from bridgecore.evaluation.fusion import benchmark_for
from bridgecore.evaluation.pictures import measure_candidates, measure_pixel_band
from bridgecore.evaluation.previews import preview
from bridgecore.evaluation.vectors import measure_band, measure_rivals, uses_unpaired
from bridgecore.files import atomic
from bridgecore.metrics.catalogue import METRICS
from bridgecore.model.model import Model
from bridgecore.recipes import launch
from bridgecore.settings import Steps, build, convert, describe
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Progress, Trainer

Where = str | os.PathLike[str]
PREVIEW = "preview.png"
#: A preview is redrawn at most this often, and takes at most this share of the time.
PREVIEW_SECONDS, PREVIEW_SHARE = 60, 0.02


def prepare(
    source: Where, target: Where | None = None, *, pairs: Where, out: Where, **options: Any
) -> Store:
    """`options` are the command's, with `_` for `-`."""
    values = describe(options) | {"source": source, "target": target, "pairs": pairs}
    return prepare_store(build(Preparation, values), Path(out))[0]


def train(
    data: Where,
    out: Where,
    *,
    method: str = "auto",
    rho: float = 1.0,
    steps: int | None = None,
    time: str | float | None = None,
    seed: int = 0,
    protocol: Protocol = "disjoint",
    set: Mapping[str, Any] | None = None,
) -> Model:
    """Train into the folder `out`, or resume there. `set` holds recipe keys, and may hold parts."""
    values = {"method": method, "rho": rho, "steps": steps, "seed": seed, "protocol": protocol}
    budget = None if time is None else settings.seconds(str(time))
    request = build(Request, values | {"seconds": budget, "overrides": describe(set)})
    train_with_previews(Path(data), Path(out), request)
    return load(out)


def train_with_previews(
    data: Path,
    out: Path,
    request: Request,
    watch: Callable[[Trainer], None] = lambda trainer: None,
    stop: Event | None = None,
) -> Progress:
    """Keeps a picture of held-out samples in `out`, translated as a user's would be."""
    due = time.monotonic() + PREVIEW_SECONDS

    def draw(trainer: Trainer) -> None:
        nonlocal due
        watch(trainer)
        progress, start = trainer.progress, time.monotonic()
        ready = progress.share == 1 or (start > due and progress.validated_at == progress.step)
        if ready and not ranks.rank():
            if picture := preview(Model(trainer.unseeing, {}), open_store(data), Split.VALIDATION):
                with atomic(out / PREVIEW) as draft:
                    draft.write_bytes(picture)
            due = start + max(PREVIEW_SECONDS, (time.monotonic() - start) / PREVIEW_SHARE)

    return launch.train(data, out, request, draw, stop)


def evaluate(
    model: Model | Where,
    data: Where,
    *,
    steps: Iterable[int] = (),
    reverse: bool = False,
    fuse: bool = False,
    metrics: Iterable[str] = (),
    seed: int = 0,
) -> dict[str, Any]:
    """Test scores by step count, beside the controls, with their protocol."""
    counts = convert(list[Steps], list(steps), "steps")
    model, store = model if isinstance(model, Model) else load(model), open_store(Path(data))
    check_fit(model, store)
    direction = Direction.REVERSE if reverse else model.translator.directions[0]
    benchmark = benchmark_for(store, model.fuses or fuse, direction, metrics)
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
        "protocol": benchmark.protocol() | {"metrics": used},
        "model": model.lineage,
    }
