"""Patch matching: redraw a picture with real patches of the other side. For registered pictures."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.batch import Batch
from bridgecore.couplings.teachers.base import Resampling
from bridgecore.estimates.cells import nearest, principal_axes
from bridgecore.modalities.domains import Direction
from bridgecore.step import Step

BANK_PATCHES = 8192
BANK_VALUES = 2**22
FEATURES = 32


@dataclass(frozen=True)
class PatchMatching(Resampling, name="patches"):
    title = "patch matching"
    takes = ("image",)

    def invent(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        def create() -> _Bank:
            real, other = (
                step.loader.probe(step.loader.data.train.marginal(side), side, BANK_VALUES)
                for side in (direction.start, direction.end)
            )
            return _Bank(real.sides[direction.start], Resampling().invent(step, direction, other))

        with torch.autocast(step.device.type, enabled=False):
            bank = step.cached(("patches", direction), create)
            return bank.redraw(super().invent(step, direction, batch))


class _Bank:
    def __init__(self, real: Tensor, drafts: Tensor) -> None:
        """`drafts` are typical of what will be redrawn."""
        self.size = int(np.clip(min(real.shape[2:]) // 8, 2, 16))
        self.stride = self.size // 2
        axes = (0, 2, 3)
        self.gain = real.std(axes, keepdim=True) / (drafts.std(axes, keepdim=True) + 1e-3)
        self.shift = real.mean(axes, keepdim=True) - self.gain * drafts.mean(axes, keepdim=True)
        details = self._cut(self._padded(real))[0].flatten(0, 1)
        chosen = np.random.default_rng(0).permutation(len(details))[:BANK_PATCHES]
        self.details = details[chosen].flatten(1)
        self.axes = principal_axes(self.details, FEATURES)
        self.keys = self.details @ self.axes
        taper = torch.hann_window(self.size + 2, periodic=False, device=real.device)[1:-1]
        self.taper = torch.outer(taper, taper).flatten()

    def redraw(self, drafts: Tensor) -> Tensor:
        """Each patch keeps its mean, and takes the detail of the nearest real patch."""
        padded = self._padded(drafts * self.gain + self.shift)
        details, means = self._cut(padded)
        found = nearest(details.flatten(0, 1).flatten(1) @ self.axes, self.keys)
        patches = (self.details[found].view(details.shape) + means) * self.taper
        weights = self.taper.expand(1, patches.shape[1], 1, -1)
        total, cover = (
            F.fold(each.flatten(2).mT, tuple(padded.shape[2:]), self.size, stride=self.stride)
            for each in (patches, weights)
        )
        return (total / cover)[:, :, : drafts.shape[2], : drafts.shape[3]]

    def _padded(self, pictures: Tensor) -> Tensor:
        height, width = (
            max(self.size - n, (self.size - n) % self.stride) for n in pictures.shape[2:]
        )
        return F.pad(pictures, (0, width, 0, height), mode="replicate")

    def _cut(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """(B, patches, C, pixels) without their means, and the means."""
        patches = F.unfold(pictures, self.size, stride=self.stride).mT.unflatten(
            2, (-1, self.size**2)
        )
        means = patches.mean(3, keepdim=True)
        return patches - means, means
