"""Affine maps of each pixel's features, by least squares."""

import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.pixels import gaussian

KNOTS = (-0.6, -0.2, 0.2, 0.6)
SCALES = (0.7, 1.5, 3.0)
#: A fit reads about this many pixels.
MOST_PIXELS = 2**17


def local_features(pictures: Tensor) -> Tensor:
    """For pictures in about [−1, 1]. An affine map of these is a tone curve, a colour matrix, and
    a blur or a sharpening."""
    bends = (F.relu(pictures - knot) for knot in KNOTS)
    return torch.cat([pictures, *bends, *(gaussian(pictures, s) - pictures for s in SCALES)], 1)


def count_features(channels: int) -> int:
    return channels * (1 + len(KNOTS) + len(SCALES))


def map_pixels(features: Tensor, weights: Tensor) -> Tensor:
    """(B, F, H, W) features through (F + 1, C) weights, whose last row is the offset."""
    with torch.autocast(features.device.type, enabled=False):
        return (features.movedim(1, -1) @ weights[:-1] + weights[-1]).movedim(-1, 1)


def fit_pixels(features: Tensor, targets: Tensor, ridge: float = 1e-4) -> Tensor:
    """The weights of one map for all the pictures."""
    return _pooled(*_moments(features, targets), ridge).float()


def fit_each(features: Tensor, targets: Tensor, ridge: float = 1e-3) -> Tensor:
    """(B, F + 1, C): a map for each picture. Where a picture says nothing, it is the common one."""
    grams, products = _moments(features, targets)
    common, eye = _pooled(grams, products, ridge / 10), torch.eye(grams.shape[1]).to(grams)
    return torch.linalg.solve(grams + ridge * eye, products + ridge * common).float()


def _moments(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    step = 1 + 2 * (features[:, 0].numel() // (2 * MOST_PIXELS))  # odd, to meet every column
    x, y = (each.flatten(2)[..., ::step].double() for each in (features, targets))
    x = F.pad(x, (0, 0, 0, 1), value=1)
    return x @ x.mT / x.shape[2], x @ y.mT / x.shape[2]


def _pooled(grams: Tensor, products: Tensor, ridge: float) -> Tensor:
    gram = grams.mean(0)
    gram.diagonal()[:-1] += ridge
    return torch.linalg.solve(gram, products.mean(0))
