"""Resampling, shared by the bridges, the networks and the bicubic control."""

from torch import Tensor
from torch.nn import functional as F


def resize(batch: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bicubic resampling of (B, C, H, W) with Pillow's kernel. Any batch of that size stays."""
    if tuple(batch.shape[2:]) == size:
        return batch
    return F.interpolate(batch, size, mode="bicubic", antialias=True)
