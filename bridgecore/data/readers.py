"""A user's path, read as batches: a folder of files, one picture, or a `.npy` of rows."""

import os
import re
import unicodedata
from collections.abc import Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path, PurePosixPath

import numpy as np

from bridgecore.data.domains import Domain, Half, check_sample_type, conform
from bridgecore.data.patterns import wildcards
from bridgecore.data.pictures import SUFFIXES, read_picture, square, square_depth
from bridgecore.data.samples import release, runs
from bridgecore.data.shapes import is_occupancy, read_binvox
from bridgecore.errors import BridgecoreError
from bridgecore.files import existing

#: Formats that users do mean as data. Ignoring them like a stray text file would lose samples.
UNSUPPORTED = frozenset({".gif", ".heic", ".heif", ".avif", ".exr", ".dng", ".jp2"})
MOST_LISTED = 200
_KNOWN = SUFFIXES | UNSUPPORTED | {".npy", ".binvox"}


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
    #: Whether the pictures are depth maps, whose missing readings must not be blended in.
    depth: bool = False
    #: Per name, the pictures that are its views. The name is then their folder's.
    views: dict[str, list[Path]] = field(default_factory=dict)
    #: Whether the rows of `array` are voxels, saved as numbers.
    occupancy: bool = False
    #: Whether `size` takes in the whole frame, as a sonar fan needs.
    whole: bool = False
    #: The half to take of side-by-side pictures: of all, or of those with this width over height.
    half: Half | None = None
    joined: float = 0.0
    #: What picked the files out of their folder.
    pattern: str = ""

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
        if self.names[row] in self.views:
            return self.views[self.names[row]][0].parent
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
            release(self.array)
            batch = batch.astype(bool) if self.occupancy else batch
            good = np.isfinite(batch).reshape(len(batch), -1).all(1)
            self.problems |= {r: f"{self.label(r)}: NaN or infinity" for r in rows[run][~good]}
            if good.any():
                batch = batch[good]
                yield rows[run][good], np.stack([*map(self._fit, batch)]) if self.size else batch

    def sample(self, row: int) -> np.ndarray:
        """One readable row, as a batch."""
        return next(self.read(np.array([row])))[1]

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
        try:
            if files := self.views.get(self.names[row]):
                return read_views(files, self.size)
            return self._fit(self._halved(read_sample(self.file(row)), row))
        except BridgecoreError as error:
            return str(error)

    def _halved(self, sample: np.ndarray, row: int) -> np.ndarray:
        height, width = (*sample.shape, 0, 0)[:2]
        if not self.half or (self.joined and abs(width - self.joined * height) >= 1):
            return sample
        if width % 2 or not width:
            raise BridgecoreError(f"{self.label(row)}: a width of {width} has no two equal halves")
        return np.hsplit(sample, 2)[self.half == "right"]

    def _fit(self, sample: np.ndarray) -> np.ndarray:
        kind = Domain(sample.dtype.name, sample.shape).kind
        if not self.size or kind in ("vector", "voxels"):
            return sample
        if kind == "views":
            return np.stack([square(view, self.size) for view in sample])
        if self.depth:
            return square_depth(sample, self.size)
        return square(sample, self.size, whole=self.whole)


def read_sample(file: Path) -> np.ndarray:
    suffix = file.suffix.lower()
    try:
        if suffix in UNSUPPORTED:
            raise BridgecoreError("this format is not supported; convert it to PNG")
        reader = {".npy": _open_npy, ".binvox": read_binvox}.get(suffix, read_picture)
        sample = reader(file)
        sample = sample.astype(bool) if is_occupancy(sample[None]) else sample
        check_sample_type(sample.dtype, sample.shape)
        sample = sample.astype(sample.dtype.newbyteorder("="))
        if sample.dtype.kind == "f" and not np.isfinite(sample).all():
            raise BridgecoreError("NaN or infinity")
    except BridgecoreError as error:
        raise BridgecoreError(f"{file}: {error}") from error
    except OSError as error:
        raise BridgecoreError(f"{file}: {error.strerror}") from error
    return sample


