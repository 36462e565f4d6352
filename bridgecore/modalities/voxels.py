"""Shapes, as cubic grids of occupied cells. A grid's axes are x, y, z, and y is up."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.modalities.base import Modality
from bridgecore.modalities.rendering import render_voxels, ring

if TYPE_CHECKING:
    from bridgecore.modalities.domains import Domain

MOST_VOXELS = 128
PREVIEW_SIDE = 192


class Voxels(Modality, name="voxels"):
    """A sample is boolean (R, R, R)."""

    axes, noun = 3, "voxel grids"
    automatic = binary = True
    direct = False
    metrics, score_metrics, extra_metrics = ("iou", "chamfer", "nna"), ("iou", "chamfer"), ()
    error, autoencoder = "iou", "voxel"

    def holds(self, dtype: str, shape: tuple[int, ...]) -> bool:
        return len(shape) == 3 and dtype == "bool" and shape[2] > 4

    def check(self, dtype: str, shape: tuple[int, ...]) -> None:
        if len(set(shape)) > 1 or shape[0] > MOST_VOXELS:
            raise BridgecoreError(f"voxels must fill a cube of at most {MOST_VOXELS}³, not {shape}")

    def describe(self, domain: "Domain") -> str:
        return f"grids of {domain.shape[0]}³ voxels"

    def describe_size(self, size: tuple[int, ...]) -> str:
        return ""

    def cells(self, domain: "Domain") -> int:
        return min(math.ceil(domain.size[0] / 4), 16)

    def average(self, mean: np.ndarray, known: Callable[[], np.ndarray]) -> np.ndarray:
        """At a half, little of a mean shape is left. So take the level with the best IoU."""
        grids = known()

        def overlap(grid: np.ndarray) -> float:
            both, either = (each.sum((1, 2, 3)) for each in (grids & grid, grids | grid))
            return float(np.where(either > 0, both / either.clip(1), 1).mean())

        return max((mean > level for level in np.arange(0.05, 0.55, 0.05)), key=overlap)

    def preview(self, values: np.ndarray) -> np.ndarray:
        return render_voxels(values[None, ..., 0] > 0.5, ring(1), PREVIEW_SIDE)[0, 0] / 255


def is_occupancy(grids: np.ndarray) -> bool:
    """Whether rows of numbers are voxels in all but type: cubes of nothing but 0 and 1."""
    cubes = grids.ndim == 4 and len(set(grids.shape[1:])) == 1 and grids.shape[1] > 4
    # Larger cubes are neither voxels nor pictures, and are refused unread.
    cubes = cubes and grids.shape[1] <= 2 * MOST_VOXELS
    return cubes and all(((grid == 0) | (grid == 1)).all() for grid in grids)
