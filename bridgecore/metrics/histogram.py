"""The distance between the pooled grey levels of two sets of pictures."""

import torch
from torch import Tensor

from bridgecore.metrics.image import grey_levels

#: Levels up to this are left out, as in DARB. The black around them would outweigh the rest.
FLOOR = 9


def histogram(pictures: Tensor) -> Tensor:
    """Counts of the levels above the floor, for pictures with a peak of 1."""
    return torch.bincount(grey_levels(pictures).long().flatten(), minlength=256)[FLOOR + 1 :]


def total_variation(first: Tensor, second: Tensor) -> float:
    if not (first.any() and second.any()):
        return float(first.any() != second.any())
    return float((first.double() / first.sum() - second.double() / second.sum()).abs().sum() / 2)
