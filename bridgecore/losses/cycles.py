"""SDB's cycle consistency: translate, translate back, and compare endpoints and paths."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.bridges.processes import Process
from bridgecore.bridges.solvers import Posterior, rollout
from bridgecore.losses.base import Objective
from bridgecore.metrics.errors import mse
from bridgecore.modalities.domains import Direction
from bridgecore.networks.base import Given
from bridgecore.settings import Positive, Share, Steps, Weight
from bridgecore.step import Step


@dataclass(frozen=True)
class Cycle(Objective, name="cycle"):
    """Equations 8 and 9. Both share one round trip, and gradients pass through all of it.

    The way back at time 1 − t is compared with the way there at t, which suits a process that is
    symmetric in time, as the Brownian bridge is.
    """

    endpoint: Weight = 1.0
    trajectory: Weight = 1.0
    steps: Steps = 4
    #: ε in the trajectory's weight, 1/(σ_t² + ε).
    floor: Positive = 0.5
    #: How far inner times move from the even grid, so that the network cannot cheat on a grid.
    jitter: Share = 0.0
    #: Give the way back the same noise path, mirrored. Independent paths add a constant 2σ_t².
    shared_noise: bool = True

    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        batch = step.encode(batch._replace(sides={direction.start: batch.sides[direction.start]}))
        there, back = (step.translator.bridge(way) for way in (direction, direction.opposite))
        times, noises = self._times(step), list[Tensor]()

        def recorded(like: Tensor) -> Tensor:
            noises.append(step.noise(like))
            return noises[-1]

        outward = list(
            rollout(Posterior(), there.dynamics(batch.given(direction), recorded), times)
        )
        start = batch.sides[direction.start]
        noise: Callable[[Tensor], Tensor] = step.noise
        if self.shared_noise and outward[-1].shape == start.shape:
            noise = mirrored_noise(there.process, times, noises)
        given = Given(outward[-1], None, batch.mirrored)
        homeward = list(rollout(Posterior(), back.dynamics(given, noise), times))
        total = self.endpoint * mse(homeward[-1], start)
        inner = zip(times[1:-1], outward[:-1], reversed(homeward[:-1]), strict=True)
        for t, one, other in inner if self.trajectory else ():
            weight = self.trajectory / float(there.process.weights(t).noise ** 2 + self.floor)
            total = total + weight / (self.steps - 1) * mse(back.anchor(one), other)
        return total

    def _times(self, step: Step) -> Tensor:
        shifts = torch.from_numpy(step.rng.random(self.steps + 1)) * self.jitter / (2 * self.steps)
        shifts[[0, -1]] = 0
        # Antisymmetric shifts keep the grid its own mirror image.
        return torch.linspace(1, 0, self.steps + 1, dtype=torch.float64) + shifts - shifts.flip(0)


def mirrored_noise(
    process: Process, times: Tensor, noises: list[Tensor]
) -> Callable[[Tensor], Tensor]:
    """Standard noises under which a rollout retraces the noise path of `noises` backwards."""
    zero, intervals = torch.zeros(()), list(pairwise(times[:-1]))
    path = [zero]
    for (t, s), noise in zip(intervals, noises, strict=True):
        mean, deviation = process.posterior(path[-1], zero, zero, t, s)
        path.append(mean + deviation * noise)
    needed = []
    for (t, s), (state, wanted) in zip(intervals, pairwise([zero, *path[:0:-1]]), strict=True):
        mean, deviation = process.posterior(state, zero, zero, t, s)
        needed.append((wanted - mean) / deviation)
    return lambda like: needed.pop(0).to(like)
