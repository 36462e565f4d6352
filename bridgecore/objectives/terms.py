"""A term binds an objective to a coupling, directions and a weight. Training sums the terms."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from bridgecore.data.domains import Direction
from bridgecore.objectives.context import Step
from bridgecore.objectives.couplings import Coupling
from bridgecore.objectives.feed import Batch
from bridgecore.settings import Choice, Count, Share, Weight


class Objective(Choice):
    #: Whether it teaches learnt codecs to decode.
    trains_codecs: ClassVar[bool] = False
    #: Whether it teaches a fusion of the target and the guide, rather than the target.
    fuses: ClassVar[bool] = False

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
    #: The reverse direction's batch, as a share of the forward one's.
    reverse: Share = 1.0
    #: The only phase of training in which it runs. None is every phase but pretraining.
    phase: str | None = None

    def losses(self, step: Step) -> dict[Direction, Tensor]:
        """The mean loss of each direction, unweighted."""
        counts = (self.batch, max(1, round(self.batch * self.reverse)))
        return {
            way: self.objective.loss(step, way, self.coupling.draw(step, way, count)).mean()
            for way, count in zip(step.translator.directions, counts, strict=False)
        }
