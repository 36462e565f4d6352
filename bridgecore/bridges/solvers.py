"""Solvers take one step towards the target. `rollout` is the one loop that drives them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor

from bridgecore.bridges.processes import Process
from bridgecore.errors import BridgecoreError
from bridgecore.settings import Choice, Range, Share, Steps


@dataclass
class Dynamics:
    """All that a solver may see of one batch's way from the source."""

    process: Process
    source: Tensor
    #: (state, time) → target estimate.
    denoise: Callable[[Tensor, Tensor], Tensor]
    #: Fresh standard noise of the state's shape.
    noise: Callable[[], Tensor]
    #: The root mean square of target − source.
    spread: float = 1.0
    #: (ln(b/c), estimate) of the latest steps, newest first, for multistep solvers.
    history: list[tuple[Tensor, Tensor]] = field(default_factory=list)


@dataclass(frozen=True)
class Solver(Choice):
    """A sampler. A subclass gives `step`, on states of (B, C, *size) and scalar times."""

    #: The step count when the caller names none.
    steps: Steps = 4

    def times(self, process: Process, steps: int) -> Tensor:
        """`steps + 1` times, falling from the source to 0."""
        return torch.linspace(1, 0, steps + 1, dtype=torch.float64)

    def start(self, dynamics: Dynamics, t: Tensor) -> Tensor:
        """The state at the first time."""
        return dynamics.process.start(dynamics.source, dynamics.noise)

    def step(self, dynamics: Dynamics, state: Tensor, t: Tensor, s: Tensor) -> Tensor:
        """Move the state from time t to time s, where 0 < s < t."""
        raise NotImplementedError

    def finish(self, dynamics: Dynamics, state: Tensor, t: Tensor) -> Tensor:
        """The last step, to time 0, adds no noise."""
        return dynamics.denoise(state, t)


def rollout(solver: Solver, dynamics: Dynamics, times: Tensor) -> Iterator[Tensor]:
    """Yield the state at each time after the first. The caller decides about gradients."""
    state = solver.start(dynamics, times[0])
    for t, s in pairwise(times):
        state = solver.step(dynamics, state, t, s) if s > 0 else solver.finish(dynamics, state, t)
        yield state


@dataclass(frozen=True)
class Direct(Solver, name="direct"):
    """One evaluation at the source, whatever the step count: for models trained only there."""

    steps: Steps = 1

    def times(self, process: Process, steps: int) -> Tensor:
        return super().times(process, 1)


@dataclass(frozen=True)
class Leap(Solver, name="leap"):
    """Ours, for a bridge that starts at the target's mean. That is the first step's estimate, so
    the state halfway needs no network. One evaluation ends the draw, whatever the step count."""

    steps: Steps = 2

    def times(self, process: Process, steps: int) -> Tensor:
        return super().times(process, min(steps, 2))

    def step(self, dynamics: Dynamics, state: Tensor, t: Tensor, s: Tensor) -> Tensor:
        return dynamics.process.state(dynamics.source, dynamics.source, s, dynamics.noise())


@dataclass(frozen=True)
class Posterior(Solver, name="posterior"):
    """DBIM: step through the bridge's posterior around the current estimate."""

    eta: Share = 1.0
    #: Orders 2 and 3 extrapolate from earlier estimates, at no extra evaluation.
    order: Literal[1, 2, 3] = 1
    #: Times are a uniform grid to this power. Above 1, steps crowd near the target.
    spacing: Annotated[float, Range(0.25, 7)] = 1.0
    #: Scales the fresh noise. Below 1, samples lean towards the mean, and are cleaner.
    temperature: Share = 1.0

    def __post_init__(self) -> None:
        if self.order > 1 and self.eta > 0:
            raise BridgecoreError("solver.order above 1 needs solver.eta=0")

    def times(self, process: Process, steps: int) -> Tensor:
        return super().times(process, steps) ** self.spacing

    def step(self, dynamics: Dynamics, state: Tensor, t: Tensor, s: Tensor) -> Tensor:
        estimate = dynamics.denoise(state, t)
        mean, deviation = dynamics.process.posterior(
            state, estimate, dynamics.source, t, s, self.eta
        )
        if self.order > 1 and t < 1:
            mean = mean + self._extrapolation(dynamics, estimate, t, s)
        return mean + self.temperature * deviation * dynamics.noise() if deviation > 0 else mean

    def _extrapolation(
        self, dynamics: Dynamics, estimate: Tensor, t: Tensor, s: Tensor
    ) -> Tensor | float:
        """Integrate the line or parabola, in L = ln(b/c), through the latest estimates."""
        now, then = dynamics.process.weights(t), dynamics.process.weights(s)
        level = (now.target / now.noise).log()
        dynamics.history[:] = points = [(level, estimate), *dynamics.history[: self.order - 1]]
        slopes = [(new - old) / (high - low) for (high, new), (low, old) in pairwise(points)]
        if not slopes:
            return 0.0
        h = (then.target / then.noise).log() - level
        first = h + (-h).expm1()
        if len(slopes) == 1:
            return then.target * first * slopes[0]
        bend = 2 * (slopes[0] - slopes[1]) / (level - points[2][0])
        slope = slopes[0] + bend * (level - points[1][0]) / 2
        return then.target * (first * slope + (h**2 / 2 - first) * bend)