def read_views(files: list[Path], size: int | None) -> np.ndarray:
    """Pictures of one object, as (V, H, W, C)."""
    views = [
        np.atleast_3d(square(each, size) if size else each) for each in map(read_sample, files)
    ]
    widest = max(views, key=lambda view: view.shape[2])
    try:
        if len({view.shape[:2] for view in views}) > 1:
            raise BridgecoreError("its views differ in size; use --size")
        domain = Domain(widest.dtype.name, widest.shape)
        stack = np.concatenate([conform(view[None], domain) for view in views])
        check_sample_type(stack.dtype, stack.shape)
    except BridgecoreError as error:
        raise BridgecoreError(f"{files[0].parent}: {error}") from error
    return stack


def open_collection(
    path: Path, size: int | None = None, *, views: bool = False, depth: bool = False, only: str = ""
) -> Collection:
    """List the samples at `path` without reading them.

    With `views`, the pictures of each folder are one sample. `only` is a pattern for file names.
    """
    if existing(path).is_dir():
        names = [
            name for name in list_files(path, _KNOWN) if wildcards(only or "*", name) is not None
        ]
        if not names:
            wanted = f"file like '{only}'" if only else "pictures, .npy or .binvox files"
            wanted += "; meshes and .npz go through the shapes stage" * bool(
                list_files(path, {".obj", ".off", ".npz"})
            )
            raise BridgecoreError(f"{path}: the folder holds no {wanted}")
        collection = Collection(path, names, size=size, depth=depth, pattern=only)
        return _by_folder(collection) if views else collection
    if not _is_npy(path):
        if path.suffix.lower() not in _KNOWN:
            raise BridgecoreError(f"{path}: expected a folder, a picture, a .npy or a .binvox file")
        alone = {path.name: [path]} if views else {}
        return Collection(path, [path.name], size=size, depth=depth, views=alone)
    try:
        array = _open_npy(path)
        if array.ndim == 0 or len(array) == 0:
            raise BridgecoreError("the array has no rows")
        occupancy = is_occupancy(array)
        check_sample_type(np.dtype(bool) if occupancy else array.dtype, array.shape[1:])
    except BridgecoreError as error:
        raise BridgecoreError(f"{path}: {error}") from error
    names = [str(row) for row in range(len(array))]
    return Collection(path, names, array, size, depth=depth, occupancy=occupancy)


def _by_folder(files: Collection) -> Collection:
    names = []
    for name in files.names:
        if _is_npy(Path(name)):  # a whole set of views already
            names.append(name)
        else:
            folder = name.rpartition("/")[0] or files.path.resolve().name
            files.views.setdefault(folder, []).append(files.path / name)
    return replace(files, names=[*files.views, *names])


def list_files(root: Path, suffixes: Set[str]) -> list[str]:
    """Relative paths in natural order, without system files."""
    names = (name for name in _walk(root) if PurePosixPath(name).suffix.lower() in suffixes)
    return sorted(names, key=_natural)


def list_problems(*collections: Collection) -> list[str]:
    return list(dict.fromkeys(p for each in collections for p in each.problems.values()))


def refuse_problems(*collections: Collection, advice: str = "") -> None:
    """Name every bad file at once. Only a flood of them is cut short."""
    if problems := list_problems(*collections):
        rest = f"; and {len(problems) - MOST_LISTED:,} more" * (len(problems) > MOST_LISTED)
        raise BridgecoreError("; ".join(problems[:MOST_LISTED]) + rest + advice)


def stem(name: str) -> str:
    """A relative path without its suffix."""
    path = PurePosixPath(name)
    return str(path.with_suffix("")) if path.suffix.lower() in _KNOWN else name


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
            if not _is_system(name):
                yield (prefix / name).as_posix()


def _raise(error: OSError) -> None:
    raise error


def _is_system(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _natural(name: str) -> tuple[list[str], str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name
