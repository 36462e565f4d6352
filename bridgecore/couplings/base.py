"""A coupling decides which source goes with which target."""

from dataclasses import dataclass
from typing import ClassVar

import torch

from bridgecore.batch import Batch
from bridgecore.estimates.cells import distances
from bridgecore.modalities.domains import SIDES, Direction, Task
from bridgecore.settings import Choice
from bridgecore.step import Step


class Coupling(Choice, module="couplings"):
    """A source of batches. A subclass is a frozen dataclass of its settings, and gives `draw`."""

    #: Whether it draws on revealed pairs alone.
    paired: ClassVar[bool] = False

    def check(self, task: Task) -> None:
        """Refuse a task that it cannot serve."""

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        """A batch of `count` samples with both sides, to train this direction on.

        The rows that training may see are `step.loader.data.train`, and `step.loader` reads them.
        Take randomness from `step.rng`.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Pairs(Coupling, name="pairs"):
    """The revealed pairs."""

    paired = True

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        pairs = step.loader.data.train.pairs
        return step.loader.pairs(pairs[step.rng.integers(len(pairs), size=count)], step.rng)


@dataclass(frozen=True)
class Independent(Coupling, name="independent"):
    """Any visible source with any visible target."""

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        rows = {
            side: step.rng.choice(step.loader.data.train.marginal(side), count) for side in SIDES
        }
        return step.loader.batch(rows, step.rng)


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
