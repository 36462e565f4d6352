"""Collects metrics over batches of outputs, in bounded memory."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from bridgecore.devices import pick_device
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.metrics import image, regression, shape
from bridgecore.metrics.catalogue import METRICS
from bridgecore.metrics.distribution import median_distance, mmd2, sliced_wasserstein
from bridgecore.metrics.histogram import histogram, total_variation
from bridgecore.metrics.inception import frechet_distance, inception_score, load_inception
from bridgecore.metrics.perceptual import load_lpips
from bridgecore.metrics.weights import UnavailableError
from bridgecore.missing import as_floats
from bridgecore.modalities.domains import Domain
from bridgecore.pixels import filled

#: Pixels that pass through a pretrained network at once.
NETWORK_PIXELS = 2**17


@torch.no_grad()
def _lpips(outputs: Tensor, truths: Tensor) -> Tensor:
    count = max(1, NETWORK_PIXELS // truths[0, 0].numel())
    parts = map(load_lpips(pick_device()), outputs.split(count), truths.split(count))
    return torch.cat(list(parts)).double().cpu()


def _mean_error(outputs: Tensor, truths: Tensor, power: int) -> Tensor:
    return (outputs - truths).abs_().pow_(power).flatten(1).nanmean(1)


#: PSNR is the squared error until all pictures are in.
PAIRED: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "psnr": partial(_mean_error, power=2),
    "ssim": image.ssim,
    "lpips": _lpips,
    "l1": partial(_mean_error, power=1),
    "mse": partial(_mean_error, power=2),
    "iou": shape.iou,
    "chamfer": shape.chamfer,
}
#: Those of them that need all samples at once, and are undefined unless the truths vary.
TOGETHER = {"r2": regression.r2, "foscttm": regression.foscttm, "top1": regression.top1}
PAIRED |= TOGETHER
#: Whether each takes the standard Inception weights.
INCEPTION = {"fid": True, "is": True, "fd_tv": False, "is_tv": False}
MOST_POINTS = 5000
MOST_KERNEL_POINTS = 2000


def usable(names: Iterable[str], domain: Domain) -> tuple[list[str], dict[str, str]]:
    """The metrics that can be measured, and why each of the others is unavailable."""
    found, missing = [], {}
    for name in dict.fromkeys(names):
        if name not in METRICS:
            raise unknown("metric", name, METRICS)
        if name not in (fitting := domain.modality.metrics + domain.modality.extra_metrics):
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


def is_paired(name: str) -> bool:
    """Whether a metric compares each output with its own truth."""
    return name in PAIRED or bool(name in METRICS and METRICS[name].measure)


def as_tensor(batch: np.ndarray, peak: float = 1.0, kind: str = "") -> Tensor:
    """Samples of the modality `kind` as (B, C, *size), in double precision, with NaN in their
    gaps. Each view counts as a picture. Voxels stay as they are."""
    if (domain := Domain.of(batch, kind)).modality.binary:
        return torch.tensor(batch)
    batch = batch.reshape(-1, *batch.shape[2:]) if domain.modality.unordered else batch
    values = torch.from_numpy(as_floats(batch)).div_(peak)
    return (values if domain.tail else values[..., None]).movedim(-1, 1).contiguous()


class SampleMetrics:
    """Per-sample metrics of outputs against their own truths, where both have values."""

    def __init__(self, names: Iterable[str], black: float = 0.0) -> None:
        self.names, self.black = [name for name in names if is_paired(name)], black
        #: How many values the truths have, and how many of those the outputs lack.
        self.known = self.lacking = 0
        self._parts: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, outputs: Tensor, truths: Tensor) -> None:
        known, lacking = ~truths.isnan(), outputs.isnan()
        self.known += int(known.sum())
        self.lacking += int((known & lacking).sum())
        truths = truths.masked_fill(lacking, torch.nan) if lacking.any() else truths
        for name in self.names:
            if name == "lpips":
                real = filled(truths) - self.black
                self._parts[name].append(
                    _lpips(real.where(truths.isnan(), outputs - self.black), real)
                )
            elif name not in TOGETHER:
                self._parts[name].append((METRICS[name].measure or PAIRED[name])(outputs, truths))
        if {"psnr", "ssim"} & set(self.names):
            self._parts["blank"].append(image.is_blank(truths))
        if TOGETHER.keys() & set(self.names):
            self._parts["outputs"].append(outputs)
            self._parts["truths"].append(truths)

    def per_sample(self) -> dict[str, Tensor]:
        """NaN for a sample that a metric leaves out."""
        found = {name: torch.cat(parts) for name, parts in self._parts.items()}
        if "psnr" in found:
            found["psnr"] = image.psnr(found["psnr"], found["blank"])
        if "ssim" in found and not found["ssim"][~found["blank"]].isnan().all():
            found["ssim"] = found["ssim"].masked_fill(found["blank"], torch.nan)
        if "truths" in found and regression.varied(found["truths"]).any():
            wanted = TOGETHER.keys() & set(self.names)
            found |= {name: TOGETHER[name](found["outputs"], found["truths"]) for name in wanted}
        return {n: found[n] for n in self.names if n in found and not found[n].isnan().all()}

    def means(self) -> dict[str, float]:
        return means_of(self.per_sample())


def means_of(per_sample: dict[str, Tensor]) -> dict[str, float]:
    return {name: float(values.nanmean()) for name, values in per_sample.items()}


class SetMetrics:
    """A set, as the metrics on whole sets need it: vectors or grids themselves, or random patches
    and Inception features of `count` pictures."""

    def __init__(self, count: int, names: Iterable[str], black: float = 0.0) -> None:
        self.black, self.prints = black, list[bytes]()
        self.per_picture, self.names = math.ceil(MOST_POINTS / count), set(names)
        self.generator = torch.Generator().manual_seed(0)
        self.parts: list[Tensor] = []
        self.levels = torch.zeros(1, dtype=torch.long)
        self.seen: dict[bool, list[tuple[Tensor, Tensor]]] = {
            standard: [] for name, standard in INCEPTION.items() if name in self.names
        }

    def add(self, batch: Tensor) -> None:
        if not batch.is_floating_point():
            self.parts.append(batch)
        elif batch.ndim == 4:
            self.parts.append(image.patches(batch, self.per_picture, self.generator))
        else:
            self.parts.append(batch.flatten(1))
        if "copies" in self.names:
            self.prints += [hashlib.blake2b(each.numpy().tobytes()).digest() for each in batch]
        if self.seen or "histogram" in self.names:
            batch = filled(batch) - self.black
        if "histogram" in self.names:
            self.levels = self.levels + histogram(batch)
        for standard, seen in self.seen.items():
            seen += map(load_inception(standard, pick_device()), batch.split(8))

    def points(self) -> Tensor:
        return torch.cat(self.parts)

    def distances(self, real: "SetMetrics") -> dict[str, float]:
        """SWD and MMD², between random samples of equal size."""
        sets = [self.points(), real.points()]
        if sets[0].is_floating_point():  # only points without a gap
            sets = [each[~each.isnan().any(1)] for each in sets]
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

    def likeness(self, truths: "SetMetrics") -> dict[str, float]:
        """Distances to the truths. Where the sets correspond, they must be in the same order."""
        scores = {}
        if self.prints and self is not truths:
            scores["copies"] = fmean(map(set(truths.prints).__contains__, self.prints))
        if "histogram" in self.names:
            scores["histogram"] = total_variation(self.levels, truths.levels)
        for name in self.names & INCEPTION.keys():
            made, real = (
                [torch.cat(parts) for parts in zip(*whole.seen[INCEPTION[name]], strict=True)]
                for whole in (self, truths)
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
