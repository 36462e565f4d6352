"""Collects metrics over batches of outputs, in bounded memory."""

import math
from collections.abc import Callable, Iterable
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from bridgecore.data.domains import Domain
from bridgecore.devices import pick_device
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.metrics import errors, image, regression, shape
from bridgecore.metrics.distribution import median_distance, mmd2, sliced_wasserstein
from bridgecore.metrics.histogram import histogram, total_variation
from bridgecore.metrics.inception import frechet_distance, inception_score, load_inception
from bridgecore.metrics.perceptual import load_lpips
from bridgecore.metrics.weights import UnavailableError

#: Pixels that pass through a pretrained network at once.
NETWORK_PIXELS = 2**17


@torch.no_grad()
def _lpips(outputs: Tensor, truths: Tensor) -> Tensor:
    count = max(1, NETWORK_PIXELS // truths[0, 0].numel())
    parts = map(load_lpips(pick_device()), outputs.split(count), truths.split(count))
    return torch.cat(list(parts)).double().cpu()


PAIRED: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "psnr": image.psnr,
    "ssim": image.ssim,
    "lpips": _lpips,
    "l1": errors.l1,
    "mse": errors.mse,
    "iou": shape.iou,
    "chamfer": shape.chamfer,
}
#: Those of them that need all samples at once, and are undefined unless the truths vary.
TOGETHER = {"r2": regression.r2, "foscttm": regression.foscttm, "top1": regression.top1}
PAIRED |= TOGETHER
#: Whether each takes the standard Inception weights.
INCEPTION = {"fid": True, "is": True, "fd_tv": False, "is_tv": False}
_PICTURES = ("psnr", "ssim", "l1", "mse", "swd", "mmd2", "lpips", "histogram", *INCEPTION)
#: By kind of sample, the metrics that apply, and those that need neither weights nor asking.
FITTING = {
    "vector": (*TOGETHER, "mse", "l1", "swd", "mmd2"),
    "image": _PICTURES,
    "views": _PICTURES,
    "voxels": ("iou", "chamfer", "nna"),
}
USUAL = (
    FITTING
    | {"vector": (*TOGETHER, "mse", "swd", "mmd2")}
    | dict.fromkeys(("image", "views"), _PICTURES[:5])
)
MOST_POINTS = 5000
MOST_KERNEL_POINTS = 2000


def usable(names: Iterable[str], domain: Domain) -> tuple[list[str], dict[str, str]]:
    """The metrics that can be measured, and why each of the others is unavailable."""
    found, missing = [], {}
    for name in dict.fromkeys(names):
        if name not in (known := {each for kind in FITTING.values() for each in kind}):
            raise unknown("metric", name, known)
        if name not in (fitting := FITTING[domain.kind]):
            raise BridgecoreError(f"{name} does not take {domain}; choose from {','.join(fitting)}")
        try:
            if name == "lpips":
                load_lpips(pick_device())
            elif name in INCEPTION:
                load_inception(INCEPTION[name], pick_device())
            found.append(name)
        except UnavailableError as error:
            missing[name] = str(error)
    return found, missing


def peak_of(batches: Iterable[np.ndarray]) -> float:
    """The full scale of pictures: their type's for 8 and 16 bits, 1 for values within [0, 1],
    and otherwise the range of their values."""
    low, high = math.inf, -math.inf
    for batch in batches:
        if batch.ndim < 3 or batch.dtype == bool:
            return 1.0
        if batch.dtype.kind == "u" and batch.dtype.itemsize <= 2:
            return float(np.iinfo(batch.dtype).max)
        low, high = min(low, float(batch.min())), max(high, float(batch.max()))
    return 1.0 if (low >= 0 and high <= 1) or low == high else high - low


def as_tensor(batch: np.ndarray, peak: float = 1.0) -> Tensor:
    """Stored samples as (B, D) or (B, C, H, W), in double precision. Each view counts as a
    picture. Voxels stay as they are."""
    if Domain(batch.dtype.name, batch.shape[1:]).kind == "voxels":
        return torch.tensor(batch)
    batch = batch.reshape(-1, *batch.shape[2:]) if batch.ndim == 5 else batch
    values = torch.from_numpy(batch.astype(np.float64) / peak)
    return (values[..., None] if batch.ndim in (1, 3) else values).movedim(-1, 1).contiguous()


