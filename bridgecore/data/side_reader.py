"""Reads collections into one flat file on disk, so that preparing takes bounded memory."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from bridgecore.data.readers import Collection
from bridgecore.data.samples import Samples
from bridgecore.errors import BridgecoreError
from bridgecore.missing import coded, holdable
from bridgecore.modalities.domains import Domain, conform


class _Batch(NamedTuple):
    domain: Domain
    length: int
    label: str


class SideReader:
    """One side's samples: chosen rows of its training collection, then of any held-out ones."""

    def __init__(self, collections: list[Collection], rows: list[np.ndarray] | None = None) -> None:
        self.collections = collections
        self.rows = rows or [np.arange(len(collection)) for collection in collections]
        self._batches: list[_Batch] = []

    def readable(self) -> list[np.ndarray]:
        return [c.readable(rows) for c, rows in zip(self.collections, self.rows, strict=True)]

    def keep(self, masks: list[np.ndarray]) -> None:
        self.rows = [rows[mask] for rows, mask in zip(self.rows, masks, strict=True)]

    def positions(self, part: int, rows: np.ndarray) -> np.ndarray:
        """Where these rows of a collection lie among the samples; −1 if they were left out."""
        table = np.full(len(self.collections[part]), -1)
        table[self.rows[part]] = sum(map(len, self.rows[:part])) + np.arange(len(self.rows[part]))
        found: np.ndarray = table[rows]
        return found

    def origin(self, position: int) -> tuple[Collection, int]:
        """The collection and the row of a sample."""
        for collection, rows in zip(self.collections, self.rows, strict=True):
            if position < len(rows):
                return collection, int(rows[position])
            position -= len(rows)
        raise IndexError(position)

    def names(self) -> list[str]:
        parts = zip(self.collections, self.rows, strict=True)
        return [collection.names[row] for collection, rows in parts for row in rows]

    def label(self, position: int) -> str:
        collection, row = self.origin(position)
        return collection.label(row)

    def original_sizes(self) -> np.ndarray:
        parts = zip(self.collections, self.rows, strict=True)
        return np.concatenate([collection.original_sizes(rows) for collection, rows in parts])

    @property
    def domains(self) -> set[Domain]:
        return {batch.domain for batch in self._batches}

    def nodata(self, dtype: np.dtype) -> tuple[float, ...]:
        """The values that mean a gap: those that were declared, or else the first file's tag."""
        tags = (each.tags[min(each.tags)] for each in self.collections if each.tags)
        return (
            holdable(self.collections[0].preprocessing.nodata, dtype)
            or holdable([*tags], dtype)[:1]
        )

    def write(self, path: Path) -> None:
        self._batches.clear()
        bar = tqdm(desc=path.name, total=sum(map(len, self.rows)), leave=False, disable=None)
        with bar, path.open("wb") as file:
            for collection, wanted in zip(self.collections, self.rows, strict=True):
                for rows, batch in collection.read(wanted):
                    domain, label = (
                        collection.preprocessing.domain(batch),
                        collection.label(rows[0]),
                    )
                    self._batches.append(_Batch(domain, len(rows), label))
                    file.write(np.ascontiguousarray(self._coded(batch, label)).data)
                    bar.update(len(rows))

    def _coded(self, batch: np.ndarray, label: str) -> np.ndarray:
        if np.ma.isMaskedArray(batch) and (nodata := self.nodata(batch.dtype)):
            return coded(batch, nodata[0])
        if np.ma.is_masked(batch):
            raise BridgecoreError(
                f"{label}: a mask marks its gaps; name a value to stand for them, with"
                " --source-nodata or --target-nodata"
            )
        return np.ma.getdata(batch)

    def samples(self, path: Path) -> Samples:
        """What `write` wrote, in one domain: grey pictures among colour ones become colour."""
        widest = max(self._batches, key=lambda batch: batch.domain.channels)
        kinds = {(domain.dtype, domain.tail, domain.kind) for domain, _, _ in self._batches}
        dtype = np.result_type(*{dtype for dtype, _, _ in kinds})
        if len(kinds) > 1:
            mixed, path = path, path.with_suffix(".unified")
            with mixed.open("rb") as old, path.open("wb") as new:
                for domain, length, label in self._batches:
                    values = np.fromfile(old, domain.dtype, length * int(np.prod(domain.shape)))
                    try:
                        batch = conform(values.reshape(length, *domain.shape), widest.domain)
                    except BridgecoreError as error:
                        raise BridgecoreError(
                            f"{label} is unlike {widest.label}: {error}"
                        ) from None
                    new.write(np.ascontiguousarray(batch, dtype).data)
        shapes = [(*batch.domain.size, *widest.domain.tail) for batch in self._batches]
        table = np.array(shapes, np.int64).repeat([batch.length for batch in self._batches], 0)
        return Samples(np.asarray(np.memmap(path, dtype, "r")), table, widest.domain.kind)
