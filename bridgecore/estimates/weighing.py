"""Weights for fits, from held-out errors (Breiman, 1996): none is negative, and they sum to 1."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from bridgecore.estimates.candidates import Fit, Problem

RESAMPLES = 48
#: This share of a pair, on which the fits' errors are unrelated, spreads the weight among equals.
CAUTION = 0.3
#: A smaller weight would cost time and room, and change nothing.
LEAST = 0.01
#: Values that are in memory at once.
_BLOCK = 2**21


class Weighing(NamedTuple):
    weights: np.ndarray
    #: (P, fits): for each pair, weights that were found without its group.
    held_out: np.ndarray
    #: (P): each pair's mean squared error under those, in standardised columns.
    errors: np.ndarray


def error_products(fits: list[Fit], problem: Problem) -> np.ndarray:
    """(P, fits, fits): the mean product of two fits' held-out errors, in standardised columns."""
    gain, products = problem.gain, []
    for rows in _blocks(problem, len(fits)):
        errors = torch.stack([fit.predictions(rows) for fit in fits], 1)
        errors = (
            errors.sub_(problem.target.paired[rows, None]).mul_(gain).clamp_(-1e3, 1e3).double()
        )
        if problem.gaps is not None:
            errors.masked_fill_(problem.gaps[rows, None], 0)
        products.append(errors.nan_to_num_(1e3) @ errors.mT / max(1, int((gain > 0).sum())))
    return torch.cat(products).numpy()


def weigh(products: np.ndarray, groups: np.ndarray, seed: int) -> Weighing:
    """The mean of the best weights for many resamples of the groups. With few pairs, that is
    steadier than the best weights for the pairs as they are."""
    rng, count = np.random.default_rng(seed), groups.max() + 1
    draws = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)[:, groups]
    caution = CAUTION * np.diag(products.mean(0).diagonal())
    found = np.stack([on_simplex(gram + caution) for gram in np.tensordot(draws, products, 1)])
    found *= found.mean(0) >= min(LEAST, 1 / found.shape[1])
    absent = (draws == 0).T + 1e-9
    weights, held_out = found.sum(0) / found.sum(), absent @ found
    held_out /= held_out.sum(1, keepdims=True)
    return Weighing(weights, held_out, np.einsum("pa,pab,pb->p", held_out, products, held_out))


def combined(fits: list[Fit], weights: np.ndarray, problem: Problem) -> Tensor:
    """(P, D): the held-out predictions, under each pair's own weights."""
    shares, total = torch.from_numpy(weights).float(), torch.zeros_like(problem.target.paired)
    for rows in _blocks(problem, 1):
        for at in np.flatnonzero(weights.any(0)):
            total[rows] += shares[rows, at, None] * fits[at].predictions(rows)
    return total


def _blocks(problem: Problem, fits: int) -> list[slice]:
    size = max(1, _BLOCK // (fits * problem.target.width))
    return [slice(start, start + size) for start in range(0, len(problem), size)]


def on_simplex(gram: np.ndarray) -> np.ndarray:
    """Minimises wᵀGw. The w ≥ 0 with the least wᵀGw + (Σw − 1)² is a multiple of that."""
    values, vectors = np.linalg.eigh(gram / (gram.diagonal().min() + 1e-12))
    root = np.sqrt(values.clip(0) + 1e-6)[:, None] * vectors.T
    weights = nnls(np.vstack([root, np.ones(len(root))]), np.eye(len(root) + 1)[-1], maxiter=1000)[
        0
    ]
    return weights / weights.sum()
