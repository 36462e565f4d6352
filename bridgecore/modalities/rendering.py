"""Cameras around a shape, its shading, and views of voxel grids.

A shape fills the unit cube at the origin, and y is up. A grid's axes are x, y, z. Cameras are
orthographic. The light is fixed to the shape, and farther surfaces are darker.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

#: Half a view's width. The whole cube fits at this elevation, from any azimuth.
REACH = 0.79
ELEVATION = 30.0
FIRST_AZIMUTH = 30.0
_LIGHT = np.array([0.53, 0.8, 0.27])


class Camera(NamedTuple):
    """In degrees."""

    azimuth: float
    elevation: float = ELEVATION

    def rays(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """(size², 3) origins, one unit in front of the centre, and their one direction."""
        turn, tilt = np.radians(self)
        back = np.array([np.sin(turn) * np.cos(tilt), np.sin(tilt), np.cos(turn) * np.cos(tilt)])
        right = np.array([np.cos(turn), 0, -np.sin(turn)])
        offsets = ((np.arange(size) + 0.5) / size * 2 - 1) * REACH
        origins = back + offsets[:, None] * right - offsets[:, None, None] * np.cross(back, right)
        return origins.reshape(-1, 3), -back


def ring(count: int) -> list[Camera]:
    """Evenly spaced azimuths."""
    return [Camera(FIRST_AZIMUTH + 360 * index / count) for index in range(count)]


def shade(normals: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Grey levels of hits, from unit normals that face the camera. Misses are infinitely far."""
    brightness = (0.62 + 0.38 * normals @ _LIGHT) * (1.3 - 0.5 * distances.clip(max=2))
    return np.where(np.isfinite(distances), 255 * brightness.clip(0, 1), 0).round().astype(np.uint8)


class Trace:
    """Parallel rays through a grid: the cells that each enters, exactly, the farthest first."""

    def __init__(self, origins: np.ndarray, direction: np.ndarray, resolution: int) -> None:
        direction = np.where(np.abs(direction) < 1e-9, 1e-9, direction)
        walls = np.linspace(-0.5, 0.5, resolution + 1)
        crossings = ((walls - origins[..., None]) / direction[:, None]).reshape(len(origins), -1)
        inside = np.ones(crossings.shape, bool)
        cells = np.zeros(crossings.shape, np.int64)
        for start, slope in zip(origins.T, direction, strict=True):
            index = np.floor((start[:, None] + (crossings + 1e-7) * slope + 0.5) * resolution)
            inside &= (index >= 0) & (index < resolution)
            cells = cells * resolution + index.clip(0, resolution).astype(np.int64)
        distances = np.where(inside, crossings, np.inf)
        order = distances.argsort(1)[:, : inside.sum(1).max()][:, ::-1]
        path = np.take_along_axis(np.where(inside, cells, resolution**3), order, 1)
        self._path = np.ascontiguousarray(path.T, np.int32)
        #: Per ray and entry, the axis of the wall crossed, and its distance. Entry 0 is a miss.
        self.axes = np.pad((order // len(walls)).astype(np.int8), ((0, 0), (1, 0)))
        self.distances = np.pad(
            np.take_along_axis(distances, order, 1).astype(np.float32),
            ((0, 0), (1, 0)),
            constant_values=np.inf,
        )

    def hits(self, grids: np.ndarray) -> np.ndarray:
        """(rays, N): the entry at which each ray first meets each grid."""
        # With the batch axis last, one lookup serves every shape. The extra cell is the outside.
        cells = np.zeros((grids[0].size + 1, len(grids)), np.uint16)
        cells[:-1] = grids.reshape(len(grids), -1).T
        entries = np.zeros((len(self.axes), len(grids)), np.uint16)
        for entry, visited in enumerate(self._path, 1):
            np.maximum(entries, cells[visited] * np.uint16(entry), out=entries)
        return entries


def render_voxels(grids: np.ndarray, cameras: list[Camera], size: int) -> np.ndarray:
    """(N, R, R, R) grids as (N, V, size, size, 1) views."""
    traced = (_traced(camera, size, grids.shape[1]) for camera in cameras)
    views = [np.take_along_axis(shades, trace.hits(grids), 1).T for trace, shades in traced]
    return np.stack(views, 1).reshape(len(grids), len(cameras), size, size, 1)


@lru_cache(maxsize=24)
def _traced(camera: Camera, size: int, resolution: int) -> tuple[Trace, np.ndarray]:
    origins, direction = camera.rays(size)
    trace = Trace(origins, direction, resolution)
    return trace, shade(-np.diag(np.sign(direction))[trace.axes], trace.distances)
