"""The loss of an ensemble's networks."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.batch import Batch
from bridgecore.estimates.pictures.ensemble import PAIRS
from bridgecore.losses.base import Objective
from bridgecore.metrics.errors import per_sample_mean
from bridgecore.modalities.domains import Direction
from bridgecore.step import Step

#: Errors count squared up to this share of an affine map's error, and plainly beyond it.
HUBER = 0.5
#: The weight of learning to expect the error. It must not distract from lowering it.
EXPECTING = 0.05


@dataclass(frozen=True)
class Regression(Objective, name="regression"):
    """Huber's loss of one network's estimate, and Laplace's likelihood of the error it expects."""

    member: str = PAIRS

    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        ensemble, target = step.translator.ensemble(direction), batch.sides[direction.end]
        member = ensemble.member(self.member)
        jitter = step.noise(target.new_empty(len(target), sum(member.jitters)))
        made = member(ensemble.aligned(batch.given(direction)), jitter)
        error, expected = (each / member.unit for each in (made[0] - target, made[1]))
        huber = F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=HUBER)
        surprise = error.detach().abs() / expected + (expected / 0.01).log()
        return per_sample_mean(batch.known(direction.end, huber + EXPECTING * surprise))
