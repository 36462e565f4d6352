"""The HDF5 store: both marginals, their pairs, optional guides and labels, and the splits.

docs/formats.md has the layout. Values are stored contiguously and mapped into memory, so a store
of any size opens at once, and no HDF5 handle is left open to break in a forked worker.
"""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

from bridgecore.data.domains import Task
from bridgecore.data.haze import Haze
from bridgecore.data.samples import Samples, release
from bridgecore.data.splits import Split
from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic, check_stamp, existing, stamp
from bridgecore.settings import build, describe

VERSION = 1
_CHUNK = 2**24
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
    #: If set, training hazes the targets afresh in place of reading the sources.
    haze: Haze | None = None
    #: Names the cases by which test results are broken down, such as densities of haze.
    conditions: tuple[str, ...] = ()


@dataclass
class Store:
    about: About
    samples: dict[str, Samples]
    #: (P, 2) source and target rows. Both ends of a pair are in one split.
    pairs: np.ndarray
    #: A `Split` per row of the source and of the target.
    splits: dict[str, np.ndarray]
    names: dict[str, list[str]]
    #: Content classes per row, where known. Only evaluation reads them.
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    #: SHA-256 of all the above, set on writing.
    digest: str = ""
    #: The file that it was opened from.
    path: Path | None = None
    #: Per source row, an index into `about.conditions`. Only evaluation reads it.
    conditions: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    #: Per target row, a depth map for hazing.
    depth: Samples | None = None
    #: Per test row of a simulated sonar, the same scene under other speckle. For evaluation.
    redrawn: Samples | None = None
    #: Per side and row, its group's number or −1. Empty if no groups were named.
    groups: dict[str, np.ndarray] = field(default_factory=dict)

    def rows(self, side: str, split: Split) -> np.ndarray:
        return np.flatnonzero(self.splits[side] == split)

    def pairs_in(self, split: Split) -> np.ndarray:
        chosen: np.ndarray = self.pairs[self.splits["source"][self.pairs[:, 0]] == split]
        return chosen


def check_replaceable(path: Path) -> None:
    """Only an earlier store may be overwritten, never some other file of the user's."""
    if path.exists():
        try:
            open_store(path)
        except BridgecoreError:
            raise BridgecoreError(f"{path}: exists and is not a store; pick another name") from None


def write_store(path: Path, store: Store) -> None:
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
    header = stamp("store", VERSION) | {"about": describe(store.about)}
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    with atomic(path) as draft, h5py.File(draft, "w", alignment_interval=64) as file:
        for name, array in sorted(arrays.items()):
            dataset = file.create_dataset(name, array.shape, array.dtype, track_times=False)
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            for start in range(0, len(array) if array.size else 0, _CHUNK):
                chunk = np.ascontiguousarray(array[start : start + _CHUNK])
                dataset[start : start + _CHUNK] = chunk
                digest.update(chunk.data)
                release(array)
        store.digest = digest.hexdigest()
        file.attrs["header"] = json.dumps(header | {"digest": store.digest})


def open_store(path: Path) -> Store:
    if not h5py.is_hdf5(existing(path)):
        raise BridgecoreError(f"{path}: not a store; `bridgecore prepare` makes one")
    try:
        with h5py.File(path, "r", locking=False) as file:
            header = check_stamp(json.loads(file.attrs.get("header", "{}")), "store", VERSION, path)
            about = build(About, header["about"])
            groups = {side: file[side] for side in about.task.domains}
            sides = {side: group for side, group in groups.items() if "split" in group}
            return Store(
                about,
                {side: _samples(path, group) for side, group in groups.items()},
                file["pairs"][:],
                {side: group["split"][:] for side, group in sides.items()},
                {side: _names(group["names"][:]) for side, group in sides.items()},
                {side: group["labels"][:] for side, group in sides.items() if "labels" in group},
                header["digest"],
                path,
                file["conditions"][:] if about.conditions else np.empty(0, np.int64),
                **{name: _samples(path, file[name]) for name in _EXTRAS if name in file},
                groups={side: g["groups"][:] for side, g in sides.items() if "groups" in g},
            )
    except (OSError, KeyError, ValueError) as error:
        raise BridgecoreError(f"{path}: a damaged store ({error})") from error


def _samples(path: Path, group: h5py.Group) -> Samples:
    return Samples(_mapped(path, group["values"]), group["shapes"][:])


def _mapped(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    if (offset := dataset.id.get_offset()) is None:
        raise ValueError("its values were chunked or compressed")
    return np.asarray(np.memmap(path, dataset.dtype, "r", offset, dataset.shape))


def _names(data: np.ndarray) -> list[str]:
    return data.tobytes().decode(errors="surrogateescape").split("\0")
