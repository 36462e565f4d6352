"""Teaches the bridge from an ensemble to draw sharp pictures, through its own sampler.

Draws and truths are compared in a frozen network's features: place by place, by their statistics,
and by a small critic of them (Sauer et al., 2021).
"""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.batch import Batch
from bridgecore.bridges.solvers import rollout
from bridgecore.losses.base import Objective
from bridgecore.metrics.errors import mse, per_sample_mean
from bridgecore.modalities.domains import Direction
from bridgecore.model.translator import beside
from bridgecore.networks.layers import convolution
from bridgecore.networks.resnet import WIDTHS, ResNet
from bridgecore.settings import Weight
from bridgecore.step import Step

CRITIC_WIDTH = 48
#: Where the step's cache holds the `ResNet`, and the translator in training its critics.
FEATURES, CRITICS = "features", "critics"


def create_critics() -> nn.ModuleList:
    """One for each map of features. The first map is the largest, so its critic halves it."""
    return nn.ModuleList(
        nn.Sequential(
            convolution(2, width, CRITIC_WIDTH, *[1 if at else 2] * 2),
            nn.LeakyReLU(0.2),
            convolution(2, CRITIC_WIDTH, CRITIC_WIDTH, 3),
            nn.LeakyReLU(0.2),
            convolution(2, CRITIC_WIDTH, 1),
        )
        for at, width in enumerate(WIDTHS)
    )


def features_of(network: ResNet, pictures: Tensor, zoom: int) -> list[Tensor]:
    """At unit size in each place. Enlarging the pictures makes fine detail count."""
    pictures = F.interpolate(pictures, scale_factor=zoom, mode="bilinear") if zoom > 1 else pictures
    maps = (each.float() for each in network(pictures))
    return [each * (each.square().mean(1, keepdim=True) + 1e-4).rsqrt() for each in maps]


@dataclass(frozen=True)
class Sharpness(Objective, name="sharpness"):
    #: Beside the features' squared error: the weights of the draw's squared distance from the
    #: estimate, of the features' statistics, and of the critics.
    fidelity: Weight = 0.02
    texture: Weight = 2.0
    adversarial: Weight = 0.05

    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        bridge, solver = step.translator.bridge(direction), step.translator.spec.solver
        estimate = cast(Tensor, batch.guess).chunk(2, 1)[0]
        dynamics = bridge.dynamics(beside(batch.given(direction), estimate), step.noise)
        *_, detail = rollout(solver, dynamics, solver.times(bridge.process, solver.steps))
        zoom = 2 if step.index % 2 or min(estimate.shape[2:]) < 4 else 1
        made, real = (
            features_of(step.cache[FEATURES], each, zoom)
            for each in (
                batch.excused(direction.end, estimate + detail),
                batch.sides[direction.end],
            )
        )
        critics = cast(nn.ModuleList, step.translator.get_submodule(f"{CRITICS}.{direction.end}"))
        layers = [self._compare(*each) for each in zip(made, real, critics, strict=True)]
        moved = per_sample_mean((detail / bridge.spread).square())
        return torch.stack(layers).mean(0) + self.fidelity * moved

    def _compare(self, made: Tensor, real: Tensor, critic: nn.Module) -> Tensor:
        """One backward pass trains both: each side sees the other as a constant."""
        fixed = {name: weight.detach() for name, weight in critic.named_parameters()}
        fooled = torch.func.functional_call(critic, fixed, made).float()
        fake, true = critic(torch.cat([made.detach(), real])).float().chunk(2)
        game = self.adversarial * F.softplus(-fooled) + F.softplus(fake) + F.softplus(-true)
        texture = mse(_statistics(made), _statistics(real))
        return mse(made, real) + 2 * self.texture * texture + per_sample_mean(game)


def _statistics(maps: Tensor) -> Tensor:
    variance, mean = torch.var_mean(maps, (2, 3), correction=0)
    return torch.cat([mean, (variance + 1e-4).sqrt()], 1)
