"""The distribution of an estimate's held-out errors, and the space in which its bridge runs.

An error is scale(guess) × q(g): a scale per row and column, and each column's quantile function
of a standard normal g. The principal components of g, made standard normal in turn, are the
latents that the bridge draws. Untrained, it draws them independently, which already gives the
errors' size, shape, correlation and plainest modes. Training adds whatever else they show.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bridgecore.estimates.cells import principal_axes
from bridgecore.estimates.predictors import NEAR, squashed
from bridgecore.estimates.storage import Stored

#: Quantiles are kept at this many evenly spaced values of g, up to ± this.
KNOTS, REACH = 129, 3.6
#: Components beyond these are drawn as independent noise in each column.
MOST_COMPONENTS = 128
#: How many pairs it takes to move a slope half way from 0, and a column's own slopes and
#: quantiles half way from those of all columns.
SHARED_PRIOR, OWN_PRIOR = 15, 150
#: A few pairs miss the rare large errors, and flatter the fits that were chosen on them. The
#: errors are widened by this over the number of pairs.
UNSEEN = 1.25
MANY_COLUMNS, SKEW_PRIOR = 5, 40
_POOLED = 2**20
_NORMAL = torch.linspace(-REACH, REACH, KNOTS)


@dataclass(frozen=True, eq=False)
class Scales(Stored, name="scales"):
    """The size of the errors, log-linear in the `_cues` of a guess."""

    centre: Tensor
    gain: Tensor
    #: (cues, D) each.
    means: Tensor
    slopes: Tensor
    level: Tensor

    def __call__(self, guesses: Tensor) -> Tensor:
        cues = _cues(guesses, self.centre, self.gain)
        terms = (s * (c - m) for c, m, s in zip(cues, self.means, self.slopes, strict=True))
        return self.level * sum(terms, torch.zeros_like(self.level)).clamp(-3, 3).exp()


def _cues(guesses: Tensor, centre: Tensor, gain: Tensor) -> list[Tensor]:
    """Per value, the estimate and its distance from the usual. Per row, the same distance, and
    how far the nearest pair is."""
    value = squashed((guesses[:, :-1] - centre) * gain)
    unusual = (value.square().mean(1, keepdim=True) + 0.1).log()
    return [value, value.abs(), unusual, (guesses[:, -1:] + 100 * NEAR).log()]


def _fit_scales(guesses: Tensor, errors: Tensor) -> Scales:
    """A gamma regression of |error|, by damped Fisher scoring."""
    count, sizes = len(errors), errors.abs()
    centre, gain = guesses[:, :-1].mean(0), 1 / (guesses[:, :-1].std(0) + sizes.mean(0) + 1e-6)
    cues = _cues(guesses, centre, gain)
    means = [cue.mean(0) for cue in cues]
    # A cue that barely varies would only give away the targets that held-out guesses lack.
    units = [(cue - mean).std().clamp(min=0.3) for cue, mean in zip(cues, means, strict=True)]
    cues = [(cue - mean) / unit for cue, mean, unit in zip(cues, means, units, strict=True)]
    shared, own = torch.zeros(len(cues), 1), torch.zeros(len(cues), errors.shape[1])
    for turn in range(9):
        logs = sum((s * c for s, c in zip(shared + own, cues, strict=True)), torch.zeros(1))
        ratios = sizes / logs.clamp_(-3, 3).exp_()
        level = ratios.mean(0) + 1e-6
        if turn < 8:
            # Capped, so that one wild error does not decide a slope.
            misses = ratios.div_(level).clamp_(max=6)
            misses -= misses.mean(0)
            pulls = torch.stack([(cue * misses).sum(0) for cue in cues])
            common = pulls.mean(1, keepdim=True)
            shared += 0.5 * (common - SHARED_PRIOR * shared) / (count + SHARED_PRIOR)
            own += 0.3 * (pulls - common - OWN_PRIOR * own) / (count + OWN_PRIOR)
    slopes = (shared + own) / torch.stack(units)[:, None]
    return Scales(centre, gain, torch.stack([m.expand_as(level) for m in means]), slopes, level)


@dataclass(frozen=True, eq=False)
class Quantiles(Stored, name="quantiles"):
    """Per column, a rising map from standard normal values to the column's own."""

    #: (D, KNOTS).
    knots: Tensor

    def __call__(self, normal: Tensor) -> Tensor:
        place = ((normal / REACH + 1) * (KNOTS - 1) / 2).clamp(0, KNOTS - 1)
        knot = place.floor().clamp(max=KNOTS - 2)
        index = knot.long() + KNOTS * torch.arange(len(self.knots), device=knot.device)
        low, high = self.knots.flatten()[index], self.knots.flatten()[index + 1]
        return low + (high - low) * (place - knot)

    def inverse(self, values: Tensor) -> Tensor:
        values = values.T.contiguous()
        knot = (torch.searchsorted(self.knots, values) - 1).clamp_(0, KNOTS - 2)
        low, high = self.knots.gather(1, knot), self.knots[:, 1:].gather(1, knot)
        place = knot + ((values - low) / (high - low).clamp_(min=1e-9)).clamp_(0, 1)
        return (place.T * (2 / (KNOTS - 1)) - 1) * REACH


