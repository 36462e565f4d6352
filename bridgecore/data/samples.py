"""Many samples in one flat array, whether or not they share a size."""

import mmap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from bridgecore.modalities.domains import Domain

#: Pages that were read from a mapped file are handed back after about this many bytes.
MOST_MAPPED = 2**27
#: A read maps its neighbouring pages too, up to a huge page.
_AROUND = 2**21


class Samples:
    def __init__(self, values: np.ndarray, shapes: np.ndarray, kind: str = "") -> None:
        """`values` holds every sample's values in turn; row i of `shapes` is sample i's shape.
        `kind` names their modality, if it is known."""
        self.values, self.shapes, self.kind = values, shapes, kind
        self.offsets = np.concatenate([[0], shapes.prod(1, dtype=np.int64).cumsum()])
        self._touched = 0

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, row: int) -> np.ndarray:
        self._touch(1)
        return self.values[self.offsets[row] : self.offsets[row + 1]].reshape(self.shapes[row])

    @cached_property
    def uniform(self) -> bool:
        return bool((self.shapes == self.shapes[0]).all())

    @cached_property
    def domain(self) -> Domain:
        least = Domain(self.values.dtype.name, tuple(self.shapes.min(0).tolist()), self.kind)
        if not least.modality.unordered:
            return least
        return replace(least, shape=(int(np.median(self.shapes[:, 0])), *least.shape[1:]))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Rows of one shape, as a batch."""
        if self.uniform:
            self._touch(len(rows))
            return self.values.reshape(len(self), *self.shapes[0])[rows]
        return np.stack([self[row] for row in rows])

    def usual(self, rows: np.ndarray) -> np.ndarray:
        """`take`, with each set of views cut or repeated to the usual count."""
        if self.uniform or not self.domain.modality.unordered:
            return self.take(rows)
        return np.stack([np.resize(self[row], self.domain.shape) for row in rows])

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Cut `rows`, in order, into runs of one shape and bounded size."""
        return (rows[run] for run in runs(self.shapes[rows]))

    def _touch(self, count: int) -> None:
        if self.values.nbytes > MOST_MAPPED:
            self._touched += count * (self.values.nbytes // len(self) + _AROUND)
            if self._touched > MOST_MAPPED:
                self._touched = 0
                release(self.values)


def release(values: np.ndarray) -> None:
    """Unmap what was read of a file, so that memory does not grow with it. Views stay valid."""
    base: object = values
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        base.madvise(mmap.MADV_DONTNEED)


def on_disk(samples: Iterable[np.ndarray], path: Path) -> Samples:
    """Samples of one type, passed through a file so that they need not fit in memory."""
    shapes = []
    with path.open("wb") as file:
        for sample in samples:
            file.write(sample.tobytes())
            shapes.append(sample.shape)
    return Samples(np.asarray(np.memmap(path, sample.dtype, "r")), np.array(shapes, np.int64))


def runs(shapes: np.ndarray, most: int = 2**22) -> Iterator[slice]:
    """Slices of consecutive equal shapes, each with at most `most` values or one sample."""
    edges = [0, *(np.flatnonzero((shapes[1:] != shapes[:-1]).any(-1)) + 1), len(shapes)]
    for start, stop in pairwise(edges) if len(shapes) else ():
        count = max(1, most // int(shapes[start].prod()))
        yield from (slice(at, min(at + count, stop)) for at in range(start, stop, count))
