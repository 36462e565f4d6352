"""A teacher that renders unpaired shapes, with cameras and shading fitted to the known pairs.

It suits views from fixed, distant cameras, on a plain background. A review finds out if these are.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.couplings.teachers.base import Teacher
from bridgecore.modalities.domains import Direction, Task
from bridgecore.modalities.rendering import Trace, render_voxels, ring
from bridgecore.modalities.views import Views
from bridgecore.modalities.voxels import Voxels
from bridgecore.pixels import resize
from bridgecore.step import Step

FEWEST_PAIRS, MOST_PAIRS = 4, 48
STARTS, ITERATIONS, FINALISTS = 64, 15, 3
#: A pixel belongs to the object if it is this far from the background, of a range of 2.
CONTRAST = 0.03
_ANGLES = np.arange(16) * np.pi / 8
_COMPASS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1).astype(np.float32)


@dataclass(frozen=True)
class Rendering(Teacher, name="rendering"):
    title = "rendering"
    specialist = True

    def serves(self, task: Task, direction: Direction) -> bool:
        start, end = (task.domains[side].modality for side in direction.value)
        return isinstance(start, Views) and isinstance(end, Voxels)

    def invent(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        domain, shapes = step.average.task.domains[direction.start], batch.sides[direction.end]
        grids, (count, *size) = (shapes[:, 0] > 0).cpu().numpy(), domain.size
        if cameras := step.cached(("cameras", direction), lambda: _calibrate(step, direction)):
            views = np.stack([camera.render(grids) for camera in cameras], 1)
            return torch.from_numpy(views).to(shapes).movedim(-1, 1)
        # With nothing to fit to, the best guess is that the shapes stage made the views.
        grey = torch.from_numpy(render_voxels(grids, ring(count), max(size))[..., 0]).to(shapes)
        return resize(grey / 127.5 - 1, tuple(size))[:, None].expand(
            -1, domain.channels, -1, -1, -1
        )


def _calibrate(step: Step, direction: Direction) -> list["FittedCamera"]:
    pairs = step.loader.data.train.pairs[:MOST_PAIRS]
    if len(pairs) < FEWEST_PAIRS:
        return []
    sides = step.loader.pairs(pairs).sides
    grids = (sides[direction.end][:, 0] > 0).cpu().numpy()
    views = sides[direction.start].movedim(1, -1).cpu().numpy()
    return [fit_camera(grids, pictures) for pictures in views.swapaxes(0, 1)]


class FittedCamera:
    """An affine camera. A face's colour depends on its axis, and linearly on its distance."""

    def __init__(
        self, matrix: np.ndarray, side: int, grids: np.ndarray, pictures: np.ndarray
    ) -> None:
        """`matrix` takes (x, y, z, 1) to (row, column). `side` is which way along it to look."""
        self.shape = pictures.shape[1:]
        pixels = np.indices(self.shape[:2]).reshape(2, -1).T
        origins = (pixels - matrix[:, 3]) @ np.linalg.pinv(matrix[:, :3]).T
        self.trace = Trace(origins, side * np.linalg.svd(matrix[:, :3])[2][2], grids.shape[1])
        hit = np.isfinite(self.trace.distances)
        faces = np.where(hit, self.trace.axes, 3)  # 3 is the background
        distances = np.where(hit, self.trace.distances, 0)
        hits = self.trace.hits(grids)
        seen = [np.take_along_axis(each, hits, 1).T for each in (faces, distances)]
        colours, lines = pictures.reshape(len(grids), len(pixels), -1), []
        for face in range(4):
            depth, values = seen[1][seen[0] == face], colours[seen[0] == face]
            lines.append(_robust_line(depth, values))
        offsets, slopes = np.stack(lines, 1, dtype=np.float32)
        self.colours = offsets[faces] + slopes[faces] * distances[..., None]
        self.error = float(np.abs(self._shaded(hits) - pictures).mean())

    def render(self, grids: np.ndarray) -> np.ndarray:
        """(N, H, W, C)."""
        return self._shaded(self.trace.hits(grids))

    def _shaded(self, hits: np.ndarray) -> np.ndarray:
        return self.colours[np.arange(len(self.colours)), hits.T].reshape(-1, *self.shape)


