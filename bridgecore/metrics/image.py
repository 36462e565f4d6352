"""Metrics between pictures, each batch (B, C, H, W) and scaled to a peak of 1."""

import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.pixels import blur, luma

#: Equal pictures have no finite PSNR, and JSON has no infinity.
HIGHEST_PSNR = 100.0
ABOVE_MEDIAN = 20.0
#: A truth whose deviation is below this share of the peak is blank.
BLANK = 1e-3
WINDOW = 11
PATCH = 7


def psnr(errors: Tensor, blank: Tensor) -> Tensor:
    """From each picture's mean squared error, or NaN if it has no value to score.

    Any tool may get a `blank` truth exactly right, and its decibels would swamp the mean. So it has
    none, and its error is shared among the others. No picture counts for far more than the median.
    """
    own = ~errors.isnan() & ~blank
    if own.any():
        count, shared = int((~errors.isnan()).sum()), errors[blank].nansum()
        errors = ((errors * own.sum() + shared) / count).where(own, torch.nan)
    decibels = (-10 * errors.log10()).clamp(max=HIGHEST_PSNR)
    return decibels.minimum(decibels.nanmedian() + ABOVE_MEDIAN)


def is_blank(truths: Tensor) -> Tensor:
    spread = (truths - truths.nanmean((2, 3), keepdim=True)).square().nanmean((1, 2, 3))
    return spread < BLANK**2


def gaussian(size: int, deviation: float) -> list[float]:
    offsets = torch.arange(size, dtype=torch.float64) - size // 2
    return (-((offsets / deviation) ** 2) / 2).softmax(0).tolist()


def ssim(outputs: Tensor, truths: Tensor) -> Tensor:
    """Wang et al. (2004): an 11-pixel Gaussian window of deviation 1.5, inside the picture.

    The window shrinks to fit smaller pictures. Where either is NaN, neither counts.
    """
    size = min(WINDOW, (min(truths.shape[2:]) - 1) // 2 * 2 + 1)
    taps = gaussian(size, 1.5)
    known, cover = ~(outputs + truths).isnan(), torch.ones(())
    # Around their own level, since squares of values far from 0 would lose the variance.
    level = truths.nanmean((2, 3), keepdim=True)
    outputs, truths = outputs - level, truths - level
    if not known.all():
        outputs, truths = outputs.where(known, 0), truths.where(known, 0)
        inside = slice(size // 2, -(size // 2) or None)
        cover = blur(known.to(truths), taps).where(known[..., inside, inside], torch.nan)
    x, y = blur(outputs, taps) / cover, blur(truths, taps) / cover
    variances = blur(outputs**2 + truths**2, taps) / cover - x**2 - y**2
    covariance = blur(outputs * truths, taps) / cover - x * y
    x, y = x + level, y + level
    brightness = (2 * x * y + 0.01**2) / (x**2 + y**2 + 0.01**2)
    return (brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)).flatten(1).nanmean(1)


def patches(pictures: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` random 7×7 patches of each picture, as rows. Small pictures are padded."""
    short = [max(0, PATCH - n) for n in pictures.shape[2:]]
    if any(short):
        pictures = F.pad(pictures, (0, short[1], 0, short[0]), mode="replicate")
    grid = pictures.unfold(2, PATCH, 1).unfold(3, PATCH, 1)
    shape = (len(pictures), count)
    rows, columns = (torch.randint(n, shape, generator=generator) for n in grid.shape[2:4])
    return grid[torch.arange(len(pictures))[:, None], :, rows, columns].flatten(2).flatten(0, 1)


def grey_levels(pictures: Tensor) -> Tensor:
    """From pictures with a peak of 1. Rounding first makes the stored type irrelevant."""
    return luma((255 * pictures.double()).round()).round().clamp(0, 255)
