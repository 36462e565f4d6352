"""Simulated data for each kind of task, so that the benchmark needs no download."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from bridgecore.bridges.solvers import EulerMaruyama, HybridHeun, Posterior, Solver
from bridgecore.data.resizing import resized
from bridgecore.formats import write_sample
from bridgecore.formats.metadata import Sample
from bridgecore.modalities.domains import Task
from bridgecore.modalities.rendering import render_voxels, ring
from bridgecore.tasks.fusion.simulations import Haze
from bridgecore.tasks.sonar.sensors import Fan
from bridgecore.tasks.synthetic.data import Synthetic

Arrays = dict[str, np.ndarray]


class Workload(NamedTuple):
    draw: Callable[[int], Arrays]
    #: Samples at the large size. The small one has a tenth.
    large: int
    method: str = "auto"

    def write(self, count: int, folder: Path) -> dict[str, str]:
        """Pictures as files, and the rest as arrays. Returns prepare's options."""
        options: dict[str, str] = {}
        for side, values in self.draw(count).items():
            pictures = values.dtype == np.uint8 and values.ndim < 5
            path = folder / (side if pictures else f"{side}.npy")
            (path if pictures else folder).mkdir(parents=True, exist_ok=True)
            options |= {side: str(path), "pairs": "name" if pictures else "rows"}
            for row, picture in enumerate(values if pictures else ()):
                write_sample(path / f"{row}.png", Sample(picture))
            if not pictures:
                np.save(path, values)
        return options


def _pictures(count: int, size: int) -> np.ndarray:
    rng, found = np.random.default_rng(size), []
    for _ in range(count):
        picture = Image.fromarray(resized(rng.integers(256, size=(3, 3, 3), dtype=np.uint8), size))
        for corner, extent, colour in rng.random((8, 3, 3)):
            box = np.r_[corner[:2] - 0.1, corner[:2] + 0.3 * extent[:2]] * size
            ImageDraw.Draw(picture).ellipse(box.tolist(), tuple((255 * colour).astype(int)))
        found.append(np.asarray(picture))
    return np.stack(found)


def _vectors(count: int) -> Arrays:
    samples = Synthetic(100, rows=count, test_rows=10).generate().samples
    return {side: each.take(np.arange(count)) for side, each in samples.items()}


def _images(count: int) -> Arrays:
    targets = _pictures(count, 128)
    return {"source": np.stack([resized(each, 32) for each in targets]), "target": targets}


def _haze(count: int) -> Arrays:
    clear, rng = _pictures(count, 256), np.random.default_rng(0)
    hazy = np.stack([Haze().apply(each, None, rng) for each in clear])
    return {"source": hazy, "target": clear, "guide": 255 - clear[..., 2]}


def solids(count: int) -> np.ndarray:
    rng, grids = np.random.default_rng(0), np.zeros((count, 32, 32, 32), bool)
    for grid in [*grids] * 3:
        corner = rng.integers(20, size=3)
        grid[*map(slice, corner, corner + rng.integers(3, 16, 3))] = True
    return grids


def _shapes(count: int) -> Arrays:
    return {"source": render_voxels(grids := solids(count), ring(4), 64), "target": grids}


def _sonar(count: int) -> Arrays:
    """Only the shape of the task: a picture's columns are bent into a fan."""
    seen, fan = _pictures(count, 64), Fan(range=(0.2, 0.95))
    reach, beam = (63 * fan.coordinates((64, 64)).clip(0, 1)).astype(int)
    speckle = np.random.default_rng(0).gamma(40, 1 / 40, (count, 64, 64))
    echoes = (20 + 0.6 * seen[:, 63 - reach, beam, 1]) * speckle * fan.inside((64, 64))
    return {"source": echoes.clip(0, 255).astype(np.uint8), "target": seen}


WORKLOADS = {
    "vectors": Workload(_vectors, 100_000),
    "images": Workload(_images, 1500),
    "shapes": Workload(_shapes, 2000),
    "haze": Workload(_haze, 200, "dcdb"),
    "sonar": Workload(_sonar, 2000, "darb"),
}


def papers_sampler(task: Task) -> Solver:
    """GOUB's for DCDB, BBDM's for DARB, and LDDBM's for SDB."""
    if "guide" in task.domains:
        return EulerMaruyama(steps=100)
    return Posterior(steps=200) if task.sensors else HybridHeun(steps=40, churn=0)
