"""Errors per sample, for batches of any shape."""

from torch import Tensor


def per_sample_mean(values: Tensor) -> Tensor:
    return values.mean(tuple(range(1, values.ndim)))


def mse(outputs: Tensor, truths: Tensor) -> Tensor:
    return per_sample_mean((outputs - truths).square())


def l1(outputs: Tensor, truths: Tensor) -> Tensor:
    return per_sample_mean((outputs - truths).abs())


def energy_score(one: Tensor, other: Tensor, truths: Tensor) -> Tensor:
    """E‖X − y‖ − ½E‖X − X′‖ from two independent draws, with root mean squares as lengths.

    Its expectation is least when the draws follow the truth's conditional distribution.
    """
    return (mse(one, truths).sqrt() + mse(other, truths).sqrt() - mse(one, other).sqrt()) / 2
