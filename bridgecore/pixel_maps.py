"""Affine maps of each pixel's features, by least squares. Targets that are NaN are left out."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.pixels import gaussian

KNOTS = (-0.6, -0.2, 0.2, 0.6)
SCALES = (0.7, 1.5, 3.0)
#: A fit reads about this many pixels.
MOST_PIXELS = 2**17
RIDGE = 1e-4


def local_features(pictures: Tensor) -> Tensor:
    """For pictures in about [−1, 1]. An affine map of these is a tone curve, a colour matrix, and
    a blur or a sharpening."""
    bends = (F.relu(pictures - knot) for knot in KNOTS)
    return torch.cat([pictures, *bends, *(gaussian(pictures, s) - pictures for s in SCALES)], 1)


def count_features(channels: int) -> int:
    return channels * (1 + len(KNOTS) + len(SCALES))


def with_own_channels(planes: list[np.ndarray], wanted: int) -> list[np.ndarray]:
    """Subsets for `fit_pixels`, from tables (K, channels of the input). Where the channels agree,
    each first comes without crosstalk, which a few pictures' colours teach wrongly."""
    apart = [each for each in planes if each.shape[1] == wanted > 1]
    return [*apart, *(each.flatten() for each in planes)]


def map_pixels(features: Tensor, weights: Tensor) -> Tensor:
    """(B, F, H, W) features through (F + 1, C) weights, whose last row is the offset."""
    with torch.autocast(features.device.type, enabled=False):
        return (features.movedim(1, -1) @ weights[:-1] + weights[-1]).movedim(-1, 1)


def fit_pixels(features: Tensor, targets: Tensor, subsets: list[np.ndarray]) -> Tensor:
    """The weights of one map for all the pictures, on one of these subsets of the features.

    Many pixels of few pictures overfit in ways that only another picture shows. So the subset is
    the one with the least error when each picture is left out in turn, and for one picture the
    first. A subset of shape (K, C) gives each channel its own features.
    """
    grams, products = _moments(features, targets)
    squares = targets.flatten(2)[..., :: _step(features)].double().square().sum(1)
    squares = squares.nan_to_num().mean(1)

    def solved(subset: np.ndarray, gram: Tensor, product: Tensor) -> Tensor:
        weights = torch.zeros_like(product)
        for channel, own in enumerate(subset.reshape(len(subset), -1).T.tolist()):
            kept, outputs = [*own, features.shape[1]], slice(None)
            outputs = slice(channel, channel + 1) if subset.ndim > 1 else outputs
            ridge = RIDGE * torch.eye(len(kept)).to(gram)
            weights[..., kept, outputs] = torch.linalg.solve(
                gram[..., kept, :][..., kept] + ridge, product[..., kept, outputs]
            )
        return weights

    def error(subset: np.ndarray) -> float:
        others = [(each.sum(0) - each) / (len(each) - 1) for each in (grams, products)]
        weights = solved(subset, *others)
        errors = squares + (weights * (grams @ weights - 2 * products)).sum((1, 2))
        return float((errors.clamp(min=0) + 1e-6).log().mean())

    best = min(subsets, key=error) if len(grams) > 1 else subsets[0]
    return solved(best, grams.mean(0), products.mean(0)).float()


def fit_each(features: Tensor, targets: Tensor, ridge: float = 1e-3) -> Tensor:
    """(B, F + 1, C): a map for each picture. Where a picture says nothing, it is the common one."""
    grams, products = _moments(features, targets)
    eye = torch.eye(grams.shape[1]).to(grams)
    common = torch.linalg.solve(grams.mean(0) + RIDGE * eye, products.mean(0))
    return torch.linalg.solve(grams + ridge * eye, products + ridge * common).float()


def _step(features: Tensor) -> int:
    """Odd, so that it meets every column of most pictures."""
    return 1 + 2 * (features[:, 0].numel() // (2 * MOST_PIXELS))


def _moments(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    x, y = (each.flatten(2)[..., :: _step(features)].double() for each in (features, targets))
    gaps = y.isnan().any(1, keepdim=True)
    x, y = F.pad(x, (0, 0, 0, 1), value=1).masked_fill(gaps, 0), y.masked_fill(gaps, 0)
    return x @ x.mT / x.shape[2], x @ y.mT / x.shape[2]
