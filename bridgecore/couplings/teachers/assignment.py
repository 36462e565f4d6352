"""Whole-set assignment: match all of one side with all of the other at once. For vectors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.couplings.teachers.base import Teacher
from bridgecore.estimates.cells import Cells, principal_axes
from bridgecore.estimates.transport import guess_cost, match, plain_cost, ties
from bridgecore.modalities.domains import SIDES, Direction
from bridgecore.settings import Count
from bridgecore.step import Step

if TYPE_CHECKING:
    from bridgecore.training.loader import Loader

FEATURES = 64
#: A plan is kept as this many draws of a partner cell for each cell.
PARTNERS = 32
MOST_PAIRS = 4096
JITTER = 0.3


@dataclass(frozen=True)
class Assignment(Teacher, name="assignment"):
    """Known pairs tie their surroundings together. Plain distance decides the rest."""

    title = "whole-set assignment"
    takes = ("vector",)
    cells: Count = 2048

    def refresh(self, step: Step) -> None:
        if f"{self.name}.source" not in step.memory:
            cells = self._atlas(step).cells
            self._plan(step, plain_cost(cells["source"], cells["target"]))

    def invent(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        start, end = direction.start, direction.end
        with torch.autocast("cpu", enabled=False):
            atlas = self._atlas(step)
            cells = atlas.cells[end].locate(atlas.project(end, batch.sides[end]))
        choice = torch.from_numpy(step.rng.integers(PARTNERS, size=len(cells)))
        partners = step.memory[f"{self.name}.{end}"][cells, choice].long()
        draws = torch.from_numpy(step.rng.random(len(cells)))
        inputs = atlas.members(start, partners, draws).sides[start]
        # A plan says nothing within a neighbourhood. Without noise on that scale, the network
        # memorises the few rows in each, and shrinks its outputs for new ones.
        return inputs + JITTER * atlas.cells[start].radius ** 0.5 * step.noise(inputs)

    def _atlas(self, step: Step) -> "_Atlas":
        return step.cached(("atlas", self.cells), lambda: _Atlas(step.loader, self.cells))

    def _plan(self, step: Step, cost: Tensor) -> None:
        atlas = self._atlas(step)
        plan, closeness = match(atlas.cells["source"], atlas.cells["target"], cost, atlas.tied)
        for side, rows in zip(SIDES, (plan, plan.T), strict=True):
            sums = rows.contiguous().cumsum(1)
            levels = (torch.arange(PARTNERS) + 0.5) / PARTNERS * sums[:, -1:]
            step.memory[f"{self.name}.{side}"] = torch.searchsorted(sums, levels).int()
        if not len(step.loader.data.train.pairs):
            step.notes[self.name] = (
                f"The squared distance of matches is {closeness:.0%} of that of random pairs."
            )


@dataclass(frozen=True)
class ModelAssignment(Assignment, name="model-assignment"):
    """The model decides the rest: at t = 1, one evaluation predicts a sample's partner."""

    title = "assignment by the model"

    def refresh(self, step: Step) -> None:
        atlas, guesses = self._atlas(step), []
        for way in Direction:
            count = len(atlas.cells[way.start].sizes)
            given = atlas.members(way.start, torch.arange(count), torch.zeros(count)).given(way)
            guesses.append(atlas.project(way.end, step.average.bridge(way).mean(given)))
        source, target = (cells.centres for cells in atlas.cells.values())
        self._plan(step, guess_cost(source, target, guesses[0], guesses[1]))


class _Atlas:
    """Both sides' training rows, cut into cells. It is small, and stays on the CPU."""

    def __init__(self, loader: "Loader", count: int) -> None:
        self.loader, self.rows = loader, loader.data.train
        samples = {
            s: loader.probe(self.rows.marginal(s), s, 2**24, 4096).sides[s].cpu() for s in SIDES
        }
        if len({each.shape[1] for each in samples.values()}) == 1:
            # Sides of one length share their axes, which keeps the distances between them.
            samples = dict.fromkeys(SIDES, torch.cat(list(samples.values())))
        self.axes = {}
        for side, sample in samples.items():
            if sample.shape[1] > FEATURES:
                axes = principal_axes(sample, FEATURES)
                self.axes[side] = axes / (sample @ axes).square().mean().sqrt().clamp(min=1e-6)
        self.cells = {s: Cells(self._points(s, self.rows.marginal(s)), count) for s in SIDES}
        source, target = (self._points(s, self.rows.paired(s)[:MOST_PAIRS]) for s in SIDES)
        self.tied = ties(self.cells["source"], self.cells["target"], (source, target))

    def project(self, side: str, latents: Tensor) -> Tensor:
        return latents.cpu() @ self.axes[side] if side in self.axes else latents.cpu()

    def members(self, side: str, cells: Tensor, draws: Tensor) -> Batch:
        chosen = self.cells[side].members(cells, draws).numpy()
        return self.loader.batch({side: self.rows.marginal(side)[chosen]})

    def _points(self, side: str, rows: np.ndarray) -> Tensor:
        parts = list(self.loader.data.samples[side].batches(rows)) or [rows]
        return torch.cat(
            [self.project(side, self.loader.batch({side: p}).sides[side]) for p in parts]
        )
