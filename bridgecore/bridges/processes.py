"""Bridge processes. Time runs from 0 (the target) to 1 (the source).

A process is two curves of its unpinned diffusion: the signal scale α(t) and the squared
noise-to-signal ratio ρ²(t). All else is derived here, once. Times broadcast against states.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from bridgecore.settings import Choice, Positive, Range


class Weights(NamedTuple):
    """z_t = source · z_1 + target · z_0 + noise · ε."""

    source: Tensor
    target: Tensor
    noise: Tensor


class Process(Choice):
    """A noise schedule. A subclass gives `variance`, and perhaps `signal`; the rest is derived.

    Time runs from 0 (target) to 1 (source). A time is a scalar, or (B, 1, ...) to broadcast against
    states of (B, C, *size).
    """

    #: Whether the unpinned diffusion decays towards the source, rather than towards zero.
    reverts: ClassVar[bool] = False
    #: Whether paths end at the source. A plain diffusion ends in noise, and only its network
    #: sees the source.
    pinned: ClassVar[bool] = True
    #: The smallest time at which the paper trains and evaluates the network.
    earliest: ClassVar[float] = 1e-3

    def signal(self, t: Tensor) -> Tensor:
        """α(t)."""
        return torch.ones_like(t)

    def variance(self, t: Tensor) -> Tensor:
        """ρ²(t)."""
        raise NotImplementedError

    def fitted(self, spread: float) -> Self:
        """This process for data whose target lies about `spread` from its source."""
        return self

    def weights(self, t: Tensor) -> Weights:
        """With r = ρ_t²/ρ_1²: a = r·α_t/α_1, b = α_t(1 − r), c² = α_t²ρ_t²(1 − r)."""
        end = torch.ones_like(t)
        alpha, variance = self.signal(t), self.variance(t)
        ratio = (variance / self.variance(end)).clamp(max=1) * self.pinned
        target = alpha * (1 - ratio)
        source = 1 - target if self.reverts else ratio * alpha / self.signal(end)
        return Weights(source, target, alpha * (variance * (1 - ratio)).sqrt())

    def state(self, target: Tensor, source: Tensor, t: Tensor, noise: Tensor) -> Tensor:
        """Draw z_t between two endpoints, given standard noise."""
        a, b, c = self.weights(t)
        return a * source + b * target + c * noise

    def start(self, source: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        """z_1, from which sampling starts."""
        if self.pinned:
            return source
        deviation = float(self.weights(torch.ones(())).noise)
        return source * self.reverts + deviation * noise()

    def posterior(
        self, state: Tensor, target: Tensor, source: Tensor, t: Tensor, s: Tensor, eta: float = 1
    ) -> tuple[Tensor, Tensor]:
        """Mean and deviation of z_s given z_t and both endpoints, for s < t.

        Every η keeps the bridge's marginals. η = 1 is the exact posterior and η = 0 adds no
        noise, except from t = 1, where the state holds none to carry over.
        """
        now, then = self.weights(t), self.weights(s)
        variance = self.variance(s)
        fresh = eta * self.signal(s) * (variance * (1 - variance / self.variance(t))).sqrt()
        pinned = now.noise == 0
        kept = (then.noise**2 - fresh**2).clamp(min=0).sqrt()
        carry = torch.where(pinned, 0, kept / now.noise)
        mean = (
            carry * state
            + (then.source - carry * now.source) * source
            + (then.target - carry * now.target) * target
        )
        return mean, torch.where(pinned, then.noise, fresh)

    def rates(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The unpinned diffusion's decay d(ln α)/dt and its g² = α²·dρ²/dt."""
        # Differences from the left, so that a schedule given as a table yields its own entries.
        now = t.double()
        before = now * (1 - 1e-6)
        decay = (self.signal(now) / self.signal(before)).log() / (now - before)
        growth = (self.variance(now) - self.variance(before)) / (now - before)
        return decay.to(t.dtype), (self.signal(now) ** 2 * growth).to(t.dtype)

    def drift(
        self, state: Tensor, target: Tensor, source: Tensor, t: Tensor, *, stochastic: bool
    ) -> Tensor:
        """dz/dt of the reverse SDE, f − g²(S − h), or of the ODE, f − g²(S/2 − h).

        The score S and the pinning term h both blow up at t = 1. Their difference is the
        unpinned score, which does not, so the drift is written with that.
        """
        if self.reverts:
            state, target, source = state - source, target - source, torch.zeros_like(source)
        decay, diffusion = self.rates(t)
        alpha, variance, end = self.signal(t), self.variance(t), torch.ones_like(t)
        unpinned = (alpha * target - state) / (alpha**2 * variance)
        if stochastic:
            return decay * state - diffusion * unpinned
        if not self.pinned:
            return decay * state - diffusion * unpinned / 2
        pull = source * (alpha / self.signal(end)) - state
        pinning = pull / (alpha**2 * (self.variance(end) - variance))
        return decay * state - diffusion * (unpinned - pinning) / 2


