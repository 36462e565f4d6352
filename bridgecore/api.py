"""`prepare`, `train` and `evaluate` as functions. Each does what the command of its name does."""

import logging
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import Any

from bridgecore import load, ranks
from bridgecore.data.in_memory import as_files
from bridgecore.data.options import Preparation
from bridgecore.data.prepare import prepare as prepare_store
from bridgecore.data.splits import Split
from bridgecore.data.store import Store, open_store
from bridgecore.data.supervision import Protocol
from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic, scratch
from bridgecore.model.model import Model
from bridgecore.recipes import launch
from bridgecore.settings import Steps, build, convert, describe
from bridgecore.training.loop import Callback, Moment
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Progress, Trainer

Where = str | os.PathLike[str]
#: A path, an array of rows or a data frame.
Data = Any
PREVIEW = "preview.png"
#: A preview is redrawn at most this often, and takes at most this share of the time.
PREVIEW_SECONDS, PREVIEW_SHARE = 60, 0.02


def prepare(
    source: Data, target: Data | None = None, *, pairs: Where, out: Where, **options: Any
) -> Store:
    """Read a user's files into one store. What it leaves out is logged.

    Args:
        source, target: each a folder, a table or a `.npy` of rows; or an array or a data frame.
            Without `target`, the source holds both sides.
        pairs: how samples match: `name`, `rows`, `time`, `side-by-side`, `none`, or a CSV file.
        out: the `.h5` file to write.
        options: the command's other options, with `_` for `-`.

    Returns:
        The store, as it opens from `out`.
    """
    given = options | {"source": source, "target": target, "pairs": pairs}
    with as_files(given, Path(out)) as (values, reworded):
        store, notes = prepare_store(build(Preparation, describe(values)), Path(out))
    for note in notes:
        logging.getLogger("bridgecore").warning(reworded(note))
    return store


def train(
    data: Where | tuple[Data, Data],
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
    """Train on the store `data` into the folder `out`, or resume there.

    Args:
        data: a store; or a source and a target, which are prepared beside `out`, as `OUT.h5`.
            Arrays match by row, and data frames by id.
        method: `auto`, or another of docs/methods.md.
        rho: the share of the pairs that training may see as pairs.
        steps, time: the budget, as one of the two. `time` is seconds, or text such as `10m`.
        seed: of the weights and the batches.
        protocol: whether a hidden pair shows one of its sides (`disjoint`), or both (`hidden`).
        set: recipe keys to override, such as `{"network.width": 96}`. A value may be a part.

    Returns:
        The best model by validation.
    """
    request = Request.of(
        time, set, method=method, rho=rho, steps=steps, seed=seed, protocol=protocol
    )
    if isinstance(data, tuple):
        pairs = "name" if all(hasattr(each, "columns") for each in data) else "rows"
        sides, data = data, Path(f"{Path(out).absolute()}.h5")
        with scratch(data) as folder:  # an earlier run's store must outlast a refusal
            fresh = prepare(*sides, pairs=pairs, out=folder / "data.h5").digest
            if not data.exists():
                (folder / "data.h5").replace(data)
            elif open_store(data).digest != fresh:
                raise BridgecoreError(f"{data}: holds other data; train into another folder")
    train_with_previews(Path(data), Path(out), request)
    return load(out)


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
    """Score a model on the test split of the store `data`.

    Args:
        model: a `Model`, or anything that `load` opens.
        steps: the step counts to score. By default, those of its mean and of a draw.
        reverse: score the translation from target to source.
        fuse: fuse its outputs with the guide, and score the fusion.
        metrics: names beyond the usual ones. These may fetch weights.
        seed: of the draws.

    Returns:
        `scores` by step count and `controls` by name, each a dict by metric; the `protocol`; and
        under `model`, how it was trained.
    """
    from bridgecore.evaluation.scores import evaluate_model  # matplotlib, which training spares

    counts = convert(list[Steps], list(steps), "steps")
    model, store = model if isinstance(model, Model) else load(model), open_store(Path(data))
    return evaluate_model(model, store, counts, reverse, "fusion" * fuse, metrics, seed)


def train_with_previews(
    data: Path,
    out: Path,
    request: Request,
    callbacks: Sequence[Callback] = (),
    stop: Event | None = None,
) -> Progress:
    store = open_store(data)
    return launch.train(store, out, request, [*callbacks, Previews(store, out / PREVIEW)], stop)


class Previews(Callback):
    """Keeps a picture of held-out samples, translated as a user's would be."""

    def __init__(self, store: Store, path: Path) -> None:
        self.store, self.path, self.due = store, path, time.monotonic() + PREVIEW_SECONDS

    def on_step(self, trainer: Trainer, moment: Moment) -> None:
        validated = trainer.progress.validated_at == trainer.progress.step
        if validated and not moment.last and time.monotonic() > self.due:
            self._draw(trainer)

    def on_end(self, trainer: Trainer) -> None:
        if trainer.progress.share == 1:
            self._draw(trainer)

    def _draw(self, trainer: Trainer) -> None:
        if ranks.rank():
            return
        from bridgecore.evaluation.previews import preview  # matplotlib, once memory is free

        start = time.monotonic()
        if picture := preview(Model(trainer.unbiased, {}), self.store, Split.VALIDATION):
            with atomic(self.path) as draft:
                draft.write_bytes(picture)
        self.due = start + max(PREVIEW_SECONDS, (time.monotonic() - start) / PREVIEW_SHARE)
