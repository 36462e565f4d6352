"""Solid voxels and views of a mesh, by ray casting in Open3D, which needs no display."""

import itertools
from typing import Any, cast

import numpy as np
import open3d
from scipy.ndimage import binary_fill_holes

from bridgecore.modalities.rendering import Camera, shade
from bridgecore.tasks.shapes.meshes import Mesh

#: Towards a cell's 26 neighbours, turned a little so that no ray runs along a wall or an edge.
_DIRECTIONS = np.array([d for d in itertools.product((-1, 0, 1), repeat=3) if any(d)]) @ np.array(
    [[1, 0.031, -0.047], [-0.031, 1, 0.019], [0.047, -0.019, 1]]
)
#: A cell is inside if all its rays hit something, which holds for nested surfaces. Beside a
#: hole, it is enough that most hit, and that nearly all of those cross an odd number of surfaces.
#: The hollow of a tub fails that, since a wall has two. The faces' orientation plays no part.
MOSTLY, ODD = 0.5, 0.85


class Solid:
    def __init__(self, mesh: Mesh) -> None:
        # Workers run side by side, so each keeps to one thread. Its stubs omit NumPy arguments.
        self.scene = cast(Any, open3d.t.geometry.RaycastingScene(nthreads=1))
        # A hair inside the cube, so that its outermost faces fall in the outermost cells.
        self.vertices = (0.999 * mesh.vertices).astype(np.float32)
        # ShapeNet lists many faces twice, once for each side.
        _, welded = np.unique(self.vertices, axis=0, return_inverse=True)
        _, distinct = np.unique(np.sort(welded.ravel()[mesh.triangles]), axis=0, return_index=True)
        self.scene.add_triangles(self.vertices, mesh.triangles[distinct].astype(np.uint32))

    def voxels(self, resolution: int) -> np.ndarray:
        """The cells that the surface passes through, and those inside it."""
        centres = (np.indices((resolution,) * 3).transpose(1, 2, 3, 0) + 0.5) / resolution - 0.5
        half = 0.5 / resolution + 1e-6
        near = (np.abs(centres) <= self.vertices.max(0) + half).all(-1)
        points = centres[near].astype(np.float32)
        closest = self.scene.compute_closest_points(points, nthreads=1)["points"].numpy()
        grid = np.zeros_like(near)
        grid[near] = np.abs(closest - points).max(1) <= half
        # Rays are only worth casting from cells with the surface on most sides.
        walls = sum(
            np.flip(np.logical_or.accumulate(np.flip(grid, flip), axis), flip).astype(np.int8)
            for axis in range(3)
            for flip in ((), axis)
        )
        doubtful = ~grid & (walls >= 4)
        if doubtful.any():
            rays = _rays(centres[doubtful][:, None], _DIRECTIONS)
            crossings = self.scene.count_intersections(rays, nthreads=1).numpy()
            hit, odd = (crossings > 0).mean(1), (crossings % 2).mean(1)
            grid[doubtful] = (hit == 1) | ((hit > MOSTLY) & (odd > ODD * hit))
        return binary_fill_holes(grid)  # cells from which a ray slipped through a crack

    def views(self, cameras: list[Camera], size: int) -> np.ndarray:
        """(V, size, size, 1)."""
        views = []
        for origins, direction in (camera.rays(size) for camera in cameras):
            hits = self.scene.cast_rays(_rays(origins, direction), nthreads=1)
            normals = hits["primitive_normals"].numpy()
            facing = normals * -np.sign(normals @ direction)[:, None]
            views.append(shade(facing, hits["t_hit"].numpy()))
        return np.stack(views).reshape(len(cameras), size, size, 1)


def _rays(origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.concatenate(np.broadcast_arrays(origins, directions), -1, dtype=np.float32)
