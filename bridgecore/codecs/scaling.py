"""Stored samples as tensors of about unit size, channels first, and back."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from bridgecore.codecs.buffers import Defaulted
from bridgecore.data.ranges import REACH, SAMPLED, extremes, fences, thinned, usual_extremes, within
from bridgecore.data.samples import Samples
from bridgecore.devices import upload
from bridgecore.missing import as_floats, coded, is_missing, masked, with_gaps
from bridgecore.modalities.domains import Domain, cast

if TYPE_CHECKING:  # translating needs no HDF5
    from bridgecore.data.supervision import Rows, Supervision

#: Values are squashed from this many times the distance of the farthest one that is no outlier.
KNEE = 2
#: A vector's gaps are filled from this many principal axes, in this many rounds.
AXES, ROUNDS = 16, 24


class Scaling(Defaulted):
    centre: Tensor
    scale: Tensor
    #: Per channel, the scaled size from which values are squashed, so that none swamps the rest.
    knee: Tensor
    #: (2, channels), in stored units: outputs are held to these. NaN where no value was ever seen.
    bounds: Tensor
    #: For vectors, (channels, AXES): the principal axes, shrunk as far as they are noise.
    axes: Tensor
    #: False for a model of before format 3, which took a missing depth for a depth of 0.
    mends: Tensor

    def __init__(self, domain: Domain) -> None:
        super().__init__()
        self.domain, count, dtype = domain, domain.channels, np.dtype(domain.dtype)
        #: Voxels and 8-bit pictures span [−1, 1] by definition. Other data may exceed what
        #: training saw.
        self.bounded = not domain.modality.tabular and domain.dtype in ("uint8", "bool")
        half = 0.5 if domain.dtype == "bool" else 127.5
        # Double precision keeps the detail of values far from zero, and holds any difference.
        self.working = torch.float64 if dtype.itemsize > 2 else torch.float32
        for name in ("centre", "scale"):
            self.register_buffer(name, torch.full((count,), half, dtype=self.working))
        self.add_buffer("knee", torch.full((count,), torch.inf))
        self.add_buffer(
            "bounds", self.scale.new_tensor([[-torch.inf], [torch.inf]]).repeat(1, count)
        )
        self.add_buffer("axes", torch.zeros(count, AXES * domain.modality.tabular))
        self.add_buffer("mends", torch.tensor(False))
        self._squashes = self._zeroes = False

    @property
    def nodata(self) -> tuple[float, ...]:
        return () if self._zeroes else self.domain.nodata

    @property
    def marker(self) -> float | None:
        """What stands for a gap in an output, if anything can."""
        return np.nan if np.dtype(self.domain.dtype).kind == "f" else next(iter(self.nodata), None)

    def fit(self, samples: Samples, rows: np.ndarray) -> None:
        """Standardise each feature of vectors. Map each picture channel's range to [−1, 1].
        Neither gaps nor outliers count."""
        self.mends.fill_(True)
        self._note_buffers()
        if self.bounded:
            return
        vector, columns = self.domain.modality.tabular, self.domain.channels

        def batches(rows: np.ndarray) -> Iterator[np.ndarray]:
            found = map(samples.take, samples.batches(np.sort(rows)))
            return (masked(batch, self.domain.nodata) for batch in found)

        few = rows[: max(256, SAMPLED // columns if vector else 0)]
        sample = np.concatenate([thinned(batch, columns, len(few)) for batch in batches(few)])
        limits = fences(sample, REACH["vectors" if vector else "pictures"])

        def tables() -> Iterator[np.ndarray]:
            return (as_floats(batch).reshape(-1, columns) for batch in batches(rows))

        found = np.concatenate([usual_extremes(table, limits) for table in tables()], 1)
        full, ends = map(extremes, found)
        low, high = np.nan_to_num(ends)
        centre, scale, reach = low / 2 + high / 2, high / 2 - low / 2, np.ones(columns)
        if vector:
            unit, sums = np.where(scale > 0, scale, 1), np.zeros((3, columns))
            for table in tables():
                shares = (within(table, limits) / 2 - centre / 2) / unit * 2
                sums += [(shares == shares).sum(0), np.nansum(shares, 0), np.nansum(shares**2, 0)]
            mean, square = sums[1:] / sums[0].clip(1)
            deviation = np.sqrt((square - mean**2).clip(1e-12))
            centre, scale, reach = centre + mean * scale, deviation * scale, 2 / deviation
            reach[(full == ends).all(0) | np.isnan(full[0])] = np.inf
        for buffer, values in (
            (self.centre, centre),
            (self.scale, scale),
            (self.knee, KNEE * reach),
        ):
            buffer.copy_(torch.from_numpy(values))
        self._note_buffers()
        if vector:
            self._fit_axes(self.read(np.concatenate([*map(as_floats, batches(few[:2048]))])))

    def read(self, samples: np.ndarray | Tensor, holed: bool = False) -> Tensor:
        """Stored samples → (B, C, *size) on this module's device, with their gaps filled from what
        lies around them. A tensor is used up, and searched for gaps only if `holed` or the domain
        has some."""
        if isinstance(samples, np.ndarray):
            possible = self.nodata or samples.dtype.kind == "f" or np.ma.isMaskedArray(samples)
            if holed := bool(possible and is_missing(samples, self.nodata).any()):
                samples = as_floats(samples, self.nodata)
            samples = upload(np.ma.getdata(samples), self.scale.device)
        else:
            holed |= self.domain.gaps
        values = samples.to(self.working)
        values = values * (values != 65535) if self._zeroes else values
        gaps = self.gaps(values) if holed else None
        values = values if self.domain.tail else values[..., None]
        # Halves cannot overflow. A feature that never varied has scale 0: it reads as 0, and
        # decodes to its constant.
        unit = torch.where(self.scale > 0, self.scale / 2, torch.inf)
        values = values.mul_(0.5).sub_(self.centre / 2).div_(unit)
        if self._squashes:
            values = self._beyond_knee(values, lambda far: far.clamp(max=1e38).log1p().log1p())
        values = values.float().movedim(-1, 1)
        return values if gaps is None else self._filled(values, gaps)

    def gaps(self, samples: np.ndarray | Tensor) -> Tensor:
        """(B, C, *size): which values of stored samples are missing."""
        found = is_missing(samples, self.nodata)
        found = upload(found, self.scale.device) if isinstance(found, np.ndarray) else found
        return (found if self.domain.tail else found[..., None]).movedim(-1, 1)

    def restored(self, batch: Tensor) -> Tensor:
        """Back in the stored units and shape."""
        values = batch.movedim(1, -1).to(self.working)
        if self._squashes:
            values = self._beyond_knee(
                values, lambda far: (far.clamp(max=4.48).exp() - 1).exp() - 1
            )
        values = 2 * (values * (self.scale / 2) + self.centre / 2)
        values = values.maximum(self.bounds[0]).minimum(self.bounds[1])
        return values if self.domain.tail else values[..., 0]

    def write(self, batch: Tensor) -> np.ndarray:
        values = self.restored(batch).cpu().numpy()
        if not (self.nodata and np.dtype(self.domain.dtype).kind in "iu"):
            return np.ascontiguousarray(cast(values, self.domain.dtype))
        stored = cast(np.nan_to_num(values), self.domain.dtype)
        for code in self.nodata[1:]:
            stored = coded(stored, code)
        return np.ascontiguousarray(coded(with_gaps(stored, np.isnan(values)), self.nodata[0]))

    def _beyond_knee(self, values: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        knee = self.knee.to(values)
        bent = values.sign() * (knee + change((values.abs() - knee).clamp(min=0)))
        return torch.where(values.abs() > knee, bent, values)

    def _filled(self, values: Tensor, gaps: Tensor) -> Tensor:
        values = self.domain.modality.filled(values, gaps)
        # This tends to the gaps' mean given the rest, under probabilistic PCA.
        with torch.autocast(values.device.type, enabled=False):
            for _ in range(ROUNDS * self.domain.modality.tabular):
                values = torch.where(gaps, values @ self.axes @ self.axes.T, values)
        return values

    def _fit_axes(self, rows: Tensor) -> None:
        rows = rows[: max(256, SAMPLED // rows.shape[1])].cpu()
        _, roots, axes = torch.linalg.svd(rows / len(rows) ** 0.5, full_matrices=False)
        count = min(AXES, len(roots) - 1)
        rest = float(roots[count:].square().sum()) / (rows.shape[1] - count)
        noise = max(rest, rows.shape[1] / len(rows), 0.1)
        shrunk = (1 - noise / roots[:count].square()).clamp(min=0).sqrt()
        self.axes[:, :count] = axes[:count].T * shrunk

    def _note_buffers(self) -> None:
        """So that a step need not wait for the device to tell."""
        self._squashes = bool(self.knee.isfinite().any())
        self._zeroes = self.domain.depth and not self.mends

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._note_buffers()


def fit_scaling(scaling: Scaling, data: "Supervision", rows: "Rows", side: str) -> Scaling:
    scaling.fit(data.samples[side], rows.marginal("source" if side == "guide" else side))
    return scaling
