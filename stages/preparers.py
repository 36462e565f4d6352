"""One preparer per kind of task. Each turns a task's data paths into a store."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bridgecore.data.options import Preparation
from bridgecore.data.prepare import prepare
from bridgecore.data.preparers import Paths, Preparer, prepared
from bridgecore.data.store import Store
from bridgecore.files import scratch
from bridgecore.settings import Seed, Size
from stages import photos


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
            # CelebA's list names all of its faces, of which a folder may hold some.
            partial_groups=not self.identities,
            skip_bad=self.skip_bad,
            origin=(
                f"Faces from {self.source_size} to {self.size} pixels, trained on"
                f" {paths.train.name} and tested on {paths.test.name}."
            ),
        )
        return prepared(options, out)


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
    #: Neighbouring frames are near copies.
    group: str = "sequence"
    seed: Seed = 0

    def write(self, paths: Paths, out: Path) -> Store:
        options = Preparation(
            *(Path(), Path(), "name"),
            size=self.size,
            group=self.group,
            seed=self.seed,
            origin=f"Depth to image at {self.size}², from {paths.train.name}.",
            depth="source",
            source_files=self.depth,
            target_files=self.image,
        )
        return prepared(paths.around(options), out)


@dataclass(frozen=True)
class Folders(Preparation, Preparer, name="folders"):
    """A user's own data. Paths are relative to the task's `train` and `test` folders."""

    def write(self, paths: Paths, out: Path) -> Store:
        return prepared(paths.around(self), out)
