"""A coupling decides which source goes with which target."""

from dataclasses import dataclass
from typing import ClassVar

from bridgecore.data.domains import Direction
from bridgecore.objectives.context import Step
from bridgecore.objectives.feed import Batch
from bridgecore.settings import Choice


class Coupling(Choice):
    #: Whether it draws on revealed pairs alone.
    paired: ClassVar[bool] = False

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        raise NotImplementedError


@dataclass(frozen=True)
class Pairs(Coupling, name="pairs"):
    """The revealed pairs."""

    paired = True

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        pairs = step.feed.data.train.pairs
        return step.feed.pairs(pairs[step.rng.integers(len(pairs), size=count)], step.rng)
