"""The `sonar` and `sonar-simulator` preparers. Sonar is the source, and the camera the target."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from tqdm import trange

from bridgecore.data.options import Preparation
from bridgecore.data.preparers import Paths, Preparer, prepared, require_open3d
from bridgecore.data.samples import Samples
from bridgecore.data.sensing import SensorOption
from bridgecore.data.splits import Split
from bridgecore.data.store import About, Store, open_store, write_store
from bridgecore.data.timestamps import TOLERANCE
from bridgecore.files import scratch
from bridgecore.modalities.domains import MOST_UNREGISTERED, SIDES, Task
from bridgecore.settings import Positive, Range, Seed, Size
from bridgecore.tasks.sonar.sensors import Fan


@dataclass(frozen=True)
class SonarPairs(Preparer, name="sonar"):
    #: Folders inside the task's `train` and `test`, with a subfolder per sequence if there are any.
    sonar: Path = Path("sonar")
    camera: Path = Path("camera")
    pairs: str = "time"
    tolerance: Positive = TOLERANCE
    #: Without it, the fan is fitted to the frames.
    fan: Fan | None = None
    size: Size = 64
    group: str = "sequence"
    skip_bad: bool = False
    seed: Seed = 0

    def write(self, paths: Paths, out: Path) -> Store:
        options = Preparation(
            *(self.sonar, self.camera, self.pairs),
            size=self.size,
            group=self.group,
            skip_bad=self.skip_bad,
            seed=self.seed,
            origin=f"Sonar and camera frames of {paths.train.name}, at {self.size}².",
            tolerance=self.tolerance,
            sensor=SensorOption(Fan.name, "source", self.fan),
        )
        return prepared(paths.around(options), out)


@dataclass(frozen=True)
class Simulator(Preparer, name="sonar-simulator"):
    #: A tenth of them validate, and a tenth test.
    scenes: Annotated[int, Range(10, 1_000_000)] = 2000
    size: Annotated[int, Range(16, MOST_UNREGISTERED)] = 64
    looks: Positive = 12.0
    seed: Seed = 0

    def write(self, paths: Paths, out: Path) -> Store:
        require_open3d()
        from bridgecore.tasks.sonar.rig import APERTURE, Rig
        from bridgecore.tasks.sonar.scenes import draw_scene

        rig, tenth, size = Rig(self.size, self.looks), self.scenes // 10, (self.size,) * 2
        splits = np.repeat(list(Split), [self.scenes - 2 * tenth, tenth, tenth]).astype(np.uint8)
        shapes = [(self.scenes, *size), (self.scenes, *size, 3), (tenth, *size)]
        with scratch(out) as folder:
            arrays = sonar, camera, again = [
                np.memmap(folder / str(at), np.uint8, "w+", shape=shape)
                for at, shape in enumerate(shapes)
            ]
            for row in trange(self.scenes, desc="simulating", leave=False, disable=None):
                rng = np.random.default_rng([self.seed, row])
                scene = draw_scene(rng, APERTURE, (1.5, 3.8))
                echoes = rig.echoes(scene)
                sonar[row] = rig.sonar(echoes, rng)
                camera[row] = rig.camera(scene, rng.uniform(0.8, 1.25))
                if splits[row] == Split.TEST:
                    again[row - self.scenes] = rig.sonar(echoes, rng)
            source, target, redrawn = (
                Samples(np.asarray(each).ravel(), np.tile(each.shape[1:], (len(each), 1)))
                for each in arrays
            )
            fan = replace(source.domain, sensor=rig.fan, whole=True)
            task = Task({"source": fan, "target": target.domain}, (1, 1), (1, 1))
            origin = f"Simulated sonar and camera views of {self.scenes:,} scenes, at {self.size}²."
            store = Store(
                About(task, self.seed, origin, simulated=True),
                {"source": source, "target": target},
                np.arange(self.scenes).repeat(2).reshape(-1, 2),
                dict.fromkeys(SIDES, splits),
                {side: [str(row) for row in range(self.scenes)] for side in SIDES},
                redrawn=redrawn,
            )
            write_store(out, store)
        return open_store(out)
