"""Pairs frames by the times in their names."""

import re
from datetime import UTC, datetime
from itertools import groupby

import numpy as np

from bridgecore.data.names import fold, stem
from bridgecore.data.readers import Collection
from bridgecore.errors import BridgecoreError

#: In seconds.
TOLERANCE = 0.1
_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_tT ]?(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)"
    r"(?:[-_.,](\d{1,9})|(\d{3}))?(?!\d)"
)
#: Seconds since 1970, then a fraction: after a point, or as milli-, micro- or nanoseconds.
_EPOCH = re.compile(r"(?<![\d.])([12]\d{9})(?:\.(\d+)|_?((?:\d{3}){1,3}))?(?!\d)")
_SECONDS = re.compile(r"(?<![\d.])(\d+\.\d+)(?!\.?\d)")


def timestamp(name: str) -> float | None:
    """In seconds. A short whole number is no time, since it may count frames."""
    name = stem(name).rpartition("/")[2]
    if date := _DATE.search(name):
        year, month, day, hour, minute, second = map(int, date.groups()[:6])
        try:
            whole = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
        except ValueError:
            return None
        return whole + float(f"0.{date[7] or date[8] or 0}")
    if epoch := _EPOCH.search(name):
        return float(f"{epoch[1]}.{epoch[2] or epoch[3] or 0}")
    return float(found[1]) if (found := _SECONDS.search(name)) else None


def by_time(source: Collection, target: Collection, tolerance: float) -> list[tuple[int, int]]:
    """Frames that are each other's nearest. Where both sides have the same subfolders, which may
    each start their own clock, frames pair only within one."""
    times = [_times(side) for side in (source, target)]
    folders = [[fold(name).rpartition("/")[0] for name in side.names] for side in (source, target)]
    if not set(folders[0]) & set(folders[1]):
        folders = [[""] * len(each) for each in folders]
    ours, theirs = (
        {
            key: np.array(list(rows))
            for key, rows in groupby(
                np.lexsort((when, np.array(where))).tolist(), where.__getitem__
            )
        }
        for when, where in zip(times, folders, strict=True)
    )
    pairs = []
    for key in ours.keys() & theirs.keys():
        one, other = times[0][ours[key]], times[1][theirs[key]]
        there, back = nearest_in(other, one), nearest_in(one, other)
        good = (back[there] == np.arange(len(one))) & (abs(other[there] - one) <= tolerance + 1e-6)
        pairs += list(zip(ours[key][good].tolist(), theirs[key][there[good]].tolist(), strict=True))
    if not pairs:
        raise BridgecoreError(
            f"no frames of {source.path} and {target.path} are within {tolerance:g} s of each"
            " other; check their clocks, or raise --tolerance"
        )
    return pairs


def nearest_in(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the index of the nearest entry of a sorted array."""
    return np.searchsorted(ordered[:-1] + np.diff(ordered) / 2, values)


def _times(collection: Collection) -> np.ndarray:
    times = [timestamp(name) for name in collection.names]
    if None in times:
        raise BridgecoreError(
            f"{collection.label(times.index(None))}: its name holds no time, such as"
            " 1714566605.125, 12.500 or 2024-05-01_12-30-05.125"
        )
    return np.array(times)
