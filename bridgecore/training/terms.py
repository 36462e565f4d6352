"""A term binds a loss to a coupling, directions and a weight. Training sums the terms."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from bridgecore.couplings.base import Coupling
from bridgecore.losses.base import Objective
from bridgecore.losses.realism import NoRealism, Realism
from bridgecore.modalities.domains import Direction
from bridgecore.settings import Count, Share, Weight
from bridgecore.step import Step


@dataclass(frozen=True)
class Term:
    """One summand of the training loss: this objective, on batches from this coupling."""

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
