"""Turns stored rows into batches: the same window and flip on every side, then the codecs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridgecore.data.domains import SIDES, Direction, Task
from bridgecore.data.supervision import Supervision
from bridgecore.networks.base import Given


class Batch(NamedTuple):
    """Encoded samples, by side. A source brings its guide along."""

    sides: dict[str, Tensor]
    mirrored: Tensor | None = None

    def given(self, direction: Direction) -> Given:
        guide = self.sides.get("guide") if direction is Direction.FORWARD else None
        return Given(self.sides[direction.start], guide, self.mirrored)


def plan_windows(task: Task, crop: int) -> dict[str, tuple[int, ...]]:
    """The largest windows within `crop` that fit every picture and show one area on all sides."""
    counts = []
    for axis in range(len(task.source_unit)):
        fits = (min(task.domains[s].size[axis], crop) // task.unit(s)[axis] for s in SIDES)
        counts.append(max(1, min(fits)))
    return {side: tuple(np.multiply(counts, task.unit(side)).tolist()) for side in task.domains}


class Feed:
    def __init__(
        self,
        data: Supervision,
        encoders: Mapping[str, Callable[[np.ndarray], Tensor]],
        windows: dict[str, tuple[int, ...]],
        flip: bool,
    ) -> None:
        self.data, self.encoders, self.windows, self.flip = data, encoders, windows, flip

    def pairs(self, pairs: np.ndarray, rng: np.random.Generator | None = None) -> Batch:
        return self.batch(dict(zip(SIDES, pairs.T, strict=True)), rng)

    def batch(self, rows: dict[str, np.ndarray], rng: np.random.Generator | None = None) -> Batch:
        """Without `rng`, windows are central and nothing is flipped."""
        if "source" in rows and "guide" in self.data.samples:
            rows = rows | {"guide": rows["source"]}
        if self.data.task.kind == "vector":
            take = {side: self.data.samples[side].take(each) for side, each in rows.items()}
            return Batch({side: self.encoders[side](values) for side, values in take.items()})
        count = len(next(iter(rows.values())))
        place = rng.random((count, 2)) if rng else np.full((count, 2), 0.5)
        flips = rng.random(count) < 0.5 if rng and self.flip else np.zeros(count, bool)
        sides = {s: self.encoders[s](self._cut(s, each, place, flips)) for s, each in rows.items()}
        return Batch(sides, torch.from_numpy(flips).to(next(iter(sides.values()))))

    def _cut(self, side: str, rows: np.ndarray, place: np.ndarray, flips: np.ndarray) -> np.ndarray:
        samples, unit = self.data.samples[side], np.array(self.data.task.unit(side))
        height, width = self.windows[side]
        # Corners lie on whole units, so that both ends of a pair get the same area.
        choices = (samples.shapes[rows, :2] - (height, width)) // unit + 1
        corners = (place * choices).astype(int) * unit
        windows = (
            samples[row][top : top + height, left : left + width][:, :: -1 if flip else 1]
            for row, (top, left), flip in zip(rows, corners, flips, strict=True)
        )
        return np.stack(list(windows))