@dataclass(frozen=True)
class Brownian(Process, name="brownian"):
    """c² = noise² · t(1 − t). BBDM has noise² = 2."""

    noise: Positive = 2**0.5
    #: Measure `noise` in units of the data's spread, so that it suits any task.
    relative: bool = False

    def variance(self, t: Tensor) -> Tensor:
        return self.noise**2 * t

    def fitted(self, spread: float) -> Self:
        return replace(self, noise=self.noise * spread, relative=False) if self.relative else self


@dataclass(frozen=True)
class VarianceExploding(Process, name="ve"):
    """DDBM's VE bridge: ρ = noise · t."""

    noise: Positive = 80.0
    earliest = 0.002 / 80

    def variance(self, t: Tensor) -> Tensor:
        return (self.noise * t) ** 2


@dataclass(frozen=True)
class VariancePreserving(Process, name="vp"):
    """DDBM's VP bridge: with B = β_min·t + β_d·t²/2, α = exp(−B/2) and ρ² = exp(B) − 1."""

    beta_min: Positive = 0.1
    beta_d: Positive = 2.0
    earliest = 1e-4

    def _integral(self, t: Tensor) -> Tensor:
        return self.beta_min * t + self.beta_d / 2 * t**2

    def signal(self, t: Tensor) -> Tensor:
        return (-self._integral(t) / 2).exp()

    def variance(self, t: Tensor) -> Tensor:
        return self._integral(t).expm1()


@dataclass(frozen=True)
class Diffusion(VarianceExploding, name="diffusion"):
    """EDM's process, which is no bridge: z_t = z_0 + noise · t · ε."""

    pinned = False


@dataclass(frozen=True)
class ResidualDiffusion(VariancePreserving, name="residual-diffusion"):
    """DiWa's: DDPM on target − anchor. β rises from 1e-6 to 1e-2 over 2,000 steps."""

    beta_min: Positive = 0.002
    beta_d: Positive = 19.998
    pinned, reverts = False, True
    earliest = 1 / 2000


@dataclass(frozen=True)
class OrnsteinUhlenbeck(Process, name="gou"):
    """GOUB's bridge: α = exp(−Θ) and ρ² = noise² · (exp(2Θ) − 1), around the source.

    Θ sums a cosine schedule over 100 steps, and is linear between them.
    """

    #: GOUB's 30/255 is for pictures in [0, 1]; ours span [−1, 1].
    noise: Positive = 60 / 255
    #: exp(−Θ) at t = 1.
    remainder: Annotated[float, Range(1e-6, 0.99)] = 0.005
    reverts = True
    earliest = 0.01

    def _integral(self, t: Tensor) -> Tensor:
        table = _cosine_sums(t.device, t.dtype)
        position = t * (len(table) - 1)
        index = position.long().clamp(max=len(table) - 2)
        share = torch.lerp(table[index], table[index + 1], position - index)
        return -math.log(self.remainder) * share

    def signal(self, t: Tensor) -> Tensor:
        return (-self._integral(t)).exp()

    def variance(self, t: Tensor) -> Tensor:
        return self.noise**2 * (2 * self._integral(t)).expm1()


@cache
def _cosine_sums(device: torch.device, dtype: torch.dtype) -> Tensor:
    """Θ at steps 0 to 100, as a share of its last value."""
    index = torch.arange(102, dtype=torch.float64)
    curve = ((index / 102 + 0.008) / 1.008 * math.pi / 2).cos() ** 2
    sums = (1 - curve[1:] / curve[0]).cumsum(0)
    return ((sums - sums[0]) / (sums[-1] - sums[0])).to(device, dtype)