class Tally:
    """Per-sample metrics of outputs against their own truths."""

    def __init__(self, names: Iterable[str]) -> None:
        self.values: dict[str, list[Tensor]] = {n: [] for n in names if n in PAIRED}
        self._waiting: list[tuple[Tensor, Tensor]] = []

    def add(self, outputs: Tensor, truths: Tensor) -> None:
        for name, values in self.values.items():
            if name not in TOGETHER:
                values.append(PAIRED[name](outputs, truths))
        if self.values.keys() & TOGETHER:
            self._waiting.append((outputs, truths))

    def means(self) -> dict[str, float]:
        if self._waiting:
            outputs, truths = map(torch.cat, zip(*self._waiting, strict=True))
            self._waiting = []
            for name in self.values.keys() & TOGETHER if regression.varied(truths).any() else ():
                self.values[name] = [TOGETHER[name](outputs, truths)]
        return {name: float(torch.cat(v).mean()) for name, v in self.values.items() if v}


class Cloud:
    """A set, as the metrics on whole sets need it: vectors or grids themselves, or random patches
    and Inception features of `count` pictures."""

    def __init__(self, count: int, names: Iterable[str]) -> None:
        self.per_picture, self.names = math.ceil(MOST_POINTS / count), set(names)
        self.generator = torch.Generator().manual_seed(0)
        self.parts: list[Tensor] = []
        self.levels = torch.zeros(1, dtype=torch.long)
        self.seen: dict[bool, list[tuple[Tensor, Tensor]]] = {
            standard: [] for name, standard in INCEPTION.items() if name in self.names
        }

    def add(self, batch: Tensor) -> None:
        pictures = batch.ndim > 2 and batch.is_floating_point()
        self.parts.append(
            image.patches(batch, self.per_picture, self.generator) if pictures else batch
        )
        if "histogram" in self.names:
            self.levels = self.levels + histogram(batch)
        for standard, seen in self.seen.items():
            seen += map(load_inception(standard, pick_device()), batch.split(8))

    def points(self) -> Tensor:
        return torch.cat(self.parts)

    def distances(self, real: "Cloud") -> dict[str, float]:
        """SWD and MMD², between random samples of equal size."""
        sets = (self.points(), real.points())
        count = min(MOST_POINTS, *map(len, sets))
        if count < 2:
            return {}
        generator = torch.Generator().manual_seed(0)
        x, y = (each[torch.randperm(len(each), generator=generator)[:count]] for each in sets)
        few = slice(MOST_KERNEL_POINTS)
        measures: dict[str, Callable[[], float]] = {
            "swd": lambda: sliced_wasserstein(x, y),
            "mmd2": lambda: mmd2(x[few], y[few], median_distance(y)),
        }
        return {name: measure() for name, measure in measures.items() if name in self.names}

    def likeness(self, truths: "Cloud") -> dict[str, float]:
        """Distances to the truths. Where the sets correspond, they must be in the same order."""
        scores = {}
        if "histogram" in self.names:
            scores["histogram"] = total_variation(self.levels, truths.levels)
        for name in self.names & INCEPTION.keys():
            made, real = (
                [torch.cat(parts) for parts in zip(*cloud.seen[INCEPTION[name]], strict=True)]
                for cloud in (self, truths)
            )
            if name.startswith("is"):
                scores[name] = inception_score(made[1])
            elif self is not truths and (count := min(len(made[0]), len(real[0]))) > 1:
                scores[name] = frechet_distance(*(_evenly(f[0], count) for f in (made, real)))
        if "nna" in self.names and (count := min(len(self.points()), len(truths.points()))) > 3:
            # A good output sits next to its own truth, so the two never meet.
            order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
            halves = order[: count // 2 * 2].view(2, -1)
            ours, theirs = (_evenly(c.points(), count).to(pick_device()) for c in (self, truths))
            ways = [halves] if self is truths else [halves, halves.flip(0)]
            scores["nna"] = fmean(
                shape.nearest_neighbour_accuracy(ours[a], theirs[b]) for a, b in ways
            )
        return scores


def _evenly(rows: Tensor, count: int) -> Tensor:
    return rows[torch.arange(count) * len(rows) // count]