def _quantiles(values: Tensor) -> Tensor:
    """(columns, KNOTS), such that a new row falls below each as often as it should."""
    shares = torch.special.ndtr(_NORMAL).numpy()
    return torch.from_numpy(np.quantile(values.numpy(), shares, 0, method="weibull")).float().T


def _blended(usual: Tensor, own: Tensor, share: Tensor | float) -> Quantiles:
    return Quantiles((usual + share * (own - usual) + 3e-4 * _NORMAL).contiguous())


@dataclass(frozen=True, eq=False)
class Errors(Stored, name="errors"):
    scales: Scales
    columns: Quantiles
    #: g → components (D, K), and back. `rest` (D) is the deviation that they leave out.
    whiten: Tensor
    colour: Tensor
    rest: Tensor
    components: Quantiles

    def encode(self, guesses: Tensor, targets: Tensor) -> Tensor:
        """The latents of true targets. A missing one, or NaN, gets an error of the usual size."""
        errors, gaps = (targets - guesses[:, :-1]) / self.scales(guesses), targets.isnan()
        normal = self.columns.inverse(errors.masked_fill(gaps, 0))
        if gaps.any():
            drawn = torch.randn(normal.shape, generator=torch.Generator().manual_seed(0))
            normal = torch.where(gaps, drawn.to(normal), normal)
        with torch.autocast(targets.device.type, enabled=False):
            return self.components.inverse(normal @ self.whiten)

    def decode(self, guesses: Tensor, latents: Tensor, noise: Tensor) -> Tensor:
        """Errors from latents, and from standard noise of the targets' shape."""
        with torch.autocast(latents.device.type, enabled=False):
            normal = torch.addmm(self.rest * noise, self.components(latents), self.colour)
        return self.scales(guesses) * self.columns(normal)


def fit_errors(guesses: Tensor, targets: Tensor) -> Errors:
    """From held-out guesses (P, D + 1) and their targets (P, D)."""
    errors, count = targets - guesses[:, :-1], len(targets)
    scales = _fit_scales(guesses, errors)
    scaled = errors.div_(scales(guesses))
    # Each error as the others' level would have scaled it, since new errors did not set the level.
    scaled /= ((count - scaled.abs()) / (count - 1)).clamp_(min=0.3)
    varied = scaled[:, scales.level > 1e-5] if (scales.level > 1e-5).any() else scaled
    pooled = _quantiles(varied[: _POOLED // varied.shape[1]].reshape(-1, 1))
    if varied.shape[1] >= MANY_COLUMNS:  # their common skew is then mostly one odd row's
        pooled = torch.lerp((pooled - pooled.flip(1)) / 2, pooled, count / (count + SKEW_PRIOR))
    columns = _blended(pooled, _quantiles(scaled), count / (count + OWN_PRIOR))
    normal = columns.inverse(scaled)
    sizes = normal.square().mean(0).sqrt().clamp(min=0.1)
    axes = principal_axes(normal.div_(sizes), MOST_COMPONENTS, 2)
    roots = (normal @ axes).square().mean(0).sqrt()
    kept = max(1, int((roots > 0.02).sum()))
    axes, roots = axes[:, :kept], roots[:kept].clamp(min=0.02)
    colour = (axes * roots).T
    rest = (1 - colour.square().sum(0)).clamp(min=0).sqrt()
    whiten, components = axes / roots / sizes[:, None], _shapes(normal @ axes / roots)
    wider = replace(scales, level=scales.level * (1 + UNSEEN / count))
    return Errors(wider, columns, whiten, colour, rest, components)


def _shapes(components: Tensor) -> Quantiles:
    """Each component keeps as much of its departure from a normal as chance cannot explain.

    For a normal sample, P times the squared Wasserstein distance is rarely above 2.
    """
    own, density = _quantiles(components), (-_NORMAL.square() / 2).softmax(0)
    evidence = len(components) * (own - _NORMAL).square() @ density
    return _blended(_NORMAL, own, (1 - (2 / evidence) ** 2).clamp(min=0)[:, None])
