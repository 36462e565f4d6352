"""The range that a vector's outputs are held to."""

import numpy as np

from bridgecore.data.samples import Samples

#: Fewer rows than this say little about where a column ends, and fewer than that about its sign.
FEWEST_FOR_RANGE, FEWEST_FOR_SIGN = 50, 20
#: A column whose least or greatest value occurs this often ends there.
PILE = 3


def fit_bounds(samples: Samples, rows: np.ndarray, open_ends: tuple[bool, bool]) -> np.ndarray:
    """(2, D): each column's least and greatest value among these rows.

    An open end lies 20 ranges farther out, but never past a value on which rows pile up, never
    past 0, and for shares never past 1.
    """
    parts, width = list(samples.batches(np.sort(rows))), samples.domain.channels
    found = [(v.min(0), v.max(0)) for v in (samples.take(p).reshape(-1, width) for p in parts)]
    low, high = np.min(found, (0, 1)).astype(float), np.max(found, (0, 1)).astype(float)
    ends = np.stack([low, high])
    piles = sum((samples.take(p).reshape(-1, 1, width) == ends).sum(0) for p in parts) >= PILE
    wide, signed = ends + np.outer([-20, 20], high - low), len(rows) >= FEWEST_FOR_SIGN
    wide[0] = np.where((low >= 0) & (signed or low.min() >= 0), wide[0].clip(0), wide[0])
    wide[1] = np.where((high <= 0) & (signed or high.max() <= 0), wide[1].clip(max=0), wide[1])
    if low.min() >= 0 and high.max() <= 1:
        wide = wide.clip(max=1)
    opened = np.array(open_ends)[:, None] | (len(rows) < FEWEST_FOR_RANGE)
    return np.where(opened & ~piles, wide, ends)
