"""Translations that need no training. A model that does not beat them has learnt nothing."""

from collections.abc import Callable

import numpy as np
import torch

from bridgecore.data.domains import SIDES, Direction, cast
from bridgecore.data.samples import Samples
from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.evaluation.measures import as_tensor
from bridgecore.metrics.shape import iou
from bridgecore.model.translator import data_anchor

Control = Callable[[np.ndarray], np.ndarray]
MOST_RETRIEVED = 5000


def controls(store: Store, direction: Direction, known: np.ndarray) -> dict[str, Control]:
    """The input itself, resized where it must be, and the mean of the `known` target rows.
    Between kinds of data, retrieval takes the input's place."""
    task, found = store.about.task, dict[str, Control]()
    given, wanted = task.domains[direction.start], task.domains[direction.end]

    def itself(batch: np.ndarray) -> np.ndarray:
        last = data_anchor(task, direction)(as_tensor(batch)).movedim(1, -1).numpy()
        return cast(last if wanted.tail else last[..., 0], wanted.dtype)

    if task.kind == "mixed":
        if given == wanted:
            found["identity"] = lambda batch: batch
        if len(store.pairs_in(Split.TRAIN)):
            found["nearest training pair"] = lambda batch: _retrieve(store, direction, batch)
    elif given.dtype == wanted.dtype if task.kind == "image" else given.channels == wanted.channels:
        found["identity" if task.source_unit == task.target_unit else "bicubic"] = itself
    # Pictures of one size have a mean picture; others only a mean colour.
    whole = task.kind != "image" or all(store.samples[side].uniform for side in SIDES)
    mean = _mean(store.samples[direction.end], known, whole)

    def average(batch: np.ndarray) -> np.ndarray:
        size = task.output_size(direction, batch.shape[1 : 1 + len(given.size)])
        return np.broadcast_to(mean, (len(batch), *size, *wanted.tail))

    return found | {"mean target": average}


def _mean(targets: Samples, rows: np.ndarray, whole: bool) -> np.ndarray:
    parts = (targets.usual(batch) for batch in targets.batches(rows))
    sums = ((part if whole else part.mean((1, 2))).sum(0, dtype=np.float64) for part in parts)
    mean = sum(sums, np.zeros(())) / len(rows)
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
    asked = np.stack([np.resize(sample, sources.domain.shape) for sample in batch])
    queries = torch.from_numpy(asked.reshape(len(asked), -1)).float()
    gaps = [
        torch.cdist(queries, torch.from_numpy(sources.usual(rows).reshape(len(rows), -1)).float())
        for rows in sources.batches(starts)
    ]
    return store.samples[direction.end].usual(ends[torch.cat(gaps, 1).argmin(1).numpy()])
