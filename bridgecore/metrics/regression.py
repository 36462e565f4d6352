"""Metrics of vectors against their own truths, each (N, D). Columns weigh alike: they are scaled
by the truths' deviation, and those that never vary are left out."""

import torch
from torch import Tensor

#: Partners are sought among at most this many rows.
MOST_CANDIDATES = 2000
BAND = (0.05, 0.95)


def varied(truths: Tensor) -> Tensor:
    return truths.amax(0) > truths.amin(0)


def _gain(truths: Tensor) -> Tensor:
    return torch.where(varied(truths), 1 / truths.std(0, correction=0), 0)


def r2_by_column(outputs: Tensor, truths: Tensor) -> Tensor:
    """1 − mean squared error / variance. NaN for a column that never varies."""
    found = 1 - (outputs - truths).square_().mean(0) * _gain(truths) ** 2
    return torch.where(varied(truths), found, torch.nan)


def r2(outputs: Tensor, truths: Tensor) -> Tensor:
    """A term per row. Their mean is the mean of the columns' R²."""
    return 1 - (outputs - truths).square_() @ _gain(truths) ** 2 / varied(truths).sum()


def _rivals(outputs: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """Per output: how many other truths are nearer to it than its own, and how many as near."""
    rows = torch.linspace(0, len(truths) - 1, min(len(truths), MOST_CANDIDATES)).long()
    gain, centre = _gain(truths), truths.mean(0)
    gaps = torch.cdist((outputs[rows] - centre) * gain, (truths[rows] - centre) * gain)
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
    kept = varied(all_truths)
    inside, widths = (low <= truths) & (truths <= high), (high - low) * _gain(all_truths)
    return {
        "coverage": float(inside[:, kept].double().mean()),
        "band": float(widths[:, kept].mean()),
    }
