"""DCDB's loss, on states that the sampler itself reaches.

The paper trains on states of the visible bridge, yet samples with fused ones. Here training runs
the sampler, at jittered times, and every estimate on the way is scored.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.batch import Batch
from bridgecore.bridges.solvers import Dynamics, rollout
from bridgecore.errors import BridgecoreError
from bridgecore.losses.base import Objective
from bridgecore.metrics.errors import per_sample_mean
from bridgecore.modalities.domains import Direction
from bridgecore.pixels import luma, resize
from bridgecore.settings import Positive, Weight
from bridgecore.step import Step
from bridgecore.tasks.fusion.metrics import sobel
from bridgecore.training.recipe import Recipe

#: Colour differences are small beside those of brightness, yet as visible.
COLOUR = 6.0


@dataclass(frozen=True)
class Fusion(Objective, name="fusion"):
    """The paper's two MSE terms compare next states. Given one noise for both bridges, those are
    the estimate's errors, times a factor of t. The weights and the gradient term are ours."""

    aim = "fusion"
    needs_guide = True
    visible: Weight = 1.0
    infrared: Weight = 1.0
    gradient: Weight = 5.0
    #: A mean of two unlike pictures has less contrast than either. So brightness is stretched by
    #: this factor, about its mean, before the terms compare it.
    contrast: Positive = 1.35
    #: The weight of each estimate before the last.
    early: Weight = 0.3

    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        bridge, solver = step.translator.bridge(direction), step.translator.spec.solver
        condition, aim = bridge.condition(batch.given(direction), step.noise), self._aim(batch)
        errors = []

        def denoise(state: Tensor, t: Tensor) -> Tensor:
            estimate = bridge.estimate(state, t, condition).target
            errors.append(self._error(estimate, *aim))
            return estimate.detach().clamp(-1, 1) if bridge.bounded else estimate.detach()

        # Each inner time moves on a grid 8 times finer, up to halfway to its neighbours.
        fine = solver.times(bridge.process, 8 * solver.steps)
        inner = [
            8 * k + int(step.rng.integers(-4, 4)) for k in range(1, solver.steps) if len(fine) > 2
        ]
        dynamics = Dynamics(
            bridge.process, condition.anchor, denoise, lambda: step.noise(condition.anchor)
        )
        for _ in rollout(solver, dynamics, fine[[0, *inner, -1]]):
            pass
        return errors[-1] + self.early * sum(errors[:-1])

    def check(self, recipe: Recipe) -> None:
        if not (recipe.directions == "forward" and recipe.codecs.plain):
            raise BridgecoreError("a fusion runs on pixels, in the forward direction only")

    def error(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Per sample, against the batch's clean target and its guide."""
        return self._error(outputs, *self._aim(batch))

    def _aim(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The visible picture, the guide's brightness, and the locally stronger gradients; and
        where both pictures have values."""
        visible = batch.sides["target"]
        infrared = resize(luma(batch.sides["guide"]), tuple(visible.shape[2:]))
        edges = [_gradients(each) for each in (luma(visible), infrared)]
        lead = edges[0].abs().sum(1, keepdim=True) - edges[1].abs().sum(1, keepdim=True)
        stronger = torch.where(F.avg_pool2d(lead, 3, 1, 1) >= 0, edges[0], edges[1])
        known = torch.ones_like(infrared)
        for side in batch.gaps.keys() & {"target", "guide"}:
            gaps = batch.gaps[side].float().amax(1, keepdim=True)
            known = known * (1 - F.adaptive_max_pool2d(gaps, known.shape[2:]))
        return visible, infrared, stronger, known

    def _error(
        self, fused: Tensor, visible: Tensor, infrared: Tensor, edges: Tensor, known: Tensor
    ) -> Tensor:
        # Infrared pulls on brightness alone, so that colour stays the visible picture's.
        brightness, seen = luma(fused), luma(visible)
        colour = ((fused - brightness) - (visible - seen)).square().mean(1, keepdim=True)
        errors = self.visible * ((brightness - self._stretched(seen)).square() + COLOUR * colour)
        errors = errors + self.infrared * (brightness - self._stretched(infrared)).square()
        slopes = (_gradients(brightness) - self.contrast * edges).abs().mean(1, keepdim=True)
        inside = -F.max_pool2d(-known, 3, 1, 1)  # a slope reads its neighbours too
        return per_sample_mean(known * errors + self.gradient * inside * slopes)

    def _stretched(self, grey: Tensor) -> Tensor:
        return grey.mean((2, 3), keepdim=True).lerp(grey, self.contrast)


def _gradients(grey: Tensor) -> Tensor:
    return torch.cat(sobel(grey, "replicate"), 1) / 8
