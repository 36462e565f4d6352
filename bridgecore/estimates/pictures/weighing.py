"""Weights for a picture's candidates, from their errors on held-out pictures."""

import numpy as np
import torch
from torch import Tensor

from bridgecore.estimates.pictures.ensemble import CANDIDATES, shapes_of
from bridgecore.estimates.weighing import on_simplex

#: On one picture, two sound estimates differ by about this much in log squared error, by luck; and
#: by this much more if all of the error is an offset, such as a wrong exposure.
LUCK, OFFSET_LUCK = 0.15, 3.0
#: A smaller weight would cost time, and change nothing.
LEAST = 0.03


def luck_of(errors: Tensor) -> float:
    """From a simple map's errors on some pictures. Many small errors average out; an offset is one
    toss of a coin."""
    offsets = errors.mean((2, 3)).square().mean() / (errors.square().mean() + 1e-9)
    return LUCK + OFFSET_LUCK * float(offsets) ** 2


def error_products(estimates: dict[str, Tensor], truths: Tensor) -> np.ndarray:
    """(2, pictures, candidates, candidates): the mean product of two candidates' errors, in the
    shapes and in the detail. Those that are missing have none."""
    products = np.zeros((2, len(truths), len(CANDIDATES), len(CANDIDATES)))
    known = np.array([CANDIDATES.index(name) for name in estimates])
    with torch.autocast(truths.device.type, enabled=False):
        for at, truth in enumerate(truths):
            errors = torch.stack([each[at] - truth for each in estimates.values()])
            shapes = shapes_of(errors)
            for band, part in enumerate((shapes.flatten(1), (errors - shapes).flatten(1))):
                products[band, at, known[:, None], known] = (part @ part.T).cpu() / truth.numel()
    return products


def log_error(products: np.ndarray, weights: np.ndarray) -> float:
    """The mean over the pictures, as PSNR takes it."""
    return float(np.log(_errors(products, weights)).mean())


def weigh(
    products: np.ndarray, names: list[str], prior: dict[str, float], luck: float
) -> np.ndarray:
    """(2, candidates). They move from `prior` to the best weights for `names`, as far as the gain
    exceeds `luck`, which is that of all the pictures together."""
    start = np.array([[prior.get(name, 0.0) for name in CANDIDATES]] * 2)
    known, best = [CANDIDATES.index(name) for name in names], np.zeros_like(start)
    grams = np.tensordot(1 / _errors(products, start), products, (0, 1))
    for band, gram in enumerate(grams):
        best[band, known] = on_simplex(gram[np.ix_(known, known)])
    gain = max(0.0, log_error(products, start) - log_error(products, best))
    weights = start + (best - start) * gain**2 / (gain**2 + luck**2)
    weights *= weights.max(0) >= LEAST
    return weights / weights.sum(1, keepdims=True)


def _errors(products: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("ba,bpac,bc->p", weights, products, weights).clip(0) + 1e-6
