"""A coupling decides which source goes with which target."""

from dataclasses import dataclass
from typing import ClassVar

import torch

from bridgecore.data.domains import SIDES, Direction, Task
from bridgecore.estimates.cells import distances
from bridgecore.objectives.context import Step
from bridgecore.objectives.feed import Batch
from bridgecore.settings import Choice


class Coupling(Choice):
    #: Whether it draws on revealed pairs alone.
    paired: ClassVar[bool] = False

    def check(self, task: Task) -> None:
        """Refuse a task that it cannot serve."""

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        raise NotImplementedError


@dataclass(frozen=True)
class Pairs(Coupling, name="pairs"):
    """The revealed pairs."""

    paired = True

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        pairs = step.feed.data.train.pairs
        return step.feed.pairs(pairs[step.rng.integers(len(pairs), size=count)], step.rng)


@dataclass(frozen=True)
class Independent(Coupling, name="independent"):
    """Any visible source with any visible target."""

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        rows = {side: step.rng.choice(step.feed.data.train.marginal(side), count) for side in SIDES}
        return step.feed.batch(rows, step.rng)


@dataclass(frozen=True)
class Transport(Independent, name="transport"):
    """An independent batch, paired again by exact optimal transport, as in OT-CFM."""

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        from scipy.optimize import linear_sum_assignment  # slow to import

        batch = super().draw(step, direction, count)
        sides, latents = batch.sides, step.encode(batch).sides
        anchors = step.translator.bridge(direction).anchor(latents[direction.start])
        with torch.autocast(step.device.type, enabled=False):
            cost = distances(anchors.flatten(1), latents[direction.end].flatten(1))
        order = linear_sum_assignment(cost.cpu().numpy())[1]
        gaps = {s: each[order] if s == direction.end else each for s, each in batch.gaps.items()}
        return Batch(sides | {direction.end: sides[direction.end][order]}, gaps=gaps)
