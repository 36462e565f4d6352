"""Missing values, or gaps.

A float is missing if it is NaN. Readers give integers with gaps as masked arrays, and a store
holds them as its domain's no-data value.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

#: What depth sensors write for no reading.
NO_READING = (0.0, 65535.0)
#: Tags spell the extreme of a float with few digits, so beyond this they match roughly.
_EXTREME, _ROUGHLY = 1e37, 0.999


def is_missing(values: Any, nodata: Sequence[float] = ()) -> Any:
    """For arrays, masked or not, and for tensors."""
    plain = values.data if isinstance(values, np.ma.MaskedArray) else values
    gaps = plain != plain
    for code in nodata:
        if abs(code) > _EXTREME:
            gaps = gaps | (plain <= _ROUGHLY * code if code < 0 else plain >= _ROUGHLY * code)
        else:
            gaps = gaps | (plain == code)
    return gaps | np.ma.getmaskarray(values) if plain is not values else gaps


def masked(values: np.ndarray, nodata: Sequence[float] = ()) -> np.ndarray:
    """As readers give them."""
    if not (nodata or np.ma.isMaskedArray(values)):
        return values
    return with_gaps(np.ma.getdata(values), is_missing(values, nodata))


def with_gaps(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.where(gaps, np.nan, values)
    return np.ma.masked_array(values, np.broadcast_to(gaps, values.shape))


def as_floats(values: np.ndarray, nodata: Sequence[float] = ()) -> np.ndarray:
    """A copy in double precision, with NaN in the gaps."""
    floats = np.ma.getdata(values).astype(np.float64)
    if nodata or np.ma.isMaskedArray(values):
        floats[is_missing(values, nodata)] = np.nan
    return floats


def stacked(samples: Sequence[np.ndarray]) -> np.ndarray:
    """`np.stack`, which would drop masks."""
    return np.ma.stack(samples) if any(map(np.ma.isMaskedArray, samples)) else np.stack(samples)


def coded(values: np.ndarray, code: float) -> np.ndarray:
    """With `code` in the gaps. A real integer that equals it moves by one."""
    gaps, plain = is_missing(values), np.ma.getdata(values)
    if plain.dtype.kind in "iu":
        beside = int(code) + (1 if code < np.iinfo(plain.dtype).max else -1)
        plain = np.where(plain == code, plain.dtype.type(beside), plain)
    return np.where(gaps, plain.dtype.type(code), plain)


def holdable(nodata: Sequence[float], dtype: np.dtype) -> tuple[float, ...]:
    """Those of the values that this type has, as it rounds them."""
    if dtype.kind == "f":
        top = float(np.finfo(dtype).max)
        near = (min(max(code, -top), top) for code in nodata if _ROUGHLY * abs(code) <= top)
        return tuple(float(dtype.type(code)) for code in near)
    if dtype.kind == "b":
        return ()
    limits = np.iinfo(dtype)
    return tuple(c for c in nodata if limits.min <= c <= limits.max and float(c).is_integer())
