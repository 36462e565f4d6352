"""What a side's values were like in training, to tell when an input is unlike them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridgecore.codecs.bounds import sample_ends, widened
from bridgecore.codecs.buffers import Defaulted
from bridgecore.codecs.scaling import Scaling
from bridgecore.data.samples import Samples
from bridgecore.missing import as_floats

#: A value is outside from this many ranges beyond training's, and far from this many.
OUTSIDE, FAR = 0.5, 10
#: A sample is so if this share of its values is, zeros aside.
SHARE = 0.25
#: It is faint if its largest value is this many times below any training sample's; and it has
#: other units, this many times.
FAINT, SHRUNK = 10, 100
#: A picture is judged by about this many values.
_JUDGED = 2**16


class Strangeness(NamedTuple):
    #: (B) each: whether a sample is unlike training's; and plainly too large, or too small.
    unlike: np.ndarray
    far: np.ndarray
    shrunk: np.ndarray
    #: (C): in how many samples a column is far.
    columns: np.ndarray


class Familiarity(Defaulted):
    #: (2, C): the ends of the values, and the same without the outliers.
    ends: Tensor
    usual: Tensor
    #: The least of the samples' largest magnitudes, blank ones aside; and how many samples it saw.
    least: Tensor
    count: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name in ("ends", "usual"):
            self.add_buffer(name, torch.full((2, channels), torch.nan, dtype=torch.float64))
        for name in ("least", "count"):
            self.add_buffer(name, torch.zeros((), dtype=torch.float64))

    def fit(self, samples: Samples, rows: np.ndarray, scaling: Scaling) -> None:
        ends, least = np.full(self.ends.shape, np.nan), np.inf
        for part in samples.batches(np.sort(rows)):
            own = sample_ends(samples.take(part), scaling.domain)
            ends = widened(ends, own)
            sizes = np.fmax.reduce(np.fmax(*abs(own)), 1)
            least = sizes.min(initial=least, where=sizes > 0)
        centre, reach = scaling.centre.cpu().numpy(), (scaling.knee * scaling.scale).cpu().numpy()
        usual = np.stack([np.fmax(ends[0], centre - reach), np.fmin(ends[1], centre + reach)])
        self.ends.copy_(torch.from_numpy(ends))
        self.usual.copy_(torch.from_numpy(usual))
        self.least.fill_(least if np.isfinite(least) else 0)
        self.count.fill_(len(rows))

    def of(self, batch: np.ndarray) -> Strangeness:
        """For a batch with its gaps marked. A model that was not fitted finds nothing strange."""
        ends, (low, high) = self.ends.cpu().numpy(), self.usual.cpu().numpy()
        rows = batch.reshape(len(batch), -1, len(low))
        values = as_floats(rows[:, :: (rows[0].size // _JUDGED) | 1])
        with np.errstate(all="ignore"):
            beyond = np.fmax(low - values, values - high) / np.where(high > low, high - low, np.nan)
            beyond[(values == ends[0]) | (values == ends[1])] = 0
        counted = (abs(values) > 0).sum((1, 2)).clip(1)
        outside, far = ((beyond > each).sum((1, 2)) / counted for each in (OUTSIDE, FAR))
        flat = rows.reshape(len(rows), -1)
        sizes = np.fmax(*(abs(as_floats(end)) for end in (flat.min(1), flat.max(1))))
        sizes = np.where(np.isnan(sizes), np.fmax.reduce(abs(values), (1, 2)), sizes)
        faint, shrunk = ((sizes > 0) & (sizes < float(self.least) / k) for k in (FAINT, SHRUNK))
        unlike = faint | (outside > SHARE) | (far > SHARE / 10)
        return Strangeness(unlike, far > SHARE, shrunk, (beyond > FAR).all(1).sum(0))
