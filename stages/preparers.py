"""One preparer per kind of task. Each turns a task's data paths into a store."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bridgecore.data.pairing import KINDS
from bridgecore.data.pictures import Size
from bridgecore.data.prepare import Preparation, prepare
from bridgecore.data.store import Store, write_store
from bridgecore.data.synthetic import Synthetic
from bridgecore.files import scratch
from bridgecore.settings import Choice, Seed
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

    def write(self, paths: Paths, out: Path) -> Store:
        identities = next(iter(sorted(paths.train.glob("identity*.txt"))), None)
        options = Preparation(
            paths.train,
            paths.train,
            "name",
            test_source=paths.separate_test,
            test_target=paths.separate_test,
            size=self.size,
            source_size=self.source_size,
            group=str(identities) if identities else None,
            origin=(
                f"Faces from {self.source_size} to {self.size} pixels, trained on"
                f" {paths.train.name} and tested on {paths.test.name}."
            ),
        )
        return prepare(options, out)[0]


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
            skip_bad=self.skip_bad,
            seed=self.seed,
        )
        store, skipped = prepare(options, out)
        for problem in skipped:
            print(f"skipped {problem}")
        return store
