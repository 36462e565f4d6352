"""A term binds an objective to a coupling, directions and a weight. Training sums the terms."""

from dataclasses import dataclass

from torch import Tensor

from bridgecore.data.domains import Direction
from bridgecore.objectives.context import Step
from bridgecore.objectives.couplings import Coupling
from bridgecore.objectives.feed import Batch
from bridgecore.settings import Choice, Count, Weight


class Objective(Choice):
    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        """One loss per sample."""
        raise NotImplementedError


@dataclass(frozen=True)
class Term:
    objective: Objective
    coupling: Coupling
    batch: Count
    #: 0 switches the term off.
    weight: Weight = 1.0

    def losses(self, step: Step) -> dict[Direction, Tensor]:
        """The mean loss of each direction, unweighted."""
        return {
            way: self.objective.loss(step, way, self.coupling.draw(step, way, self.batch)).mean()
            for way in Direction
        }
