"""`prepare` and `train` as functions. Each does what the command of its name does."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Event
from typing import Any

from bridgecore import load, ranks, settings
from bridgecore.data.options import Preparation
from bridgecore.data.prepare import prepare as prepare_store
from bridgecore.data.splits import Split
from bridgecore.data.store import Store, open_store
from bridgecore.data.supervision import Protocol
from bridgecore.files import atomic
from bridgecore.model.model import Model
from bridgecore.recipes import launch
from bridgecore.settings import build, describe
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Progress, Trainer

Where = str | os.PathLike[str]
PREVIEW = "preview.png"
#: A preview is redrawn at most this often, and takes at most this share of the time.
PREVIEW_SECONDS, PREVIEW_SHARE = 60, 0.02


def prepare(
    source: Where, target: Where | None = None, *, pairs: Where, out: Where, **options: Any
) -> Store:
    """`options` are the command's, with `_` for `-`. What it leaves out is logged."""
    values = describe(options) | {"source": source, "target": target, "pairs": pairs}
    store, notes = prepare_store(build(Preparation, values), Path(out))
    for note in notes:
        logging.getLogger("bridgecore").warning(note)
    return store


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
    due, store = time.monotonic() + PREVIEW_SECONDS, open_store(data)

    def draw(trainer: Trainer) -> None:
        nonlocal due
        watch(trainer)
        progress, start = trainer.progress, time.monotonic()
        ready = progress.share == 1 or (start > due and progress.validated_at == progress.step)
        if ready and not ranks.rank():
            from bridgecore.evaluation.previews import preview  # matplotlib, once memory is free

            if picture := preview(Model(trainer.unseeing, {}), store, Split.VALIDATION):
                with atomic(out / PREVIEW) as draft:
                    draft.write_bytes(picture)
            due = start + max(PREVIEW_SECONDS, (time.monotonic() - start) / PREVIEW_SHARE)

    return launch.train(store, out, request, draw, stop)
