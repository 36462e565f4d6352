"""The HDF5 store: both marginals, their pairs, optional guides and labels, and the splits.

docs/formats.md has the layout. Values are stored contiguously and mapped into memory, so a store
of any size fits, and no HDF5 handle is left open to break in a forked worker.
"""

import hashlib
import json
import re
from collections import UserList
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bridgecore import migrations
from bridgecore.data.samples import Samples, release
from bridgecore.data.simulations import Simulation
from bridgecore.data.splits import Split
from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic, existing
from bridgecore.missing import masked
from bridgecore.modalities.domains import Task
from bridgecore.settings import build, describe
from bridgecore.stamps import SEAL, Format, damaged, seal, verify

FORMAT = Format("store", 2, 2)
#: Bytes that are written or hashed at once, and bytes before HDF5's own, which hold the seal.
_CHUNK, _USER_BLOCK = 2**24, 512
_TITLE = b"bridgecore-store "
_EXTRAS = ("depth", "redrawn")


@dataclass(frozen=True)
class About:
    task: Task
    #: Seeds the order in which pairs are revealed, so that all runs on a store see the same.
    seed: int = 0
    #: One sentence on where the data came from, shown beside results.
    origin: str = ""
    simulated: bool = False
    #: How many test pairs also occur, value for value, outside the test split.
    test_overlap: int = 0
    #: Per side, how many samples repeat another, and how many values lie in several splits.
    copies: dict[str, tuple[int, ...]] = field(default_factory=dict)
    #: If set, training makes sources afresh from the targets.
    simulation: Simulation | None = None
    #: Names the cases by which test results are broken down.
    conditions: tuple[str, ...] = ()


@dataclass
class Store:
    about: About
    samples: dict[str, Samples]
    #: (P, 2) source and target rows. Both ends of a pair are in one split.
    pairs: np.ndarray
    #: A `Split` per row of the source and of the target.
    splits: dict[str, np.ndarray]
    names: Mapping[str, Sequence[str]]
    #: Content classes per row, where known. Only evaluation reads them.
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    #: SHA-256 of all the above, set on writing.
    digest: str = ""
    #: The file that it was opened from.
    path: Path | None = None
    #: Per source row, an index into `about.conditions`. Only evaluation reads it.
    conditions: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    #: Per target row, a depth map for the simulation.
    depth: Samples | None = None
    #: Per test row of a simulated sensor, the same scene under other speckle. For evaluation.
    redrawn: Samples | None = None
    #: Per side and row, its group's number or −1. Empty if no groups were named.
    groups: dict[str, np.ndarray] = field(default_factory=dict)

    def rows(self, side: str, split: Split) -> np.ndarray:
        return np.flatnonzero(self.splits[side] == split)

    def values(self, side: str, rows: np.ndarray, usual: bool = False) -> np.ndarray:
        """`Samples.take`, or `Samples.usual`, with the gaps marked."""
        read = self.samples[side].usual if usual else self.samples[side].take
        return masked(read(rows), self.about.task.domains[side].nodata)

    def pairs_in(self, split: Split) -> np.ndarray:
        chosen: np.ndarray = self.pairs[self.splits["source"][self.pairs[:, 0]] == split]
        return chosen


