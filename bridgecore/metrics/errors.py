"""Errors per sample, for batches of any shape."""

from torch import Tensor


def per_sample_mean(values: Tensor) -> Tensor:
    return values.mean(tuple(range(1, values.ndim)))


def mse(outputs: Tensor, truths: Tensor) -> Tensor:
    return per_sample_mean((outputs - truths).square())


def l1(outputs: Tensor, truths: Tensor) -> Tensor:
    return per_sample_mean((outputs - truths).abs())


def energy_score(one: Tensor, other: Tensor, truths: Tensor, variety: float = 1.0) -> Tensor:
    """E‖X − y‖ − ½·variety·E‖X − X′‖ from two independent draws; lengths are root mean squares.

    At full variety, its expectation is least when the draws follow the truth's distribution.
    """
    errors = mse(one, truths).sqrt() + mse(other, truths).sqrt()
    return (errors - variety * mse(one, other).sqrt()) / 2