def fit_camera(grids: np.ndarray, pictures: np.ndarray) -> FittedCamera:
    """Outlines leave a few candidates, and which side they are seen from. Shading decides."""
    border = np.concatenate([pictures[:, [0, -1]], pictures[:, :, [0, -1]].swapaxes(1, 2)], 2)
    masks = np.abs(pictures - np.median(border, (0, 1, 2))).max(-1) > CONTRAST
    usable = masks.any((1, 2)) & grids.any((1, 2, 3))
    matrices = _from_outlines(grids[usable], masks[usable]) if usable.any() else [np.eye(2, 4)]
    options = (FittedCamera(each, side, grids, pictures) for each in matrices for side in (1, -1))
    return min(options, key=lambda camera: camera.error)


def _from_outlines(grids: np.ndarray, masks: np.ndarray) -> list[np.ndarray]:
    """An outline reaches as far, in any direction, as the shape's farthest corner is projected.

    So pick the farthest corners under the current camera, solve for the camera, and repeat.
    """
    reach = np.stack([(np.argwhere(mask) @ _COMPASS.T).max(0) for mask in masks])
    hulls = [_hull(grid) for grid in grids]
    corners = np.stack([np.resize(hull, (max(map(len, hulls)), 4)) for hull in hulls])
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(STARTS, 3, 3))).Q
    signs = np.resize(list(itertools.product((1, -1), repeat=2)), (STARTS, 2))[..., None]
    matrices = np.pad(turns[:, :2] * signs, ((0, 0), (0, 0), (0, 1)))
    for _ in range(ITERATIONS):
        ways = (_COMPASS @ matrices).astype(np.float32)[:, None]
        farthest = corners[np.arange(len(corners))[:, None], (ways @ corners.mT).argmax(-1)]
        terms = (_COMPASS[:, :, None] * farthest[..., None, :]).reshape(STARTS, -1, 8)
        # The last unknown is a margin: an outline's pixel centres lie a little inside it.
        terms = np.pad(terms, ((0, 0), (0, 0), (0, 1)), constant_values=1).astype(np.float64)
        solved = np.linalg.solve(
            terms.mT @ terms + 1e-6 * np.eye(9), terms.mT @ reach.reshape(-1, 1)
        )
        matrices = solved[:, :8].reshape(STARTS, 2, 4)
    errors = np.abs((terms @ solved)[..., 0] - reach.ravel()).mean(1)
    found: list[np.ndarray] = []
    for matrix in matrices[errors.argsort()]:
        if all(np.abs(matrix - other).max() > 0.1 * np.abs(other[:, :3]).max() for other in found):
            found.append(matrix)
    return found[:FINALISTS]


def _hull(grid: np.ndarray) -> np.ndarray:
    """The corners of a grid's convex hull, as (x, y, z, 1)."""
    from scipy.spatial import ConvexHull  # slow to import

    ends = np.argwhere(np.diff(grid, axis=2, prepend=False, append=False))
    points = (ends[:, None] + [[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0]]).reshape(-1, 3)
    hull = points[ConvexHull(points).vertices] / len(grid) - 0.5
    return np.pad(hull, ((0, 0), (0, 1)), constant_values=1).astype(np.float32)


def _robust_line(x: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(2, C) offsets and slopes. Pixels on an edge belong to another face, and must not count."""
    step = max(1, len(x) // 5000)
    terms, values = np.stack([np.ones_like(x[::step]), x[::step]], 1), values[::step]
    weights = np.ones((len(terms), 1))
    for _ in range(4):
        line = np.linalg.lstsq(terms * weights, values * weights)[0]
        weights = 1 / np.sqrt(np.abs(terms @ line - values).max(1, keepdims=True) + 1e-3)
    return line
