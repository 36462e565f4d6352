"""The range that outputs are held to."""

import numpy as np

from bridgecore.data.ranges import extremes
from bridgecore.data.samples import Samples
from bridgecore.missing import as_floats
from bridgecore.modalities.domains import Domain

#: Fewer rows than this say little about where a column ends, and fewer than that about its sign.
FEWEST_FOR_RANGE, FEWEST_FOR_SIGN = 50, 20
#: A column whose least or greatest value occurs in this many samples ends there.
PILE = 3


def sample_ends(batch: np.ndarray, domain: Domain) -> np.ndarray:
    """(2, B, C): each sample's least and greatest values. 8-bit pictures pool their channels."""
    if domain.modality.tabular:
        return np.broadcast_to(
            rows := as_floats(batch, domain.nodata).reshape(len(batch), -1), (2, *rows.shape)
        )
    if batch.dtype.itemsize == 1 and not domain.nodata:
        flat = batch.reshape(len(batch), -1, 1)
        return np.stack([flat.min(1), flat.max(1)]).astype(float).repeat(domain.channels, 2)
    tables = as_floats(batch, domain.nodata).reshape(len(batch), -1, domain.channels)
    return np.stack(list(map(extremes, tables)), 1)


def widened(ends: np.ndarray, own: np.ndarray) -> np.ndarray:
    """(2, C) ends that also take in a batch's `sample_ends`."""
    return extremes(np.r_[ends, extremes(own[0]), extremes(own[1])])


def fit_bounds(
    samples: Samples, domain: Domain, rows: np.ndarray, open_ends: tuple[bool, bool]
) -> np.ndarray:
    """(2, C): each column's or channel's least and greatest value among these rows.

    An open end lies 20 ranges farther out, but never past a value on which rows pile up, never
    past 0, and for shares never past 1.
    """
    ends, counts = np.full((2, domain.channels), np.nan), np.zeros((2, domain.channels))
    for part in samples.batches(np.sort(rows)):
        own = sample_ends(samples.take(part), domain)
        before, ends = ends, widened(ends, own)
        counts = counts * (before == ends) + (own == ends[:, None]).sum(1)
    low, high = ends
    signed = len(rows) >= FEWEST_FOR_SIGN or not domain.modality.tabular
    with np.errstate(over="ignore"):
        wide = np.nan_to_num(ends + np.outer([-20, 20], high - low), nan=np.nan)
    wide[0] = np.where((low >= 0) & (signed or not (low < 0).any()), wide[0].clip(0), wide[0])
    wide[1] = np.where((high <= 0) & (signed or not (high > 0).any()), wide[1].clip(max=0), wide[1])
    if not ((low < 0) | (high > 1)).any():
        wide = wide.clip(max=1)
    opened = np.array(open_ends)[:, None] | (len(rows) < FEWEST_FOR_RANGE)
    return np.where(opened & (counts < PILE), wide, ends)
