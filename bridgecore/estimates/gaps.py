"""Stand-ins for missing targets, which candidates need in order to fit all columns at once."""

import torch
from torch import Tensor

from bridgecore.estimates.views import STANDARD, Side

PENALTIES = torch.logspace(-3, 4, 15, dtype=torch.float64)


def first_guesses(source: Side, targets: Tensor, gaps: Tensor) -> Tensor:
    """(P, D): ridge regression on each column's known values. Generalised cross-validation picks
    its penalty."""
    points, guesses = source.view(STANDARD).paired.double(), targets.clone()
    for at in (gaps.any(0) & ~gaps.all(0)).nonzero()[:, 0].tolist():
        x, y = points[~gaps[:, at]], targets[~gaps[:, at], at].double()
        centre, mean = x.mean(0), y.mean()
        variances, axes = torch.linalg.eigh((x - centre).T @ (x - centre))
        pulls, damped = axes.T @ ((x - centre).T @ (y - mean)), variances + PENALTIES[:, None]
        explained = (pulls.square() * (2 * damped - variances) / damped.square()).sum(1)
        freedom = (len(y) - 1 - (variances / damped).sum(1)).clamp(min=0.5)
        best = (((y - mean).square().sum() - explained) / freedom.square()).argmin()
        guesses[:, at] = (points - centre) @ (axes @ (pulls / damped[best])) + mean
    return guesses


def with_usual_errors(targets: Tensor, means: Tensor, gaps: Tensor) -> Tensor:
    """The targets, with each gap as far from its held-out mean as a known value of its column."""
    order = torch.rand(gaps.shape, generator=torch.Generator().manual_seed(0))
    known_first = gaps.byte().argsort(dim=0, stable=True)
    donors = known_first.gather(0, (order * (~gaps).sum(0)).long())
    return (means + (targets - means).gather(0, donors)).where(gaps, targets)
