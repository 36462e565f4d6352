"""The `haze` preparer: hazy sources, infrared guides and clean targets."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bridgecore.data.options import Preparation, child
from bridgecore.data.pairing import Index
from bridgecore.data.prepare import prepare
from bridgecore.data.preparers import Paths, Preparer
from bridgecore.data.readers import open_collection, open_sample
from bridgecore.data.samples import Samples, on_disk
from bridgecore.data.splits import LEFT_OUT, Split
from bridgecore.data.store import Store, check_replaceable, open_store, write_store
from bridgecore.errors import BridgecoreError
from bridgecore.files import scratch
from bridgecore.missing import NO_READING, as_floats
from bridgecore.modalities.domains import Task, cast
from bridgecore.settings import Count, Seed
from bridgecore.tasks.fusion.simulations import CLEAR, Haze

#: The registered visible and infrared folders of RoadScene, M³FD and MSRS.
LAYOUTS = (
    ("crop_lr_visible", "cropinfrared"),
    ("vis", "ir"),
    ("vi", "ir"),
    ("vis", "inf"),
    ("visible", "infrared"),
)


@dataclass(frozen=True)
class Hazing(Preparer, name="haze"):
    haze: Haze = field(default_factory=Haze)
    #: A folder of depth maps beside the other two, with the same names. Larger is farther.
    depth: str | None = None
    #: A CSV of `name,group` scenes. Without it, a scene is a run of `block` consecutive frames:
    #: by default a fortieth of them, and at least 5.
    group: str | None = None
    block: Count | None = None
    seed: Seed = 0

    def write(self, paths: Paths, out: Path) -> Store:
        check_replaceable(out)
        # MSRS has a level of train and test folders.
        train = child(paths.train, "train") or paths.train
        test = paths.separate_test or child(paths.train, "test")
        test = test and (child(test, "test") or test)
        with scratch(out) as folder:
            clean = self._clean(train, test, folder)
            depth = self._depth(clean, train, test, folder) if self.depth else None
            store = self._hazed(clean, depth, folder)
            origin = (
                f"Simulated haze, from {'depth maps' if depth else 'a depth proxy'}, over"
                f" {paths.train.name}; tested on {paths.test.name}."
            )
            store.about = replace(store.about, origin=origin, simulated=True)
            write_store(out, store)
        return open_store(out)

    def _clean(self, train: Path, test: Path | None, folder: Path) -> Store:
        """The clean pictures on both sides, checked and split like any user's."""
        visible, infrared = _folders(train)
        test_visible, test_infrared = _folders(test) if test else (None, None)
        options = Preparation(
            *(visible, visible, "name", infrared, test_visible, test_visible, test_infrared),
            group=str(train / self.group if self.group else self.block or "sequence"),
            seed=self.seed,
        )
        store = prepare(options, folder / "clean.h5")[0]
        if store.samples["target"].domain.dtype != "uint8":
            raise BridgecoreError(f"{visible}: haze is simulated on 8-bit pictures only")
        return store

    def _depth(self, clean: Store, train: Path, test: Path | None, folder: Path) -> Samples:
        """Each map over its own largest value. A missing reading, such as the sky, is farthest."""
        own, other = (
            Index(open_collection(root / str(self.depth))) for root in (train, test or train)
        )

        def read(row: int) -> np.ndarray:
            index = other if clean.splits["target"][row] == Split.TEST else own
            name, size = clean.names["target"][row], clean.samples["target"][row].shape[:2]
            if (found := index.by_stem(name)) is None:
                raise BridgecoreError(f"{index.collection.path}: has no depth map for {name}")
            depth = open_sample(index.collection.file(found)).values
            depth = np.nan_to_num(as_floats(depth, NO_READING)).squeeze()
            if depth.shape != size:
                raise BridgecoreError(
                    f"{index.collection.file(found)}: must be grey, and {size[1]}×{size[0]}"
                )
            return cast(65535 * np.where(depth > 0, depth / (depth.max() or 1), 1), "uint16")

        return on_disk(map(read, range(len(clean.pairs))), folder / "depth")

    def _hazed(self, clean: Store, depth: Samples | None, folder: Path) -> Store:
        """A held-out scene gets a source per density, which differ in nothing else."""
        densities = {CLEAR: 0.0} | self.haze.tested
        splits, targets, guides = (
            clean.splits["target"],
            clean.samples["target"],
            clean.samples["guide"],
        )
        held_out = list(enumerate(densities.values()))
        plan = [
            (row, condition, density)
            for row, split in enumerate(splits)
            for condition, density in (
                [(-1, None)] if split in (Split.TRAIN, LEFT_OUT) else held_out
            )
        ]
        rows, conditions = np.array([entry[:2] for entry in plan]).T
        hazy = (
            self.haze.apply(
                targets[row],
                depth[row] if depth else None,
                np.random.default_rng([self.seed, row]),
                density,
            )
            for row, _, density in tqdm(plan, "hazing", leave=False, disable=None)
        )
        # M³FD saves infrared as three equal channels.
        grey = (cast(np.atleast_3d(guides[row]).mean(2), guides.domain.dtype) for row in rows)
        samples = {
            "source": on_disk(hazy, folder / "hazy"),
            "target": targets,
            "guide": on_disk(grey, folder / "grey"),
        }
        domains = {side: each.domain for side, each in samples.items()}
        return Store(
            replace(
                clean.about,
                task=Task(domains, (1, 1), (1, 1)),
                simulation=self.haze,
                conditions=tuple(densities),
            ),
            samples,
            np.stack([np.arange(len(rows)), rows], 1),
            {"source": splits[rows], "target": splits},
            {
                "source": [clean.names["target"][row] for row in rows],
                "target": clean.names["target"],
            },
            conditions=conditions,
            depth=depth,
        )


def _folders(root: Path) -> tuple[Path, Path]:
    for names in LAYOUTS:
        visible, infrared = (child(root, name) for name in names)
        if visible and infrared:
            return visible, infrared
    raise BridgecoreError(
        f"{root}: expected the folders Vis and Ir, vi and ir, or crop_LR_visible and cropinfrared"
    )
