"""Errors per sample, for batches of any shape."""

from collections.abc import Callable

from torch import Tensor


def per_sample_mean(values: Tensor) -> Tensor:
    return values.mean(tuple(range(1, values.ndim)))


def mse(outputs: Tensor, truths: Tensor) -> Tensor:
    return per_sample_mean((outputs - truths).square())


def l1(outputs: Tensor, truths: Tensor) -> Tensor:
    return per_sample_mean((outputs - truths).abs())


def rms(outputs: Tensor, truths: Tensor) -> Tensor:
    return mse(outputs, truths).sqrt()


def energy_score(
    one: Tensor,
    other: Tensor,
    truths: Tensor,
    variety: float = 1.0,
    distance: Callable[[Tensor, Tensor], Tensor] = rms,
) -> Tensor:
    """E d(X, y) − ½·variety·E d(X, X′), from two independent draws.

    At full variety, its expectation is least when the draws follow the truth's distribution.
    """
    return (distance(one, truths) + distance(other, truths) - variety * distance(one, other)) / 2
