"""Metrics of vectors against their own truths, each (N, D). Columns weigh alike: they are scaled
by the truths' deviation, and those that never vary are left out. So are values that are NaN."""

import torch
from torch import Tensor

#: Partners are sought among at most this many rows.
MOST_CANDIDATES = 2000
BAND = (0.05, 0.95)


def varied(truths: Tensor) -> Tensor:
    gaps = truths.isnan()
    return truths.masked_fill(gaps, -torch.inf).amax(0) > truths.masked_fill(gaps, torch.inf).amin(
        0
    )


def _standardised(truths: Tensor, *others: Tensor) -> list[Tensor]:
    """All in the truths' deviations from their mean. Columns that never vary are NaN."""
    unit = truths.nan_to_num(0).abs().amax(0)  # first, so that no square overflows
    centre = (truths / unit).nanmean(0)
    deviation = (truths / unit - centre).square().nanmean(0).sqrt().where(varied(truths), torch.nan)
    return [(each / unit - centre) / deviation for each in (truths, *others)]


def _squared_errors(outputs: Tensor, truths: Tensor) -> Tensor:
    truths, outputs = _standardised(truths, outputs)
    return outputs.sub_(truths).square_()


def r2_by_column(outputs: Tensor, truths: Tensor) -> Tensor:
    """1 − mean squared error / variance. NaN for a column that never varies."""
    return 1 - _squared_errors(outputs, truths).nanmean(0)


def r2(outputs: Tensor, truths: Tensor) -> Tensor:
    """A term per row. Their mean is the mean of the columns' R²."""
    errors = _squared_errors(outputs, truths)
    shares = (~errors.isnan()).double().mean(0)
    return 1 - (errors / shares).nansum(1) / (shares > 0).sum()


def _rivals(outputs: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """Per output: how many other truths are nearer to it than its own, and how many as near."""
    rows = torch.linspace(0, len(truths) - 1, min(len(truths), MOST_CANDIDATES)).long()
    real, made = (each[rows] for each in _standardised(truths, outputs))
    # Each output is compared with all truths in the columns that its own truth has. A gap there
    # is as far as an average value would be.
    own, has = (~made.isnan() & ~real.isnan()).double(), (~real.isnan()).double()
    made, real = made.nan_to_num(0) * own, real.nan_to_num(0)
    gaps = own @ (real.square() + 1 - has).T - 2 * made @ real.T
    gaps = gaps - gaps.diagonal()[:, None]
    return (gaps < -1e-7).sum(1).double(), (gaps.abs() <= 1e-7).sum(1).double() - 1


def foscttm(outputs: Tensor, truths: Tensor) -> Tensor:
    """The fraction of samples closer than the true match (Liu et al., 2019). A tie is a half."""
    nearer, tied = _rivals(outputs, truths)
    return (nearer + tied / 2) / (len(nearer) - 1)


def top1(outputs: Tensor, truths: Tensor) -> Tensor:
    """Whether its own truth is an output's nearest. Those that tie share the point."""
    nearer, tied = _rivals(outputs, truths)
    return (nearer == 0) / (1 + tied)


def band_scores(low: Tensor, high: Tensor, truths: Tensor, all_truths: Tensor) -> dict[str, float]:
    """The share of values within a band, and its mean width in deviations of `all_truths`."""
    _, start, end = _standardised(all_truths, low, high)
    kept = ~(truths + start + end).isnan()
    inside = (low <= truths) & (truths <= high)
    return {
        "coverage": float(inside[kept].double().mean()),
        "band": float((end - start)[kept].mean()),
    }
