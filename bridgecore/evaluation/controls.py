"""Translations that need no training. A model that does not beat them has learnt nothing."""

from collections.abc import Callable

import numpy as np
import torch

from bridgecore.data.domains import Direction, cast
from bridgecore.data.store import Store
from bridgecore.evaluation.measures import as_tensor
from bridgecore.model.translator import create_anchor

Control = Callable[[np.ndarray], np.ndarray]


def controls(store: Store, direction: Direction, known: np.ndarray) -> dict[str, Control]:
    """The input itself, resized where it must be, and the mean of the `known` target rows."""
    task, targets = store.about.task, store.samples[direction.end]
    given, wanted = task.domains[direction.start], task.domains[direction.end]
    anchor = create_anchor(task, direction)

    def stored(values: torch.Tensor) -> np.ndarray:
        last = values.movedim(1, -1).numpy()
        return cast(last if wanted.tail else last[..., 0], wanted.dtype)

    # Pictures of one size have a mean picture; others only a mean colour.
    parts = (as_tensor(targets.take(rows)) for rows in targets.batches(known))
    whole = targets.uniform and store.samples[direction.start].uniform
    sums = ((part if whole else part.mean((2, 3), keepdim=True)).sum(0) for part in parts)
    mean = sum(sums, torch.zeros(())) / len(known)

    def average(batch: np.ndarray) -> np.ndarray:
        size = anchor.size(batch.shape[1 : 1 + len(given.size)])
        return stored(mean.expand(len(batch), -1, *size))

    found: dict[str, Control] = {}
    pictures = task.kind == "image"
    if given.dtype == wanted.dtype if pictures else given.channels == wanted.channels:
        name = "identity" if task.source_unit == task.target_unit else "bicubic"
        found[name] = lambda batch: stored(anchor(as_tensor(batch)))
    return found | {"mean target": average}
