"""Resampling, brightness and blurring, shared by the models, the metrics and the controls."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def resize(batch: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bicubic resampling of (B, C, H, W) with Pillow's kernel. Any batch of that size stays."""
    if tuple(batch.shape[2:]) == size:
        return batch
    return F.interpolate(batch, size, mode="bicubic", antialias=True)


def inpainted(batch: Tensor, gaps: Tensor) -> Tensor:
    """(B, C, H, W) with its gaps filled smoothly, from ever coarser means of the known values."""
    levels = [(batch.masked_fill(gaps, 0), (~gaps).to(batch.dtype))]
    while max(size := levels[-1][0].shape[2:]) > 1:
        even = (0, size[1] % 2, 0, size[0] % 2)
        sums, shares = (F.avg_pool2d(F.pad(each, even), 2) for each in levels[-1])
        levels.append((sums, shares))
    made = torch.zeros_like(levels[-1][0])
    for sums, shares in reversed(levels):
        coarse = F.interpolate(made, sums.shape[2:], mode="bilinear").to(sums.dtype)
        made = torch.where(shares > 0, sums / shares.clamp(min=1e-20), coarse)
    return made


def filled(pictures: Tensor) -> Tensor:
    """`inpainted`, where the gaps are NaN."""
    return inpainted(pictures, gaps) if (gaps := pictures.isnan()).any() else pictures


def luma(batch: Tensor) -> Tensor:
    """(B, 1, H, W) brightness: ITU-R BT.601's for three channels, and otherwise their mean."""
    if batch.shape[1] != 3:
        return batch.mean(1, keepdim=True)
    red, green, blue = batch.split(1, 1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def with_channels(batch: Tensor, count: int) -> Tensor:
    """The pictures themselves if they have this many channels, and otherwise their brightness."""
    return batch if batch.shape[1] == count else luma(batch).expand(-1, count, -1, -1)


def blur(values: Tensor, taps: list[float]) -> Tensor:
    """Filter both axes, inside the picture."""
    # Shifted sums, since convolution in double precision is several times slower.
    for axis in (2, 3):
        length = values.shape[axis] - len(taps) + 1
        total = values.narrow(axis, 0, length) * taps[0]
        for shift, tap in enumerate(taps[1:], 1):
            total.add_(values.narrow(axis, shift, length), alpha=tap)
        values = total
    return values


def gaussian(batch: Tensor, deviation: float) -> Tensor:
    """A Gaussian blur of (B, C, H, W), with the edges repeated."""
    reach = math.ceil(2.5 * deviation)
    taps = [math.exp(-0.5 * (at / deviation) ** 2) for at in range(-reach, reach + 1)]
    return blur(F.pad(batch, (reach,) * 4, mode="replicate"), [tap / sum(taps) for tap in taps])