@dataclass(frozen=True)
class Angular(Solver, name="angular"):
    """Ours: Euler's method on the probability flow, in the angle φ between noise and signal.

    With tan φ = b·spread/c, the state's offset from the source, scaled to unit size, is
    x = sin φ·signal + cos φ·ε, and dx/dφ = (E[signal | x] − x·sin φ)/cos φ. For a normal signal
    that is 0, so any two or more steps keep its spread, where posterior steps would shrink it.
    """

    steps: Steps = 16

    def times(self, process: Process, steps: int) -> Tensor:
        if steps == 1:
            return super().times(process, 1)
        return torch.tensor(_even_angles(process, steps), dtype=torch.float64)

    def start(self, dynamics: Dynamics, t: Tensor) -> Tensor:
        if t == 1:
            return super().start(dynamics, t)
        centre, size, _ = self._frame(dynamics, t)
        return centre + size * dynamics.noise()

    def step(self, dynamics: Dynamics, state: Tensor, t: Tensor, s: Tensor) -> Tensor:
        (centre, size, angle), later = self._frame(dynamics, t), self._frame(dynamics, s)
        offset, signal = (
            (state - centre) / size,
            (dynamics.denoise(state, t) - dynamics.source) / dynamics.spread,
        )
        offset = offset + (later[2] - angle) * (signal - math.sin(angle) * offset) / math.cos(angle)
        return later[0] + later[1] * offset

    def finish(self, dynamics: Dynamics, state: Tensor, t: Tensor) -> Tensor:
        return (
            dynamics.denoise(state, t)
            if t == 1
            else self.step(dynamics, state, t, torch.zeros_like(t))
        )

    def _frame(self, dynamics: Dynamics, t: Tensor) -> tuple[Tensor, float, float]:
        """The state's mean, its deviation, and the angle."""
        a, b, c = map(float, dynamics.process.weights(t))
        return (
            (a + b) * dynamics.source,
            math.hypot(b * dynamics.spread, c),
            math.atan2(b * dynamics.spread, c),
        )


@cache
def _even_angles(process: Process, steps: int) -> tuple[float, ...]:
    """Times at evenly spaced angles. They start just past 0, where the state holds no noise."""
    grid = np.cos(np.linspace(0, np.pi / 2, 4097)[1:]) ** 2
    _, b, c = process.weights(torch.from_numpy(grid))
    angles = np.linspace(0, np.pi / 2, steps, endpoint=False) + 0.2 / steps
    return (*np.interp(angles, b.atan2(c).numpy(), grid).tolist(), 0.0)


@dataclass(frozen=True)
class EulerMaruyama(Solver, name="euler"):
    """GOUB's sampler: Euler–Maruyama on the reverse SDE. It needs many steps."""

    steps: Steps = 100

    def step(self, dynamics: Dynamics, state: Tensor, t: Tensor, s: Tensor) -> Tensor:
        estimate = dynamics.denoise(state, t)
        drift = dynamics.process.drift(state, estimate, dynamics.source, t, stochastic=True)
        _, diffusion = dynamics.process.rates(t)
        return state + (s - t) * drift + (diffusion * (t - s)).sqrt() * dynamics.noise()


@dataclass(frozen=True)
class HybridHeun(EulerMaruyama, name="heun"):
    """DDBM's sampler: each interval is an SDE step over its first part, then a Heun step."""

    steps: Steps = 40
    churn: Annotated[float, Range(0, 0.99)] = 0.33

    def times(self, process: Process, steps: int) -> Tensor:
        ends = ((1 - 1e-4) ** (1 / 7), process.earliest ** (1 / 7))
        times = torch.linspace(*ends, steps, dtype=torch.float64) ** 7
        return torch.cat([times, times.new_zeros(1)])

    def step(self, dynamics: Dynamics, state: Tensor, t: Tensor, s: Tensor) -> Tensor:
        state, t = self._stir(dynamics, state, t, s)
        slope = self._slope(dynamics, state, t)
        return state + (s - t) * (slope + self._slope(dynamics, state + (s - t) * slope, s)) / 2

    def finish(self, dynamics: Dynamics, state: Tensor, t: Tensor) -> Tensor:
        if t > 0.5:  # a lone step: Euler across the whole bridge would return noise
            return dynamics.denoise(state, t)
        state, t = self._stir(dynamics, state, t, torch.zeros_like(t))
        return state - t * self._slope(dynamics, state, t)

    def _stir(
        self, dynamics: Dynamics, state: Tensor, t: Tensor, s: Tensor
    ) -> tuple[Tensor, Tensor]:
        middle = t + self.churn * (s - t)
        return (super().step(dynamics, state, t, middle) if self.churn else state), middle

    def _slope(self, dynamics: Dynamics, state: Tensor, t: Tensor) -> Tensor:
        return dynamics.process.drift(
            state, dynamics.denoise(state, t), dynamics.source, t, stochastic=False
        )
