"""Translations that need no training. A model that does not beat them has learnt nothing."""

from collections.abc import Callable

import numpy as np
import torch

from bridgecore.data.domains import SIDES, Direction, cast
from bridgecore.data.missing import as_floats
from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.evaluation.measures import as_tensor
from bridgecore.metrics.shape import iou
from bridgecore.model.translator import data_anchor
from bridgecore.pixels import filled

Control = Callable[[np.ndarray], np.ndarray]
MOST_RETRIEVED = 5000


def controls(store: Store, direction: Direction, known: np.ndarray) -> dict[str, Control]:
    """The input itself, resized where it must be, and the mean of the `known` target rows.
    Between kinds of data, retrieval takes the input's place."""
    task, found = store.about.task, dict[str, Control]()
    given, wanted = task.domains[direction.start], task.domains[direction.end]

    def itself(batch: np.ndarray) -> np.ndarray:
        values = as_tensor(batch)
        if task.kind == "vector":
            values = values.where(~values.isnan(), as_tensor(mean[None]))
        values = filled(values) if task.kind == "image" else values
        last = data_anchor(task, direction)(values).movedim(1, -1).numpy()
        return cast(last if wanted.tail else last[..., 0], wanted.dtype)

    if task.kind == "mixed":
        if (given.dtype, given.shape) == (wanted.dtype, wanted.shape):
            found["identity"] = lambda batch: batch
        if len(store.pairs_in(Split.TRAIN)):
            found["nearest training pair"] = lambda batch: _retrieve(store, direction, batch)
    elif given.dtype == wanted.dtype if task.kind == "image" else given.channels == wanted.channels:
        found["identity" if task.source_unit == task.target_unit else "bicubic"] = itself
    # Pictures of one size have a mean picture; others only a mean colour.
    whole = task.kind != "image" or all(store.samples[side].uniform for side in SIDES)
    mean = _mean(store, direction.end, known, whole)

    def average(batch: np.ndarray) -> np.ndarray:
        size = task.output_size(direction, batch.shape[1 : 1 + len(given.size)])
        return np.broadcast_to(mean, (len(batch), *size, *wanted.tail))

    return found | {"mean target": average}


def _mean(store: Store, side: str, rows: np.ndarray, whole: bool) -> np.ndarray:
    targets, sums, shares = store.samples[side], np.zeros(()), np.zeros(())
    for batch in targets.batches(rows):
        values = as_floats(store.values(side, batch, usual=True)) / len(rows)
        parts = [np.nan_to_num(values), ~np.isnan(values) / len(rows)]
        total, share = ((each if whole else each.mean((1, 2))).sum(0) for each in parts)
        sums, shares = sums + total, shares + share
    # Where no sample has a value, it takes that of all other places.
    mean = np.where(
        shares > 0, sums / shares.clip(1e-300), (sums / max(shares.sum(), 1e-300)).sum()
    )
    if targets.domain.kind != "voxels":
        return cast(np.asarray(mean), targets.domain.dtype)
    # At a half, little of a mean shape is left. Take the level that suits the known shapes best.
    known = as_tensor(targets.take(rows))
    levels = (mean > level for level in np.arange(0.05, 0.55, 0.05))
    return max(levels, key=lambda grid: float(iou(torch.from_numpy(grid)[None], known).mean()))


def _retrieve(store: Store, direction: Direction, batch: np.ndarray) -> np.ndarray:
    """The truth of the training pair whose input is nearest, in squared difference."""
    pairs = np.random.default_rng(0).permutation(store.pairs_in(Split.TRAIN))[:MOST_RETRIEVED]
    starts, ends = (pairs[:, SIDES.index(side)] for side in direction.value)
    sources = store.samples[direction.start]

    def table(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(as_floats(values).reshape(len(values), -1)).float().nan_to_num()

    queries = table(np.stack([np.resize(as_floats(each), sources.domain.shape) for each in batch]))
    known = (store.values(direction.start, rows, usual=True) for rows in sources.batches(starts))
    gaps = [torch.cdist(queries, table(values)) for values in known]
    return store.values(direction.end, ends[torch.cat(gaps, 1).argmin(1).numpy()], usual=True)
