"""Collects metrics over batches of outputs, in bounded memory."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from bridgecore.metrics import errors, image
from bridgecore.metrics.distribution import median_distance, mmd2, sliced_wasserstein

PAIRED: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "psnr": image.psnr,
    "ssim": image.ssim,
    "l1": errors.l1,
    "mse": errors.mse,
}
UNPAIRED = ("swd", "mmd2")
PICTURES_ONLY = ("psnr", "ssim")
MOST_POINTS = 5000
MOST_KERNEL_POINTS = 2000


def peak_of(batches: Iterable[np.ndarray]) -> float:
    """The full scale of pictures: their type's for 8 and 16 bits, 1 for values within [0, 1],
    and otherwise the range of their values."""
    low, high = math.inf, -math.inf
    for batch in batches:
        if batch.ndim < 3:
            return 1.0
        if batch.dtype.kind == "u" and batch.dtype.itemsize <= 2:
            return float(np.iinfo(batch.dtype).max)
        low, high = min(low, float(batch.min())), max(high, float(batch.max()))
    return 1.0 if (low >= 0 and high <= 1) or low == high else high - low


def as_tensor(batch: np.ndarray, peak: float = 1.0) -> Tensor:
    """Stored samples as (B, D) or (B, C, H, W), in double precision."""
    values = torch.from_numpy(batch.astype(np.float64) / peak)
    return (values[..., None] if batch.ndim in (1, 3) else values).movedim(-1, 1).contiguous()


class Tally:
    """Per-sample metrics of outputs against their own truths."""

    def __init__(self, names: Iterable[str]) -> None:
        self.values: dict[str, list[Tensor]] = {name: [] for name in names}

    def add(self, outputs: Tensor, truths: Tensor) -> None:
        for name, values in self.values.items():
            values.append(PAIRED[name](outputs, truths))

    def means(self) -> dict[str, float]:
        return {name: float(torch.cat(v).mean()) for name, v in self.values.items() if v}


class Cloud:
    """A set as points: vectors themselves, or random patches of `count` pictures."""

    def __init__(self, count: int) -> None:
        self.per_picture = math.ceil(MOST_POINTS / count)
        self.generator = torch.Generator().manual_seed(0)
        self.parts: list[Tensor] = []

    def add(self, batch: Tensor) -> None:
        pictures = batch.ndim > 2
        self.parts.append(
            image.patches(batch, self.per_picture, self.generator) if pictures else batch
        )

    def points(self) -> Tensor:
        return torch.cat(self.parts)

    def distances(self, real: "Cloud", names: Iterable[str] = UNPAIRED) -> dict[str, float]:
        """Distances to a real set, between random samples of equal size."""
        sets = (self.points(), real.points())
        count = min(MOST_POINTS, *map(len, sets))
        if count < 2:
            return {}
        generator = torch.Generator().manual_seed(0)
        x, y = (each[torch.randperm(len(each), generator=generator)[:count]] for each in sets)
        few = slice(MOST_KERNEL_POINTS)
        measures = {
            "swd": lambda: sliced_wasserstein(x, y),
            "mmd2": lambda: mmd2(x[few], y[few], median_distance(y)),
        }
        return {name: measures[name]() for name in names}
