"""One preparer per kind of task. Each turns a task's data paths into a store."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from bridgecore.data.pairing import KINDS
from bridgecore.data.pictures import SUFFIXES, Size
from bridgecore.data.prepare import Preparation, Side, prepare
from bridgecore.data.readers import list_files
from bridgecore.data.store import Store, write_store
from bridgecore.data.synthetic import Synthetic
from bridgecore.errors import BridgecoreError
from bridgecore.files import scratch
from bridgecore.settings import Choice, Count, Seed
from stages import photos


@dataclass(frozen=True)
class Paths:
    train: Path
    #: The same path as `train` holds the test set out of it.
    test: Path

    @property
    def separate_test(self) -> Path | None:
        return None if self.test == self.train else self.test


class Preparer(Choice):
    def write(self, paths: Paths, out: Path) -> Store:
        raise NotImplementedError


@dataclass(frozen=True)
class SyntheticTask(Synthetic, Preparer, name="synthetic"):
    def write(self, paths: Paths, out: Path) -> Store:
        store = self.generate()
        write_store(out, store)
        return store


@dataclass(frozen=True)
class Photos(Preparer, name="photos"):
    """Super-resolution of tiles from the photographs that scikit-image ships."""

    size: Size = 128
    source_size: Size = 32

    def write(self, paths: Paths, out: Path) -> Store:
        with scratch(out) as folder:
            train, test = folder / "train.npy", folder / "test.npy"
            np.save(train, photos.tiles(photos.TRAIN, self.size))
            np.save(test, photos.tiles(photos.TEST, self.size))
            options = Preparation(
                train,
                train,
                "rows",
                test_source=test,
                test_target=test,
                source_size=self.source_size,
                origin=photos.ORIGIN,
            )
            return prepare(options, out)[0]


@dataclass(frozen=True)
class Faces(Preparer, name="faces"):
    """Super-resolution of any folder of faces. CelebA's identity list there splits by person."""

    size: Size = 128
    source_size: Size = 16
    #: Another list of `name person` lines, or a CSV with `name,group`, in the training folder.
    identities: str | None = None
    skip_bad: bool = False

    def write(self, paths: Paths, out: Path) -> Store:
        usual = next(iter(sorted(paths.train.glob("identity*.txt"))), None)
        identities = paths.train / self.identities if self.identities else usual
        train, test = _originals(paths.train), paths.separate_test and _originals(paths.test)
        options = Preparation(
            train,
            train,
            "name",
            test_source=test,
            test_target=test,
            size=self.size,
            source_size=self.source_size,
            group=str(identities) if identities else None,
            skip_bad=self.skip_bad,
            origin=(
                f"Faces from {self.source_size} to {self.size} pixels, trained on"
                f" {paths.train.name} and tested on {paths.test.name}."
            ),
        )
        return _prepared(options, out)


def _originals(folder: Path) -> Path:
    """Downloads keep masks or smaller copies beside the faces. Those must not count as faces."""
    for pattern in ("images1024x1024", "CelebA-HQ-img", "hr_*"):
        if found := sorted(path for path in folder.glob(pattern) if path.is_dir()):
            return found[0]
    return folder


@dataclass(frozen=True)
class Depth(Preparer, name="depth"):
    """Depth maps to photographs. Two files are a pair if their patterns' `*` stand for the same."""

    depth: str = "*.depth.png"
    image: str = "*.color.*"
    size: Size = 64
    #: Neighbouring frames are near copies, so each folder stays in one split. With fewer than ten
    #: folders, runs of this many frames do.
    block: Count = 5
    seed: Seed = 0

    def write(self, paths: Paths, out: Path) -> Store:
        pairs = self._pairs(paths.train)
        folders = [str(PurePosixPath(key).parent) for key in pairs]
        few = len(set(folders)) < 10
        groups = [f"{name}/{at // self.block * few}" for at, name in enumerate(folders)]
        tables = {
            "pairs": [("source", "target"), *pairs.values()],
            "groups": [
                ("name", "group"),
                *zip((d for d, _ in pairs.values()), groups, strict=True),
            ],
        }
        if test := paths.separate_test:
            tables["test"] = [("source", "target"), *self._pairs(test).values()]
        with scratch(out) as folder:
            for name, rows in tables.items():
                with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows(rows)
            options = Preparation(
                paths.train,
                paths.train,
                str(folder / "pairs.csv"),
                test_source=test,
                test_target=test,
                test_pairs=str(folder / "test.csv") if test else None,
                size=self.size,
                group=str(folder / "groups.csv"),
                seed=self.seed,
                origin=f"Depth to image at {self.size}², from {paths.train.name}.",
                depth="source",
                source_files=self.depth,
                target_files=self.image,
            )
            return _prepared(options, out)

    def _pairs(self, root: Path) -> dict[str, tuple[str, str]]:
        def by_key(pattern: str) -> dict[str, str]:
            regex = "(.*/)?" + "([^/]*)".join(map(re.escape, pattern.split("*")))
            matches = (re.fullmatch(regex, name) for name in list_files(root, SUFFIXES | {".npy"}))
            # A final * stands for the suffix, which may differ.
            last = -1 if pattern.endswith(".*") else None
            return {"".join(each.groups("")[:last]): each[0] for each in matches if each}

        depths, images = by_key(self.depth), by_key(self.image)
        if not (
            pairs := {key: (name, images[key]) for key, name in depths.items() if key in images}
        ):
            raise BridgecoreError(
                f"{root}: no file like '{self.depth}' has one like '{self.image}'"
            )
        return pairs


@dataclass(frozen=True)
class Folders(Preparer, name="folders"):
    """A user's own data. Paths are relative to the task's `train` and `test` folders."""

    source: Path
    target: Path
    pairs: str
    guide: Path | None = None
    size: Size | None = None
    source_size: Size | None = None
    group: str | None = None
    views: Side | None = None
    depth: Side | None = None
    skip_bad: bool = False
    seed: Seed = 0

    def write(self, paths: Paths, out: Path) -> Store:
        def within(folder: Path | None, name: Path | None) -> Path | None:
            return folder / name if folder and name else None

        def rule(text: str) -> str:
            return text if text in (*KINDS, "folder") else str(paths.train / text)

        options = Preparation(
            paths.train / self.source,
            paths.train / self.target,
            rule(self.pairs),
            within(paths.train, self.guide),
            within(paths.separate_test, self.source),
            within(paths.separate_test, self.target),
            within(paths.separate_test, self.guide),
            size=self.size,
            source_size=self.source_size,
            group=self.group and rule(self.group),
            views=self.views,
            depth=self.depth,
            skip_bad=self.skip_bad,
            seed=self.seed,
        )
        return _prepared(options, out)


def _prepared(options: Preparation, out: Path) -> Store:
    store, skipped = prepare(options, out)
    for problem in skipped:
        print(f"skipped {problem}")
    return store
