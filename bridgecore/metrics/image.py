"""Metrics between pictures, each batch (B, C, H, W) and scaled to a peak of 1."""

import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.metrics.errors import mse
from bridgecore.pixels import blur

#: Equal pictures have no finite PSNR, and JSON has no infinity.
HIGHEST_PSNR = 100.0
WINDOW = 11
PATCH = 7


def psnr(outputs: Tensor, truths: Tensor) -> Tensor:
    return (-10 * mse(outputs, truths).log10()).clamp(max=HIGHEST_PSNR)


def gaussian(size: int, deviation: float) -> list[float]:
    offsets = torch.arange(size, dtype=torch.float64) - size // 2
    return (-((offsets / deviation) ** 2) / 2).softmax(0).tolist()


def ssim(outputs: Tensor, truths: Tensor) -> Tensor:
    """Wang et al. (2004): an 11-pixel Gaussian window of deviation 1.5, inside the picture.

    The window shrinks to fit smaller pictures.
    """
    size = min(WINDOW, (min(truths.shape[2:]) - 1) // 2 * 2 + 1)
    taps = gaussian(size, 1.5)
    x, y = blur(outputs, taps), blur(truths, taps)
    squares, product = x**2 + y**2, x * y
    variances = blur(outputs**2 + truths**2, taps) - squares
    covariance = blur(outputs * truths, taps) - product
    brightness = (2 * product + 0.01**2) / (squares + 0.01**2)
    return (brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)).flatten(1).mean(1)


def patches(pictures: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` random 7×7 patches of each picture, as rows. Small pictures are padded."""
    short = [max(0, PATCH - n) for n in pictures.shape[2:]]
    if any(short):
        pictures = F.pad(pictures, (0, short[1], 0, short[0]), mode="replicate")
    grid = pictures.unfold(2, PATCH, 1).unfold(3, PATCH, 1)
    shape = (len(pictures), count)
    rows, columns = (torch.randint(n, shape, generator=generator) for n in grid.shape[2:4])
    return grid[torch.arange(len(pictures))[:, None], :, rows, columns].flatten(2).flatten(0, 1)
