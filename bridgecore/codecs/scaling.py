"""Stored samples as tensors of about unit size, channels first, and back."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from bridgecore.data.domains import Domain, cast
from bridgecore.data.pictures import readings
from bridgecore.data.samples import Samples
from bridgecore.devices import upload

if TYPE_CHECKING:  # translating needs no HDF5
    from bridgecore.data.supervision import Rows, Supervision


class Scaling(nn.Module):
    def __init__(self, domain: Domain) -> None:
        super().__init__()
        self.domain = domain
        #: Voxels and 8-bit pictures span [−1, 1] by definition. Other data may exceed what
        #: training saw.
        self.bounded = domain.kind != "vector" and domain.dtype in ("uint8", "bool")
        half = 0.5 if domain.dtype == "bool" else 127.5
        # Double precision keeps the detail of values far from zero, such as timestamps.
        self.working = torch.float64 if np.dtype(domain.dtype).itemsize > 4 else torch.float32
        self.centre: Tensor
        self.scale: Tensor
        for name in ("centre", "scale"):
            self.register_buffer(name, torch.full((domain.channels,), half, dtype=self.working))
        #: (2, channels), in stored units: outputs are held to these, if they are set.
        self.bounds: Tensor | None
        self.register_buffer("bounds", None)

    def fit(self, samples: Samples, rows: np.ndarray) -> None:
        """Standardise each feature of vectors. Map each picture channel's range to [−1, 1]."""
        if self.bounded:
            return
        count, parts, origin = 0, [], samples[rows[0]].reshape(-1, self.domain.channels)[0]
        for batch in samples.batches(np.sort(rows)):
            values = self._clean(samples.take(batch)).reshape(-1, self.domain.channels)
            values = values.astype(np.float64) - origin
            parts.append([values.min(0), values.max(0), values.sum(0), (values**2).sum(0)])
            count += len(values)
        lows, highs, sums, squares = np.stack(parts, 1)
        if self.domain.kind != "vector":
            centre, scale = (highs.max(0) + lows.min(0)) / 2, (highs.max(0) - lows.min(0)) / 2
        else:
            centre = sums.sum(0) / count
            scale = np.sqrt((squares.sum(0) / count - centre**2).clip(0))
        self.centre.copy_(torch.from_numpy(centre + origin))
        self.scale.copy_(torch.from_numpy(scale))

    def read(self, samples: np.ndarray | Tensor) -> Tensor:
        """Stored samples → (B, C, *size) on this module's device. A tensor is used up."""
        if isinstance(samples, np.ndarray):
            samples = upload(self._clean(samples), self.scale.device)
        values = samples.to(self.working)
        values = values if self.domain.tail else values[..., None]
        # A feature that never varied has scale 0: it reads as 0, and decodes to its constant.
        gain = torch.where(self.scale > 0, 1 / self.scale, 0)
        return values.sub_(self.centre).mul_(gain).float().movedim(-1, 1)

    def restored(self, batch: Tensor) -> Tensor:
        """Back in the stored units and shape."""
        values = batch.movedim(1, -1).to(self.working) * self.scale + self.centre
        if self.bounds is not None:
            values = values.clamp(self.bounds[0], self.bounds[1])
        return values if self.domain.tail else values[..., 0]

    def write(self, batch: Tensor) -> np.ndarray:
        return np.ascontiguousarray(cast(self.restored(batch).cpu().numpy(), self.domain.dtype))

    def _clean(self, samples: np.ndarray) -> np.ndarray:
        return readings(samples) if self.domain.depth else samples


def fit_scaling(scaling: Scaling, data: "Supervision", rows: "Rows", side: str) -> Scaling:
    scaling.fit(data.samples[side], rows.marginal("source" if side == "guide" else side))
    return scaling
