"""What a network's output means. Every prediction is an affine map to the target estimate."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from bridgecore.bridges.processes import Weights
from bridgecore.settings import Choice, Positive


class Frame(NamedTuple):
    """The network reads `input`, and the target estimate is `base + gain · output`."""

    input: Tensor
    base: Tensor | float
    gain: Tensor | float


class Prediction(Choice):
    """A parameterisation. A subclass gives `frame`. States and sources are (B, C, *size)."""

    #: The largest time at which the output says anything about the target.
    latest: ClassVar[float] = 1.0
    #: Output values for each of the target's. Their terms are summed.
    outputs: ClassVar[int] = 1

    def frame(self, state: Tensor, source: Tensor, weights: Weights, spread: float) -> Frame:
        """`spread` is the root mean square of target − source on the training data."""
        raise NotImplementedError

    def clock(self, t: Tensor) -> Tensor:
        """Time as the network sees it, within about [0, 1]."""
        return t

    def aim(self, target: Tensor, source: Tensor, noise: Tensor) -> Tensor | None:
        """The right output, where the target's estimate does not determine it."""
        return None

    def facing(self, reverse: bool) -> "Prediction":
        """This prediction, as one direction reads it."""
        return self


@dataclass(frozen=True)
class Clean(Prediction, name="clean"):
    """The output is the target."""

    def frame(self, state: Tensor, source: Tensor, weights: Weights, spread: float) -> Frame:
        return Frame(state, 0.0, 1.0)


@dataclass(frozen=True)
class Displacement(Prediction, name="displacement"):
    """The output is z_t − z_0, as in BBDM."""

    def frame(self, state: Tensor, source: Tensor, weights: Weights, spread: float) -> Frame:
        return Frame(state, state, -1.0)


@dataclass(frozen=True)
class Velocity(Prediction, name="velocity"):
    """The output is (z_0 − z_t)/a: on a straight path, the target minus the source."""

    def frame(self, state: Tensor, source: Tensor, weights: Weights, spread: float) -> Frame:
        return Frame(state, state, weights.source)


@dataclass(frozen=True)
class Noise(Prediction, name="noise"):
    """The output is ε."""

    latest = 0.99
    #: Whether the network reads z_t − z_1, as in GOUB, or z_t.
    centred: bool = True

    def frame(self, state: Tensor, source: Tensor, weights: Weights, spread: float) -> Frame:
        a, b, c = weights
        return Frame(state - source if self.centred else state, (state - a * source) / b, -c / b)


@dataclass(frozen=True)
class BothEnds(Prediction, name="both-ends"):
    """BiBBDM's: the forward source minus the forward target, and ε. They give either end."""

    outputs = 2
    sign: ClassVar[int] = 1

    def frame(self, state: Tensor, source: Tensor, weights: Weights, spread: float) -> Frame:
        gains = [-self.sign * weights.source, -weights.noise]
        return Frame(state, state, torch.cat([g.to(state).expand_as(state) for g in gains], 1))

    def aim(self, target: Tensor, source: Tensor, noise: Tensor) -> Tensor:
        return torch.cat([self.sign * (source - target), noise], 1)

    def facing(self, reverse: bool) -> Prediction:
        return _BothEndsReversed() if reverse else self


class _BothEndsReversed(BothEnds):
    sign = -1


@dataclass(frozen=True)
class Karras(Prediction, name="karras"):
    """DDBM's preconditioning: unit variance in and out, for uncorrelated endpoints."""

    deviation: Positive = 0.5

    def frame(self, state: Tensor, source: Tensor, weights: Weights, spread: float) -> Frame:
        a, b, c = weights
        skip, gain, scale = _wiener(b, (a * self.deviation) ** 2 + c**2, self.deviation)
        return Frame(scale * state, skip * state, gain)

    def clock(self, t: Tensor) -> Tensor:
        return 1 + t.log() / 10


@dataclass(frozen=True)
class Residual(Prediction, name="residual"):
    """Ours: Karras's preconditioning, applied to target − source with the source known."""

    #: Without the skip, the state's noise reaches the estimate only through the network. That
    #: keeps pictures clean when the network is too small to cancel the noise pixel by pixel.
    skip: bool = True
    #: Without the skip, estimate from this constant instead of from the source. A learnt latent
    #: describes the target without looking like it.
    origin: float | None = None

    def frame(self, state: Tensor, source: Tensor, weights: Weights, spread: float) -> Frame:
        a, b, c = weights
        offset = state - (a + b) * source
        # The floor keeps t = 1 finite, where the offset is zero and so is its variance.
        skip, gain, scale = _wiener(b, c**2 + (1e-3 * spread) ** 2, spread)
        if not self.skip:
            return Frame(scale * offset, source if self.origin is None else self.origin, spread)
        return Frame(scale * offset, source + skip * offset, gain)

    def clock(self, t: Tensor) -> Tensor:
        return t.sqrt()


def _wiener(weight: Tensor, clutter: Tensor, deviation: float) -> tuple[Tensor, Tensor, Tensor]:
    """For y = weight·x + clutter: x's best linear coefficient, its error, and 1/deviation(y)."""
    total = (weight * deviation) ** 2 + clutter
    return weight * deviation**2 / total, deviation * (clutter / total).sqrt(), total.rsqrt()
