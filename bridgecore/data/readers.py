"""A user's path, read as batches: a folder of files, one picture, a `.npy` or a table."""

import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from bridgecore.data.names import list_files
from bridgecore.data.patterns import wildcards
from bridgecore.data.preprocessing import FEW_CHANNELS, Preprocessing
from bridgecore.data.samples import release, runs
from bridgecore.data.table_options import TableRows
from bridgecore.errors import BridgecoreError, listed
from bridgecore.files import existing
from bridgecore.formats import UNSUPPORTED, by_suffix, format_of, is_data
from bridgecore.formats.metadata import Area, Metadata, Sample
from bridgecore.formats.npy import Npy
from bridgecore.formats.tables import table_format
from bridgecore.formats.tables.base import TableFormat
from bridgecore.missing import is_missing, stacked
from bridgecore.modalities.domains import Domain, check_sample_type, conform

MOST_LISTED = 200
PLAIN = Preprocessing()


@dataclass
class Collection:
    """Named samples. Reading skips the bad ones, and lists them in `problems`."""

    path: Path
    #: Paths relative to the folder, or row numbers.
    names: list[str]
    preprocessing: Preprocessing = PLAIN
    #: The rows of a `.npy`, with their channels last; None for files.
    array: np.ndarray | None = None
    #: What else is known of those rows, if they are a table's.
    table: TableRows | None = None
    #: Whether those rows are voxels, saved as numbers.
    occupancy: bool = False
    #: Per name, the pictures that are its views. The name is then their folder's.
    views: dict[str, list[Path]] = field(default_factory=dict)
    #: What picked the files out of their folder.
    pattern: str = ""
    #: Per row, a size to which its far edges are cut.
    cuts: dict[int, tuple[int, ...]] = field(default_factory=dict)
    #: If set, reading leaves here each picture's metadata, and the area that was kept of it.
    metadata: dict[int, tuple[Metadata, Area]] | None = None
    #: If set, reading skips the rows that have no value at all, and lists them here.
    empty: set[int] | None = None
    problems: dict[int, str] = field(default_factory=dict)
    #: What reading found: per file, its picture's size before it was cut or resized, and its
    #: no-data tag; and whether arrays had their channels first.
    sizes: dict[int, tuple[int, ...]] = field(default_factory=dict)
    tags: dict[int, float] = field(default_factory=dict)
    channels_first: bool = False

    def __len__(self) -> int:
        return len(self.names)

    @property
    def named(self) -> bool:
        """Whether `names` are the user's own, rather than row numbers."""
        return self.array is None or bool(self.table and self.table.ids)

    def label(self, row: int) -> str:
        """How a message names a sample."""
        if self.array is not None:
            return f"{self.path} row {self.table.numbers[row] if self.table else row}"
        return str(self.file(row))

    def readable(self, rows: np.ndarray) -> np.ndarray:
        """Which of these rows were not skipped so far."""
        return ~np.isin(rows, [*self.problems, *(self.empty or ())])

    def file(self, row: int) -> Path:
        if self.names[row] in self.views:
            return self.views[self.names[row]][0].parent
        return self.path / self.names[row] if self.path.is_dir() else self.path

    def original_sizes(self, rows: np.ndarray) -> np.ndarray:
        """(N, 2), for pictures that were read."""
        if self.array is not None:
            return np.tile(self.array.shape[1:3], (len(rows), 1))
        return np.array([self.sizes[row] for row in rows.tolist()], np.int64).reshape(-1, 2)

    def read(self, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (rows, samples) in order, each batch of one shape and dtype."""
        rows = np.arange(len(self)) if rows is None else rows
        for found, batch in self._read_files(rows) if self.array is None else self._read_rows(rows):
            good = np.ones(len(batch), bool)
            if batch.dtype.kind == "f" and (infinite := _rows(np.isinf(batch)).any(1)).any():
                self.problems |= {r: f"{self.label(r)}: holds infinity" for r in found[infinite]}
                good &= ~infinite
            if self.empty is not None and (batch.dtype.kind == "f" or np.ma.isMaskedArray(batch)):
                self.empty.update(found[empty := _rows(is_missing(batch)).all(1)].tolist())
                good &= ~empty
            if good.any():
                yield (found, batch) if good.all() else (found[good], batch[good])

    def sample(self, row: int) -> np.ndarray:
        """One readable row, as a batch."""
        return next(self.read(np.array([row])))[1]

    def _read_rows(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        assert self.array is not None
        shapes = np.broadcast_to(self.array.shape[1:], (len(rows), self.array.ndim - 1))
        for run in runs(shapes):
            batch = self.array[rows[run]].astype(self.array.dtype.newbyteorder("="), copy=False)
            release(self.array)
            batch = batch.astype(bool) if self.occupancy else batch
            try:
                if not self.cuts:
                    yield rows[run], self.preprocessing(batch)
                for at, row in enumerate(rows[run] if self.cuts else ()):
                    yield (
                        np.array([row]),
                        self.preprocessing(batch[at : at + 1], self.cuts.get(row, ())),
                    )
            except BridgecoreError as error:
                raise BridgecoreError(f"{self.path}: {error}") from error

    def _read_files(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            start, count = 0, 2
            while len(chunk := rows[start : start + count]):
                loaded = list(zip(chunk, pool.map(self._load, chunk.tolist()), strict=True))
                self.problems |= {r: item for r, item in loaded if isinstance(item, str)}
                good = [(row, item) for row, item in loaded if not isinstance(item, str)]
                for _, alike in groupby(good, lambda entry: (entry[1].dtype, entry[1].shape)):
                    numbers, items = zip(*alike, strict=True)
                    yield np.array(numbers), stacked(items)
                # Large files are read a few at a time, to bound the memory.
                largest = max((item.size for _, item in good), default=1)
                start, count = start + count, min(max(2**24 // largest, 2), 64)

    def _load(self, row: int) -> np.ndarray | str:
        try:
            if files := self.views.get(self.names[row]):
                return read_views(files, self.preprocessing)
            sample, metadata = open_sample(file := self.file(row), self.preprocessing)
        except BridgecoreError as error:
            return str(error)
        try:
            if (
                _is_npy(file)
                and (moved := self.preprocessing.laid_out(batch := sample[None])) is not batch
            ):
                sample, self.channels_first = moved[0], True
            if self.preprocessing.domain(sample[None]).modality.windowed:
                size, within = sample.shape[:2], self.cuts.get(row, ())
                self.sizes[row] = self.preprocessing.halved(*size)[2:]
                if self.metadata is not None:
                    self.metadata[row] = metadata, self.preprocessing.area(size[0], size[1], within)
            if metadata.nodata is not None and not np.isnan(metadata.nodata):
                self.tags[row] = metadata.nodata
            return self.preprocessing(sample[None], self.cuts.get(row, ()))[0]
        except BridgecoreError as error:
            return f"{file}: {error}"


def _rows(batch: np.ndarray) -> np.ndarray:
    return batch.reshape(len(batch), -1)


def open_sample(file: Path, preprocessing: Preprocessing = PLAIN) -> Sample:
    """One file, as it is stored."""
    try:
        kind = format_of(file)
        values, metadata = kind.read(file, preprocessing.bands, bool(preprocessing.nodata))
        if kind.bare:
            values = values.astype(bool) if preprocessing.finds_voxels(values[None]) else values
        shape = preprocessing.laid_out(values[None]).shape[1:] if kind.bare else values.shape
        check_sample_type(values.dtype, shape, preprocessing.kind)
        return Sample(values.astype(values.dtype.newbyteorder("="), copy=kind.bare), metadata)
    except BridgecoreError as error:
        raise BridgecoreError(f"{file}: {error}") from error
    except OSError as error:
        raise BridgecoreError(f"{file}: {error.strerror}") from error


def read_views(files: list[Path], preprocessing: Preprocessing) -> np.ndarray:
    """Pictures of one object, as (V, H, W, C)."""
    views = [preprocessing(open_sample(file, preprocessing).values[None]) for file in files]
    widest = max(views, key=lambda view: view.shape[3:])
    try:
        if len({view.shape[1:3] for view in views}) > 1:
            raise BridgecoreError("its views differ in size; use --size")
        domain = Domain(widest.dtype.name, (*widest.shape[1:], 1)[:3])
        stack = stacked([conform(view, domain)[0] for view in views])
        check_sample_type(stack.dtype, stack.shape)
    except BridgecoreError as error:
        raise BridgecoreError(f"{files[0].parent}: {error}") from error
    return stack


def open_collection(path: Path, preprocessing: Preprocessing = PLAIN, only: str = "") -> Collection:
    """List the samples at `path` without reading them. `only` is a pattern for file names."""
    if existing(path).is_dir():
        known = set(filter(is_data, by_suffix())) | UNSUPPORTED
        names = [
            name for name in list_files(path, known) if wildcards(only or "*", name) is not None
        ]
        if not names:
            wanted = f"file like '{only}'" if only else "pictures, .npy or .binvox files"
            wanted += "; meshes and .npz go through the shapes stage" * bool(
                list_files(path, {".obj", ".off", ".npz"})
            )
            raise BridgecoreError(f"{path}: the folder holds no {wanted}")
        collection = Collection(path, names, preprocessing, pattern=only)
        return _by_folder(collection) if preprocessing.views else collection
    if kind := table_format(path):
        return _open_table(path, kind, preprocessing)
    if not _is_npy(path):
        if not is_data(path.suffix):
            raise BridgecoreError(
                f"{path}: expected a folder, a picture,"
                " a table (.csv, .tsv, .xlsx or .parquet), a .npy or a .binvox file"
            )
        alone = {path.name: [path]} if preprocessing.views else {}
        return Collection(path, [path.name], preprocessing, views=alone)
    try:
        stored = Npy().read(path).values
        if stored.ndim == 0 or len(stored) == 0:
            raise BridgecoreError("the array has no rows")
        pictures = preprocessing.domain(stored).modality.windowed
        if (
            pictures
            and stored.ndim == 3
            and 3 <= stored.shape[2] <= FEW_CHANNELS < min(stored.shape[:2])
        ):
            _refuse_lone_picture(stored.shape, preprocessing)
        array = (
            stored
            if (occupancy := preprocessing.finds_voxels(stored))
            else preprocessing.laid_out(stored)
        )
        check_sample_type(
            np.dtype(bool) if occupancy else array.dtype, array.shape[1:], preprocessing.kind
        )
    except BridgecoreError as error:
        raise BridgecoreError(f"{path}: {error}") from error
    names = [str(row) for row in range(len(array))]
    return Collection(
        path, names, preprocessing, array, None, occupancy, channels_first=array is not stored
    )


def _open_table(path: Path, kind: TableFormat, preprocessing: Preprocessing) -> Collection:
    from bridgecore.data.tables import open_table  # needs the `tables` extra

    rows = open_table(path, kind, preprocessing.table)
    try:
        check_sample_type(rows.values.dtype, rows.values.shape[1:])
    except BridgecoreError as error:
        raise BridgecoreError(f"{path}: {error}") from error
    names = rows.ids or [str(row) for row in range(len(rows.values))]
    return Collection(path, names, preprocessing, rows.values, rows)


def _refuse_lone_picture(shape: tuple[int, ...], preprocessing: Preprocessing) -> None:
    """Unless a model is known to take grey pictures."""
    if preprocessing.bands != 1:
        raise BridgecoreError(
            f"the shape {shape} may be one colour picture, or {shape[0]} narrow grey ones; save it"
            f" as {(1, *shape)} or {(*shape, 1)}"
        )


def _by_folder(files: Collection) -> Collection:
    names = []
    for name in files.names:
        if _is_npy(Path(name)):  # a whole set of views already
            names.append(name)
        else:
            folder = name.rpartition("/")[0] or files.path.resolve().name
            files.views.setdefault(folder, []).append(files.path / name)
    return replace(files, names=[*files.views, *names])


def list_notes(*collections: Collection) -> list[str]:
    """What reading tables left out."""
    return list(dict.fromkeys(n for each in collections if each.table for n in each.table.notes))


def list_problems(*collections: Collection) -> list[str]:
    return list(dict.fromkeys(p for each in collections for p in each.problems.values()))


def refuse_problems(*collections: Collection, advice: str = "") -> None:
    """Name every bad file at once. Only a flood of them is cut short."""
    causes = defaultdict(list)
    for problem in list_problems(*collections):
        name, _, cause = problem.partition(": ")
        causes[cause].append(name)
    if causes:
        problems = [f"{listed(names, MOST_LISTED)}: {cause}" for cause, names in causes.items()]
        raise BridgecoreError(listed(problems, MOST_LISTED, "; ") + advice)


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"
