"""Whole-set assignment: match all of one side with all of the other at once. For vectors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bridgecore.data.domains import SIDES, Direction
from bridgecore.objectives.cells import Cells, principal_axes
from bridgecore.objectives.context import Step
from bridgecore.objectives.feed import Batch, Feed
from bridgecore.objectives.teachers import Teacher
from bridgecore.objectives.transport import guess_cost, match, prior_cost
from bridgecore.settings import Count

FEATURES = 64
#: A plan is kept as this many draws of a partner cell for each cell.
PARTNERS = 32
MOST_PAIRS = 4096


@dataclass(frozen=True)
class Assignment(Teacher, name="assignment"):
    """Costs come from the known pairs near them, and elsewhere from plain distance."""

    title = "whole-set assignment"
    cells: Count = 2048

    def refresh(self, step: Step) -> None:
        if f"{self.name}.source" not in step.memory:
            atlas, pairs = self._atlas(step), step.feed.data.train.pairs[:MOST_PAIRS]
            ends = (atlas.points("source", pairs[:, 0]), atlas.points("target", pairs[:, 1]))
            self._plan(step, prior_cost(*atlas.cells.values(), ends))

    def invent(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        atlas, start, end = self._atlas(step), direction.start, direction.end
        with torch.autocast("cpu", enabled=False):
            cells = atlas.cells[end].locate(atlas.project(end, batch.sides[end]))
        choice = torch.from_numpy(step.rng.integers(PARTNERS, size=len(cells)))
        partners = step.memory[f"{self.name}.{end}"][cells, choice].long()
        members = atlas.cells[start].members(
            partners, torch.from_numpy(step.rng.random(len(cells)))
        )
        return step.feed.batch({start: atlas.rows[start][members.numpy()]}).sides[start]

    def _atlas(self, step: Step) -> "_Atlas":
        with torch.autocast("cpu", enabled=False):
            return step.cached(
                ("atlas", self.cells), lambda: _Atlas(step.feed, self.cells, step.seed)
            )

    def _plan(self, step: Step, cost: Tensor) -> None:
        plan, closeness = match(*self._atlas(step).cells.values(), cost)  # type: ignore[call-arg,arg-type]
        for side, rows in zip(SIDES, (plan, plan.T), strict=True):
            sums = rows.contiguous().cumsum(1)
            levels = (torch.arange(PARTNERS) + 0.5) / PARTNERS * sums[:, -1:]
            step.memory[f"{self.name}.{side}"] = torch.searchsorted(sums, levels).int()
        if not len(step.feed.data.train.pairs):
            step.notes[self.name] = (
                f"Matched samples differ by {closeness:.0%} of the squared distance of random ones."
            )


@dataclass(frozen=True)
class ModelAssignment(Assignment, name="model-assignment"):
    """Costs come from the model: at t = 1, one evaluation predicts a sample's partner."""

    title = "assignment by the model"

    def refresh(self, step: Step) -> None:
        atlas, guesses = self._atlas(step), []
        for way in Direction:
            cells = atlas.cells[way.start]
            first = cells.members(torch.arange(len(cells.sizes)), torch.zeros(len(cells.sizes)))
            batch = step.feed.batch({way.start: atlas.rows[way.start][first.numpy()]})
            guesses.append(atlas.project(way.end, step.average.bridge(way).mean(batch.given(way))))
        source, target = (cells.centres for cells in atlas.cells.values())
        self._plan(step, guess_cost(source, target, guesses[0], guesses[1]))


class _Atlas:
    """Both sides' training rows, cut into cells. It is small, and stays on the CPU."""

    def __init__(self, feed: Feed, count: int, seed: int) -> None:
        self.feed, rng = feed, np.random.default_rng(seed)
        self.rows = {side: rng.permutation(feed.data.train.marginal(side)) for side in SIDES}
        samples = {s: feed.probe(self.rows[s], s, 2**24, 4096).sides[s].cpu() for s in SIDES}
        if len({each.shape[1] for each in samples.values()}) == 1:
            # Sides of one length share their axes, which keeps the distances between them.
            samples = dict.fromkeys(SIDES, torch.cat(list(samples.values())))
        self.axes = {}
        for side, sample in samples.items():
            if sample.shape[1] > FEATURES:
                axes = principal_axes(sample, FEATURES)
                self.axes[side] = axes / (sample @ axes).square().mean().sqrt().clamp(min=1e-6)
        self.cells = {
            side: Cells(self.points(side, rows), count) for side, rows in self.rows.items()
        }

    def project(self, side: str, latents: Tensor) -> Tensor:
        return latents.cpu() @ self.axes[side] if side in self.axes else latents.cpu()

    def points(self, side: str, rows: np.ndarray) -> Tensor:
        parts = list(self.feed.data.samples[side].batches(rows)) or [rows]
        return torch.cat(
            [self.project(side, self.feed.batch({side: p}).sides[side]) for p in parts]
        )
