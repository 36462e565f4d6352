"""Objectives that draw a state between two endpoints, and ask the bridge for the target."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor

from bridgecore.batch import Batch, Draw
from bridgecore.bridges.bridge import Bridge
from bridgecore.errors import BridgecoreError
from bridgecore.losses.base import Objective
from bridgecore.metrics.errors import per_sample_mean
from bridgecore.modalities.domains import Direction
from bridgecore.settings import Range, Share
from bridgecore.step import Step


@dataclass(frozen=True)
class Denoising(Objective, name="denoising"):
    """The error of the network's output, in whatever the prediction has it predict."""

    drafts = True
    #: `hinge` is `l2`, except that a voxel may overshoot its ±1. Its best estimate is the same.
    norm: Literal["l1", "l2", "hinge"] = "l2"
    #: Whether the error is in the network's output units, or else in the target's.
    weighted: bool = True
    #: The share of samples at t = 1. That evaluation starts every translation, and alone
    #: is plain regression.
    at_source: Share = 0.0
    #: The other times are uniform draws to this power. Above 1, they crowd near the target.
    spacing: Annotated[float, Range(0.25, 7)] = 1.0
    #: Instead, as in EDM: the mean and the deviation of a normal ln t.
    log_normal: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.log_normal) not in (0, 2):
            raise BridgecoreError("log_normal must be a mean and a deviation")

    def draw(self, step: Step, bridge: Bridge, target: Tensor) -> Draw:
        # One draw per stratum covers the times evenly, even in a small batch.
        rng = step.rng
        draws = step.each(len(target), lambda n: rng.permutation((np.arange(n) + rng.random()) / n))
        times = np.minimum(draws / max(1 - self.at_source, 1e-12), 1) ** self.spacing
        if self.log_normal:
            normal = torch.special.ndtri(torch.from_numpy(times)).numpy()
            times = np.exp(self.log_normal[0] + self.log_normal[1] * normal)
        t = step.per_sample(times.clip(bridge.process.earliest, bridge.prediction.latest), target)
        return Draw(t, step.noise(target))

    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        return self.attempt(step, direction, step.encode(batch))[0]

    def attempt(self, step: Step, direction: Direction, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss and the target's estimate, for a batch of latents."""
        bridge, target = step.translator.bridge(direction), batch.sides[direction.end]
        t, noise = batch.draw or self.draw(step, bridge, target)
        condition = bridge.condition(batch.given(direction), step.noise)
        state = bridge.process.state(target, condition.anchor, t, noise)
        estimate = bridge.estimate(state, t, condition)
        error, codec = estimate.target - target, step.translator.codec(direction.end)
        if self.norm == "hinge" and codec.bounded and codec.domain.modality.binary:
            error = torch.relu(-error * target)
        if (aim := bridge.prediction.aim(target, condition.anchor, noise)) is not None:
            error = estimate.output - aim
        elif self.weighted:
            error = error / estimate.gain
        step.draft = batch.excused(direction.end, estimate.target), target
        error = batch.known(direction.end, error)
        loss = per_sample_mean(error.abs() if self.norm == "l1" else error.square())
        return loss, estimate.target


@dataclass(frozen=True)
class ReverseMean(Objective, name="reverse-mean"):
    """GOUB's loss: L1 from one Euler step of the reverse SDE to the exact posterior mean."""

    drafts = True
    grid: Annotated[int, Range(2, 100)] = 100

    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        batch = step.encode(batch)
        bridge, target = step.translator.bridge(direction), batch.sides[direction.end]
        process, condition = bridge.process, bridge.condition(batch.given(direction), step.noise)
        index = step.each(len(target), lambda n: step.rng.integers(1, self.grid, n))
        t, s = (step.per_sample(i / self.grid, target) for i in (index, index - 1))
        state = process.state(target, condition.anchor, t, step.noise(target))
        estimate = bridge.estimate(state, t, condition).target
        step.draft = batch.excused(direction.end, estimate), target
        drift = process.drift(state, estimate, condition.anchor, t, stochastic=True)
        exact, _ = process.posterior(state, target, condition.anchor, t, s)
        return per_sample_mean(batch.known(direction.end, state + (s - t) * drift - exact).abs())
