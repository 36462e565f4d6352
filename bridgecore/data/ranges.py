"""The range of some values, without their gaps and outliers.

An outlier, such as a hot pixel or an untagged −9999, lies far from the bulk with nothing in
between. A long tail, such as that of bright spots, belongs to the range.
"""

from collections.abc import Callable, Iterable

import numpy as np

from bridgecore.missing import as_floats

#: The bulk leaves out this share at each end. Fewer values than this have no outliers.
TAIL, FEWEST = 0.02, 10
#: The fences start this many widths of the bulk from its middle. Vectors' heavy tails are signal.
REACH = {"pictures": 4.0, "vectors": 50.0}
#: They move out to this many times the farthest value within, and at most this many times as far.
STRIDE, FARTHEST = 4, 25
#: The values that they are judged by.
SAMPLED = 2**18
Batches = Callable[[], Iterable[np.ndarray]]


def fences(table: np.ndarray, reach: float) -> np.ndarray:
    """(2, C): per column of (N, C) floats, the values beyond which outliers lie."""
    ordered, columns = np.sort(table.T / 2, 1), np.arange(table.shape[1])  # halves never overflow
    known = ~np.isnan(ordered)
    new = known & np.c_[known[:, :1], ordered[:, 1:] != ordered[:, :-1]]
    bulks = []
    # One far value may fill a large share, but is few among the distinct ones.
    for counted, factor in ((known, 1), (new, FARTHEST)):
        ranks = counted.cumsum(1)
        trimmed = np.ceil(TAIL * (count := ranks[:, -1:]))
        low, high = (
            ordered[columns, (ranks > at).argmax(1)] for at in (trimmed, count - trimmed - 1)
        )
        with np.errstate(over="ignore"):
            width = np.where((high > low) & (count[:, 0] >= FEWEST), (high - low) * factor, np.inf)
        bulks.append([low / 2 + high / 2, width])
    middle, width = np.nan_to_num(
        np.where(bulks[1][1] < bulks[0][1], bulks[1], bulks[0]), posinf=np.inf
    )
    with np.errstate(over="ignore"):
        distances, far = abs(ordered - middle[:, None]), reach * width
        for _ in range(3):
            within = distances.max(1, initial=0, where=distances <= far[:, None])
            far = np.maximum(far, np.minimum(STRIDE * within, FARTHEST * reach * width))
        return 2 * np.stack([middle - far, middle + far])


def thinned(batch: np.ndarray, columns: int, count: int) -> np.ndarray:
    """(N, columns) floats: this batch's part of a sample of all `count` samples' values."""
    rows = batch.reshape(len(batch), -1, columns)
    step = rows.shape[1] // max(SAMPLED // (count * columns), 16)
    # An odd step meets every column of most pictures.
    return as_floats(rows[:, :: step | 1].reshape(-1, columns))


def extremes(table: np.ndarray) -> np.ndarray:
    """(2, C) of (N, C), or NaN for a column without a value."""
    across = np.ascontiguousarray(table.T) if table.shape[1] < 8 else table.T  # far faster
    return np.stack([np.fmin.reduce(across, 1), np.fmax.reduce(across, 1)])


def within(table: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.where((table >= ends[0]) & (table <= ends[1]), table, np.nan)


def usual_extremes(table: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """(2, 2, C): `extremes`, and those within the limits."""
    ends = extremes(table)
    beyond = (ends[0] < limits[0]).any() or (ends[1] > limits[1]).any()
    return np.stack([ends, extremes(within(table, limits)) if beyond else ends])


def range_of(batches: Batches, count: int) -> tuple[float, float]:
    """Of `count` pictures, over all channels. It depends on neither their order nor batching."""
    ends = fences(
        np.concatenate([thinned(each, 1, count) for each in batches()]), REACH["pictures"]
    )
    found = [usual_extremes(as_floats(each).reshape(-1, 1), ends)[1] for each in batches()]
    low, high = np.nan_to_num(extremes(np.concatenate(found))[:, 0])
    return float(low), float(high)
