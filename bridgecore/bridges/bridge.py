"""One direction of a translation: a process, a prediction and a network."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bridgecore.bridges.anchors import Anchor
from bridgecore.bridges.guides import Encoded, Guide
from bridgecore.bridges.predictions import Prediction
from bridgecore.bridges.processes import Process
from bridgecore.bridges.solvers import Dynamics, Solver, rollout
from bridgecore.networks.base import Given, Network
from bridgecore.pixels import resize, with_channels


class Condition(NamedTuple):
    """What is computed once per source, and reused at every step."""

    anchor: Tensor
    features: Any
    #: From a time to what the network sees of the guide then.
    hint: Callable[[Tensor], Tensor] | None = None


class Denoised(NamedTuple):
    target: Tensor
    #: The estimate's change per unit of network output. Errors over it are in output units.
    gain: Tensor | float
    output: Tensor


class Bridge(nn.Module):
    def __init__(
        self,
        process: Process,
        prediction: Prediction,
        network: Network,
        anchor: Anchor,
        spread: float,
        bounded: bool,
        refiner: nn.Module | None = None,
        guide: Guide = Encoded(),  # noqa: B008  (it is immutable)
    ) -> None:
        super().__init__()
        self.process = process.fitted(spread)
        self.prediction = prediction
        self.network = network
        self.anchor = anchor
        self.refiner, self.guide = refiner, guide
        self.spread = spread
        #: Whether targets are known to lie in [−1, 1], so that samplers may clip estimates.
        self.bounded = bounded

    def condition(self, given: Given, noise: Callable[[Tensor], Tensor]) -> Condition:
        anchor = self.anchor(given.source)
        if self.refiner:
            anchor = anchor + self.refiner(anchor)
        size = tuple(anchor.shape[2:])
        features = self.network.encode(
            given if self.guide.encoded else given._replace(guide=None), size
        )
        if given.guide is None or not self.guide.hinted:
            return Condition(anchor, features)
        guide = resize(with_channels(given.guide, anchor.shape[1]), size)
        return Condition(
            anchor, features, lambda t: self.guide.hint(self.process, guide, anchor, t, noise)
        )

    def estimate(self, state: Tensor, t: Tensor, condition: Condition) -> Denoised:
        """The target, as estimated from a state. `t` is one time, or one per sample."""
        t = t.clamp(max=self.prediction.latest)
        frame = self.prediction.frame(state, condition.anchor, self.process.weights(t), self.spread)
        clock = self.prediction.clock(t).reshape(-1).to(state)
        seen = torch.cat([frame.input, condition.hint(t)], 1) if condition.hint else frame.input
        output = self.network(seen, clock, condition.features).to(state.dtype)
        terms = (frame.gain * output).chunk(self.prediction.outputs, 1)
        return Denoised(sum(terms[1:], frame.base + terms[0]), frame.gain, output)

    def dynamics(self, given: Given, noise: Callable[[Tensor], Tensor]) -> Dynamics:
        """`noise` returns standard noise shaped like its argument."""
        condition = self.condition(given, noise)

        def denoise(state: Tensor, t: Tensor) -> Tensor:
            target = self.estimate(state, t, condition).target
            return target.clamp(-1, 1) if self.bounded else target

        anchor = condition.anchor
        return Dynamics(self.process, anchor, denoise, lambda: noise(anchor), self.spread)

    def mean(self, given: Given) -> Tensor:
        """The estimate at t = 1, where the state is the source: the target's conditional mean."""
        dynamics = self.dynamics(given, torch.zeros_like)
        start = self.process.start(dynamics.source, dynamics.noise)
        return dynamics.denoise(start, torch.ones((), dtype=torch.float64))

    @torch.no_grad()
    def sample(
        self, given: Given, solver: Solver, steps: int, noise: Callable[[Tensor], Tensor]
    ) -> Tensor:
        dynamics = self.dynamics(given, noise)
        state = dynamics.source
        for state in rollout(solver, dynamics, solver.times(self.process, steps)):  # noqa: B007
            pass
        return state
