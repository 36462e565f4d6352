"""The full scale by which pictures are scored. Every command takes it from the truths alone."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from bridgecore.data.ranges import Batches, range_of

#: By type, the scale that it is usually meant to have.
USUAL = {"uint8": 255.0, "uint16": 65535.0}
#: Truths have that scale if they span at least this share of it. Dark photographs span little.
SPANNED = {"uint8": 0.125, "uint16": 0.5, "other": 0.25}


class Scale(NamedTuple):
    peak: float = 1.0
    #: The value of black, as a share of the peak. Pretrained networks take pictures from 0 to 1.
    black: float = 0.0


def scale_of(batches: Batches, count: int) -> Scale:
    """For `count` samples with their gaps marked: their range, without outliers. But 255, 65,535
    or 1 if they lie within that and span much of it, as published scores assume."""
    first = next(islice(batches(), 1), np.empty(0))
    if not first.size or first.dtype == bool:
        return Scale()
    usual, (low, high) = USUAL.get(first.dtype.name, 1.0), range_of(batches, count)
    span = min(high - low, float(np.finfo(float).max))
    spanned = span >= usual * SPANNED.get(first.dtype.name, SPANNED["other"])
    if not span or (low >= 0 and high <= usual and spanned):
        return Scale(usual)
    return Scale(span, low / span)
