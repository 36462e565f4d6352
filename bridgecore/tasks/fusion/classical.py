"""Dehazing and fusion without learning, as controls. Pictures are (N, C, H, W), in [0, 1]."""

import numpy as np
import torch
from scipy.ndimage import minimum_filter, uniform_filter
from torch import Tensor
from torch.nn import functional as F

from bridgecore.pixels import blur, luma

LEVELS = 4
_BINOMIAL = [1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16]


def dark_channel_dehaze(pictures: Tensor) -> Tensor:
    """He et al. (2009): 15-pixel patches, ω = 0.95 and a floor of 0.1, with a guided filter."""
    return torch.stack([torch.from_numpy(_dehazed(picture)) for picture in pictures.numpy()])


def _dehazed(picture: np.ndarray) -> np.ndarray:
    def mean(values: np.ndarray) -> np.ndarray:
        return uniform_filter(values, 81)

    dark, grey = minimum_filter(picture.min(0), 15), picture.mean(0)
    airlight = picture[:, dark >= np.quantile(dark, 0.999)].mean(1).clip(1e-3)[:, None, None]
    rough = 1 - 0.95 * minimum_filter((picture / airlight).min(0), 15)
    level, centre = mean(rough), mean(grey)
    slope = (mean(grey * rough) - centre * level) / (mean(grey**2) - centre**2 + 1e-3)
    through = mean(slope) * grey + mean(level - slope * centre)
    return ((picture - airlight) / through.clip(0.1, 1) + airlight).clip(0, 1)


def pyramid_fusion(visible: Tensor, infrared: Tensor) -> Tensor:
    """In a Laplacian pyramid of brightness, the larger detail and the mean base. Colour is kept."""

    def fuse(both: Tensor, levels: int) -> Tensor:
        if not levels:
            return both.mean(1, keepdim=True)
        coarse = blur(F.pad(both, (2,) * 4, mode="replicate"), _BINOMIAL)[:, :, ::2, ::2]
        one, other = (both - _expanded(coarse, both)).split(1, 1)
        return _expanded(fuse(coarse, levels - 1), both) + torch.where(
            one.abs() >= other.abs(), one, other
        )

    brightness = luma(visible)
    return (visible - brightness + fuse(torch.cat([brightness, luma(infrared)], 1), LEVELS)).clamp(
        0, 1
    )


def _expanded(coarse: Tensor, like: Tensor) -> Tensor:
    padded = F.pad(coarse, (1,) * 4, mode="replicate")
    sparse = padded.new_zeros(*padded.shape[:2], *(2 * n for n in padded.shape[2:]))
    sparse[:, :, ::2, ::2] = 4 * padded
    return blur(sparse, _BINOMIAL)[:, :, : like.shape[2], : like.shape[3]]
