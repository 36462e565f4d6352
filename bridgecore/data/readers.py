"""A user's path, read as batches: a folder of files, one picture, or a `.npy` of rows."""

import os
import re
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path, PurePosixPath

import numpy as np

from bridgecore.data.domains import check_sample_type
from bridgecore.data.pictures import SUFFIXES, read_picture, square
from bridgecore.data.samples import runs
from bridgecore.errors import BridgecoreError
from bridgecore.files import existing

#: Formats that users do mean as data. Ignoring them like a stray text file would lose samples.
UNSUPPORTED = frozenset({".gif", ".heic", ".heif", ".avif", ".exr", ".dng", ".jp2", ".jfif"})


@dataclass
class Collection:
    """Named samples. Reading skips the bad ones, and lists them in `problems`."""

    path: Path
    #: Paths relative to the folder, or row numbers.
    names: list[str]
    #: The rows of a `.npy`; None for files.
    array: np.ndarray | None = None
    #: The side of the square to which pictures are cropped and resized.
    size: int | None = None
    problems: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    def label(self, row: int) -> str:
        """How a message names a sample."""
        if self.array is not None:
            return f"{self.path} row {row}"
        return str(self.file(row))

    def readable(self, rows: np.ndarray) -> np.ndarray:
        """Which of these rows gave no problem so far."""
        return ~np.isin(rows, list(self.problems))

    def file(self, row: int) -> Path:
        return self.path / self.names[row] if self.path.is_dir() else self.path

    def read(self, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (rows, samples) in order, each batch of one shape and dtype."""
        rows = np.arange(len(self)) if rows is None else rows
        if self.array is None:
            yield from self._read_files(rows)
            return
        shapes = np.broadcast_to(self.array.shape[1:], (len(rows), self.array.ndim - 1))
        for run in runs(shapes):
            batch = self.array[rows[run]].astype(self.array.dtype.newbyteorder("="), copy=False)
            good = np.isfinite(batch).reshape(len(batch), -1).all(1)
            self.problems |= {r: f"{self.label(r)}: NaN or infinity" for r in rows[run][~good]}
            if good.any():
                batch = batch[good]
                yield rows[run][good], np.stack([*map(self._fit, batch)]) if self.size else batch

    def _read_files(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            start, count = 0, 2
            while len(chunk := rows[start : start + count]):
                loaded = dict(zip(chunk, pool.map(self._load, chunk), strict=True))
                self.problems |= {r: item for r, item in loaded.items() if isinstance(item, str)}
                good = [(row, item) for row, item in loaded.items() if not isinstance(item, str)]
                for _, alike in groupby(good, lambda entry: (entry[1].dtype, entry[1].shape)):
                    numbers, items = zip(*alike, strict=True)
                    yield np.array(numbers), np.stack(items)
                # Large files are read a few at a time, to bound the memory.
                largest = max((item.size for _, item in good), default=1)
                start, count = start + count, min(max(2**24 // largest, 2), 64)

    def _load(self, row: int) -> np.ndarray | str:
        file = self.file(row)
        try:
            if file.suffix.lower() in UNSUPPORTED:
                raise BridgecoreError("this format is not supported; convert it to PNG")
            sample = np.array(_open_npy(file)) if _is_npy(file) else read_picture(file)
            check_sample_type(sample.dtype, sample.shape)
            if sample.dtype.kind == "f" and not np.isfinite(sample).all():
                raise BridgecoreError("NaN or infinity")
            return self._fit(sample)
        except BridgecoreError as error:
            return f"{file}: {error}"

    def _fit(self, sample: np.ndarray) -> np.ndarray:
        if self.size and sample.ndim < 2:
            raise BridgecoreError(f"{self.path}: holds vectors, but a size applies to pictures")
        return square(sample, self.size) if self.size else sample


def open_collection(path: Path, size: int | None = None) -> Collection:
    """List the samples at `path` without reading them."""
    if existing(path).is_dir():
        names = sorted(_walk(path), key=_natural)
        if not names:
            raise BridgecoreError(f"{path}: the folder holds no pictures or .npy files")
        return Collection(path, names, size=size)
    if not _is_npy(path):
        if path.suffix.lower() not in SUFFIXES | UNSUPPORTED:
            raise BridgecoreError(f"{path}: expected a folder, a picture or a .npy file")
        return Collection(path, [path.name], size=size)
    try:
        return array_collection(_open_npy(path), path, size)
    except BridgecoreError as error:
        raise BridgecoreError(f"{path}: {error}") from error


def array_collection(array: np.ndarray, path: Path, size: int | None = None) -> Collection:
    if array.ndim == 0 or len(array) == 0:
        raise BridgecoreError("the array has no rows")
    check_sample_type(array.dtype, array.shape[1:])
    return Collection(path, [str(row) for row in range(len(array))], array, size)


def list_problems(*collections: Collection) -> list[str]:
    return list(dict.fromkeys(p for each in collections for p in each.problems.values()))


def refuse_problems(*collections: Collection, advice: str = "") -> None:
    """Name every bad file at once. Only a flood of them is cut short."""
    if problems := list_problems(*collections):
        rest = f"; and {len(problems) - 200:,} more" if len(problems) > 200 else ""
        raise BridgecoreError("; ".join(problems[:200]) + rest + advice)


def stem(name: str) -> str:
    """A relative path without its suffix."""
    path = PurePosixPath(name)
    known = path.suffix.lower() in SUFFIXES | UNSUPPORTED | {".npy"}
    return str(path.with_suffix("")) if known else name


def fold(name: str) -> str:
    """A name without the differences that operating systems introduce."""
    return unicodedata.normalize("NFKC", name.strip().replace("\\", "/")).casefold()


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _open_npy(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (OSError, ValueError, EOFError) as error:
        raise BridgecoreError(f"not a readable .npy array of numbers ({error})") from error


def _walk(root: Path) -> Iterator[str]:
    seen: set[Path] = set()
    for folder, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        if (real := Path(folder).resolve()) in seen:  # a link back to a folder already listed
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _is_system(name))
        prefix = Path(folder).relative_to(root)
        for name in files:
            if stem(name) != name and not _is_system(name):
                yield (prefix / name).as_posix()


def _raise(error: OSError) -> None:
    raise error


def _is_system(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _natural(name: str) -> tuple[list[str], str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name
