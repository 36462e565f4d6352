"""Translations that need no training. A model that does not beat them has learnt nothing."""

from collections.abc import Callable

import numpy as np
import torch

from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.evaluation.measures import as_tensor
from bridgecore.missing import as_floats
from bridgecore.modalities.domains import SIDES, Direction, cast
from bridgecore.model.translator import data_anchor

Control = Callable[[np.ndarray], np.ndarray]
MOST_RETRIEVED = 5000


def controls(store: Store, direction: Direction, known: np.ndarray) -> dict[str, Control]:
    """The input itself, resized where it must be, and the mean of the `known` target rows.
    Samples that are read whole also get retrieval."""
    task, found = store.about.task, dict[str, Control]()
    given, wanted = task.domains[direction.start], task.domains[direction.end]

    def itself(batch: np.ndarray) -> np.ndarray:
        values = as_tensor(batch, kind=given.kind)
        if task.modality.tabular:
            values = values.where(~values.isnan(), as_tensor(mean[None]))
        elif (gaps := values.isnan()).any():
            values = task.modality.filled(values, gaps)
        last = data_anchor(task, direction)(values).movedim(1, -1).numpy()
        return cast(last if wanted.tail else last[..., 0], wanted.dtype)

    if task.modality.has_identity(given, wanted):
        name = "identity" if task.source_unit == task.target_unit else "bicubic"
        found[name] = np.asanyarray if task.mixed else itself
    if not (task.modality.tabular or task.modality.windowed) and len(store.pairs_in(Split.TRAIN)):
        found["nearest training pair"] = lambda batch: _retrieve(store, direction, batch)
    # Pictures of one size have a mean picture; others only a mean colour.
    whole = not task.modality.windowed or all(store.samples[side].uniform for side in SIDES)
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
    best = targets.domain.modality.average(np.asarray(mean), lambda: targets.take(rows))
    return cast(best, targets.domain.dtype)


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