def check_replaceable(path: Path) -> None:
    """Only an earlier store may be overwritten, never some other file of the user's."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_TITLE)) in (_TITLE, b""):
                return
    if path.exists():
        try:
            _read(path, sealed=True)
        except BridgecoreError:
            raise BridgecoreError(f"{path}: exists and is not a store; pick another name") from None


def write_store(path: Path, store: Store) -> Store:
    """Returns it as it opens from there."""
    check_replaceable(path)
    arrays = {"pairs": store.pairs} | (
        {"conditions": store.conditions} if store.about.conditions else {}
    )
    extras = {name: each for name in _EXTRAS if (each := getattr(store, name))}
    for side, samples in (store.samples | extras).items():
        arrays |= {f"{side}/values": samples.values, f"{side}/shapes": samples.shapes}
    for side, split in store.splits.items():
        names = "\0".join(store.names[side]).encode(errors="surrogateescape")
        arrays |= {f"{side}/split": split, f"{side}/names": np.frombuffer(names, np.uint8)}
    arrays |= {f"{side}/labels": labels for side, labels in store.labels.items()}
    arrays |= {f"{side}/groups": groups for side, groups in store.groups.items()}
    header = FORMAT.stamp | {"about": describe(store.about)}
    store.digest = _digest(header, arrays)
    with atomic(path) as draft:
        with h5py.File(draft, "w", alignment_interval=64, userblock_size=_USER_BLOCK) as file:
            file.attrs["header"] = json.dumps(header | {"digest": store.digest})
            places = {name: _reserve(file, name, arrays[name]) for name in sorted(arrays)}
        # Python writes the values, since HDF5 does not survive a full disk.
        with draft.open("rb+") as file:
            file.write(_TITLE + SEAL.encode())
            for name, place in places.items():
                file.seek(place)
                file.writelines(_chunks(arrays[name]))
        seal(draft)
    return _read(path, sealed=True)


def _reserve(file: h5py.File, name: str, array: np.ndarray) -> int:
    """An unwritten dataset's place in the file."""
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    options = {"track_times": False, "dcpl": settings, "fill_time": "never"}
    return file.create_dataset(name, array.shape, array.dtype, **options).id.get_offset() or 0


def _chunks(array: np.ndarray) -> Iterator[memoryview]:
    rows = max(1, _CHUNK * len(array) // max(array.nbytes, 1))
    for start in range(0, len(array) if array.size else 0, rows):
        yield np.ascontiguousarray(array[start : start + rows]).data
        release(array)


def _digest(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        for chunk in _chunks(array):
            digest.update(chunk)
    return digest.hexdigest()


def open_store(path: Path) -> Store:
    """All of it is read once, to verify it."""
    return _read(path, existing(path).is_file() and verify(path))


def _read(path: Path, sealed: bool) -> Store:
    if not h5py.is_hdf5(path):
        raise BridgecoreError(f"{path}: not a store; `bridgecore prepare` makes one")
    try:
        with h5py.File(path, "r", locking=False) as file:
            header = FORMAT.check(json.loads(file.attrs.get("header", "{}")), path, sealed)
            if not re.fullmatch("[0-9a-f]{64}", digest := header.pop("digest")):
                raise ValueError("its hash is not a SHA-256")
            if not sealed and digest != _digest(header, _datasets(path, file)):
                raise ValueError("its content does not match its hash")
            try:
                about = build(About, migrations.about(header["about"]))
            except BridgecoreError as error:
                raise ValueError(error) from error
            groups = {side: file[side] for side in about.task.domains}
            sides = {side: group for side, group in groups.items() if "split" in group}
            return Store(
                about,
                {
                    s: _samples(path, group, about.task.domains[s].kind)
                    for s, group in groups.items()
                },
                file["pairs"][:],
                {side: group["split"][:] for side, group in sides.items()},
                {side: _Names(group["names"][:]) for side, group in sides.items()},
                {side: group["labels"][:] for side, group in sides.items() if "labels" in group},
                digest,
                path,
                file["conditions"][:] if about.conditions else np.empty(0, np.int64),
                **{name: _samples(path, file[name]) for name in _EXTRAS if name in file},
                groups={side: g["groups"][:] for side, g in sides.items() if "groups" in g},
            )
    except (AttributeError, OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise damaged(path, error) from error


def _datasets(path: Path, file: h5py.File) -> dict[str, np.ndarray]:
    names = list[str]()
    file.visit(names.append)
    found = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
    return {name: _mapped(path, each) if each.size else each[:] for name, each in found.items()}


def _samples(path: Path, group: h5py.Group, kind: str = "") -> Samples:
    return Samples(_mapped(path, group["values"]), group["shapes"][:], kind)


def _mapped(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    if (offset := dataset.id.get_offset()) is None:
        raise ValueError("its values were chunked or compressed")
    return np.asarray(np.memmap(path, dataset.dtype, "r", offset, dataset.shape))


class _Names(UserList[str]):
    """Split when first read, since a million names take more memory than small rows do."""

    def __init__(self, joined: np.ndarray | list[str]) -> None:
        self._joined = joined

    @cached_property
    def data(self) -> list[str]:  # type: ignore[override]
        if isinstance(self._joined, list):  # a slice
            return self._joined
        return self._joined.tobytes().decode(errors="surrogateescape").split("\0")
