"""A term binds an objective to a coupling, directions and a weight. Training sums the terms."""

from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from bridgecore.data.domains import Direction
from bridgecore.objectives.context import Step
from bridgecore.objectives.couplings import Coupling
from bridgecore.objectives.feed import Batch
from bridgecore.objectives.realism import NoRealism, Realism
from bridgecore.settings import Choice, Count, Share, Weight


class Objective(Choice):
    #: Whether it teaches learnt codecs to decode.
    trains_codecs: ClassVar[bool] = False
    #: Whether it teaches a fusion of the target and the guide, rather than the target.
    fuses: ClassVar[bool] = False
    #: Whether it leaves its estimates in `Step.draft`, for a realism loss.
    drafts: ClassVar[bool] = False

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
    realism: Realism = field(default_factory=NoRealism)

    def loss(self, step: Step, name: str, only: Direction | None = None) -> Tensor:
        """The weighted sum over the directions, or that of `only` one."""
        counts, totals = (self.batch, max(1, round(self.batch * self.reverse))), []
        for way, count in zip([only] if only else step.translator.directions, counts, strict=False):
            with step.sharing(self.coupling.draw(step, way, count)) as batch:
                losses = self.objective.loss(step, way, batch)
                step.record(f"loss/{name}/{way.label}", mean := losses.mean())
                totals.append(mean + self.realism.loss(step, way, losses))
        return self.weight * torch.stack(totals).sum()
