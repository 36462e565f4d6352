"""SDB's content–style benchmark (its appendix C.1). The paper gives no constants; these are ours.

source = φ(μ_c + A_s·u + ε) and target = φ(ν_c + B_s·u + ε′), with φ(z) = z + αz³, for a content
class c, a style s and a shared standard normal u.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from bridgecore.data.samples import Samples
from bridgecore.data.splits import Split, assign_splits
from bridgecore.data.store import About, Store
from bridgecore.modalities.domains import SIDES, Task
from bridgecore.settings import Range, Seed

STYLES = 3
NOISE = 0.05
WARP = 0.05
MOST_CLASSES_ON_A_CIRCLE = 6


@dataclass(frozen=True)
class Synthetic:
    #: Up to 6 classes lie on a circle in 2 dimensions; more are Gaussian in 16.
    classes: Annotated[int, Range(2, 100_000)] = 6
    #: `scrambled` permutes the target's class means, so that only pairs can identify the map.
    geometry: Literal["aligned", "scrambled"] = "aligned"
    rows: Annotated[int, Range(10, 10_000_000)] = 20_000
    test_rows: Annotated[int, Range(10, 10_000_000)] = 5_000
    seed: Seed = 0

    def generate(self) -> Store:
        rng = np.random.default_rng(self.seed)
        means = self._means(rng)
        count, dimension = self.rows + self.test_rows, means[0].shape[1]
        matrices = [_style_matrices(rng, dimension) for _ in SIDES]
        content, style = rng.integers(self.classes, size=count), rng.integers(STYLES, size=count)
        shared = rng.standard_normal((count, dimension))
        ends = []
        for mean, matrix in zip(means, matrices, strict=True):
            z = mean[content] + NOISE * rng.standard_normal(shared.shape)
            for index in range(STYLES):
                z[style == index] += shared[style == index] @ matrix[index].T
            ends.append(z + WARP * z**3)
        unit, shapes = ends[1][: self.rows].std(), np.full((count, 1), dimension)
        samples = {
            side: Samples((end / unit).astype(np.float32).ravel(), shapes)
            for side, end in zip(SIDES, ends, strict=True)
        }
        # Each pair is a unit of two samples.
        units = np.tile(np.arange(self.rows), 2)
        split = assign_splits(units, np.zeros_like(units), [Split.VALIDATION], rng)[: self.rows]
        split = np.pad(split, (0, self.test_rows), constant_values=Split.TEST)
        origin = f"Content–style benchmark: {self.classes} classes, {self.geometry}."
        task = Task({side: each.domain for side, each in samples.items()})
        return Store(
            About(task, self.seed, origin, simulated=True),
            samples,
            np.arange(count).repeat(2).reshape(-1, 2),
            dict.fromkeys(SIDES, split),
            {side: [str(row) for row in range(count)] for side in SIDES},
            dict.fromkeys(SIDES, content),
        )

    def _means(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if self.classes <= MOST_CLASSES_ON_A_CIRCLE:
            turns = (np.arange(self.classes) + np.array([[0], [0.25]])) / self.classes
            source, target = 2 * np.stack(
                [np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], -1
            )
        else:
            source = rng.standard_normal((self.classes, 16))
            target = 0.8 * source + 0.6 * rng.standard_normal(source.shape)
        if self.geometry == "scrambled":
            order = np.arange(self.classes)
            while (order == np.arange(self.classes)).any():
                order = rng.permutation(self.classes)
            target = target[order]
        return source, target


def _style_matrices(rng: np.random.Generator, dimension: int) -> np.ndarray:
    """0.25 × a uniformly random orthogonal matrix × a diagonal from U(0.5, 1.5), per style."""
    q, r = np.linalg.qr(rng.standard_normal((STYLES, dimension, dimension)))
    signs = np.sign(r.diagonal(axis1=1, axis2=2))[:, None]
    matrices: np.ndarray = 0.25 * q * signs * rng.uniform(0.5, 1.5, (STYLES, 1, dimension))
    return matrices
