"""The `shapes` preparer: views are the source, and voxels the target."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bridgecore.data.preparers import Paths, Preparer
from bridgecore.data.samples import Samples
from bridgecore.data.splits import Split
from bridgecore.data.store import About, Store, check_replaceable, open_store, write_store
from bridgecore.errors import BridgecoreError
from bridgecore.files import scratch
from bridgecore.modalities.domains import SIDES, Task
from bridgecore.tasks.shapes.conversion import Conversion
from bridgecore.tasks.shapes.layouts import Shape, find_shapes, with_official_split
from bridgecore.tasks.shapes.splitting import split_shapes


@dataclass(frozen=True)
class Shapes(Conversion, Preparer, name="shapes"):
    #: An official list of splits, relative to the `train` folder.
    split: str | None = None
    #: Keep only these folder names or labels.
    categories: tuple[str, ...] = ()

    def write(self, paths: Paths, out: Path) -> Store:
        check_replaceable(out)
        found = self._find(paths)
        with scratch(out) as folder:
            files = {side: folder / side for side in SIDES}
            shapes, prints, sizes = self._convert(found, files)
            splits, kept = split_shapes(shapes, prints, self.seed)
            if not kept.all():
                print(f"left out {(~kept).sum():,} copies of held-out shapes")
            samples = {}
            for side, dtype, size in zip(SIDES, (np.uint8, bool), sizes, strict=True):
                rows = np.memmap(files[side], dtype, "r+", shape=(len(shapes), *size))
                for new, old in enumerate(np.flatnonzero(kept)):
                    if new < old:
                        rows[new] = rows[old]
                values = np.asarray(rows[: kept.sum()]).ravel()
                samples[side] = Samples(values, np.tile(size, (kept.sum(), 1)))
            task = Task({side: each.domain for side, each in samples.items()})
            store = Store(
                About(task, self.seed, self._origin(paths, shapes[0]), not shapes[0].renderings),
                samples,
                np.arange(kept.sum()).repeat(2).reshape(-1, 2),
                dict.fromkeys(SIDES, splits[kept]),
                {side: [shapes[row].name for row in np.flatnonzero(kept)] for side in SIDES},
            )
            write_store(out, store)
        return open_store(out)

    def _find(self, paths: Paths) -> list[Shape]:
        shapes = find_shapes(paths.train)
        if self.split:
            shapes = with_official_split(shapes, paths.train / self.split)
        if paths.separate_test:
            shapes = [
                replace(s, split=s.split or Split.TRAIN) for s in shapes if s.split != Split.TEST
            ]
            shapes += [replace(s, split=Split.TEST) for s in find_shapes(paths.separate_test)]
        shapes = [s for s in shapes if not self.categories or s.category in self.categories]
        if not shapes:
            raise BridgecoreError(f"{paths.train}: holds no shape of the chosen categories")
        return shapes

    def _convert(
        self, shapes: list[Shape], files: dict[str, Path]
    ) -> tuple[list[Shape], list[bytes], list[tuple[int, ...]]]:
        """Write the views and grids. Returns the usable shapes, their hashes, and both sizes."""
        usable, prints, sizes = list[Shape](), [], list[tuple[int, ...]]()
        outcomes = tqdm(self.run(shapes), "shapes", len(shapes), leave=False, disable=None)
        with files["source"].open("wb") as sources, files["target"].open("wb") as targets:
            for shape, outcome in zip(shapes, outcomes, strict=True):
                if isinstance(outcome, str):
                    tqdm.write(f"skipped {outcome}")
                    continue
                grid, views = outcome
                sizes = sizes or [views.shape, grid.shape]
                if views.dtype != np.uint8 or views.shape != sizes[0]:
                    raise BridgecoreError(f"{shape}: its views are unlike those of {usable[0]}")
                sources.write(views.tobytes())
                targets.write(grid.tobytes())
                usable.append(shape)
                prints.append(hashlib.blake2b(grid.tobytes(), digest_size=12).digest())
        if not usable:
            raise BridgecoreError(f"none of the {len(shapes):,} shapes is usable")
        return usable, prints, sizes

    def _origin(self, paths: Paths, example: Shape) -> str:
        views = f"simulated {self.size}² views from {self.cameras} cameras"
        if example.renderings:
            views = f"of the dataset's renderings, at {self.size}²"
        return f"Shapes of {paths.train.name}: {self.views} {views}, to {self.resolution}³ voxels."
