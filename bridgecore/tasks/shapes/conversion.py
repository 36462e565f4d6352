"""Turns shapes into grids and views, on every core, in bounded memory."""

import multiprocessing
import os
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from bridgecore.cores import usable_cores
from bridgecore.data.preparers import require_open3d
from bridgecore.data.preprocessing import Preprocessing
from bridgecore.data.readers import read_views
from bridgecore.errors import BridgecoreError
from bridgecore.formats.binvox import Binvox
from bridgecore.modalities.domains import MOST_UNREGISTERED
from bridgecore.modalities.rendering import Camera, render_voxels, ring
from bridgecore.modalities.voxels import MOST_VOXELS
from bridgecore.settings import Range, Seed
from bridgecore.tasks.shapes import meshes
from bridgecore.tasks.shapes.layouts import Shape

#: Random cameras are drawn from a ring of this many, as 3D-R2N2 has 24 renderings.
POSITIONS = 24
GRIDS_A_JOB = 64

#: A grid and its views, or why there are none.
Outcome = tuple[np.ndarray, np.ndarray] | str


@dataclass(frozen=True)
class Conversion:
    #: Cells a side. Smaller grids are padded to it.
    resolution: Annotated[int, Range(8, MOST_VOXELS)] = 32
    views: Annotated[int, Range(1, POSITIONS)] = 4
    size: Annotated[int, Range(8, MOST_UNREGISTERED)] = 224
    cameras: Literal["fixed", "random"] = "fixed"
    #: The files' vertical axis. `auto` is z for `.off` and arrays, as in ModelNet, and else y.
    up: Literal["auto", "x", "y", "z"] = "auto"
    seed: Seed = 0

    def run(self, shapes: list[Shape]) -> Iterator[Outcome]:
        """In order. A shape that crashes its worker is found by retrying the suspects alone."""
        count = 1 if shapes[0].file.suffix.lower() in meshes.SUFFIXES else GRIDS_A_JOB
        jobs = deque(shapes[at : at + count] for at in range(0, len(shapes), count))
        if count == 1:
            require_open3d()
        while jobs:
            try:
                yield from self._drain(jobs, usable_cores())
            except BrokenProcessPool:
                # If workers cannot even start, this fails too, and no shape takes the blame.
                yield from self._drain(deque([[]]), 1)
                for shape in jobs.popleft():
                    try:
                        yield from self._drain(deque([[shape]]), 1)
                    except BrokenProcessPool:
                        yield f"{shape}: crashed the ray caster, or ran out of memory"

    def _drain(self, jobs: deque[list[Shape]], workers: int) -> Iterator[Outcome]:
        """A job leaves `jobs` once it is done."""
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            running = deque[Future[list[Outcome]]]()
            while jobs:
                while len(running) < min(4 * workers, len(jobs)):
                    running.append(pool.submit(self.convert, jobs[len(running)]))
                outcomes = running.popleft().result()
                jobs.popleft()
                yield from outcomes

    def convert(self, shapes: list[Shape]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        unrendered: dict[tuple[Camera, ...], list[tuple[int, np.ndarray]]] = {}
        for shape in shapes:
            try:
                grid, views = self._read(shape)
                if not grid.any():
                    raise BridgecoreError("is empty")
            except (BridgecoreError, OSError) as error:
                outcomes.append(f"{shape}: {error}")
                continue
            if not len(views):
                unrendered.setdefault(tuple(self._cameras(shape)), []).append((len(outcomes), grid))
            outcomes.append((grid, views))
        for cameras, entries in unrendered.items():  # grids render far faster together
            rendered = render_voxels(
                np.stack([grid for _, grid in entries]), list(cameras), self.size
            )
            for (at, grid), views in zip(entries, rendered, strict=True):
                outcomes[at] = grid, views
        return outcomes

    def _read(self, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        suffix = shape.file.suffix.lower()
        up = self.up if self.up != "auto" else "y" if suffix in (".obj", ".binvox") else "z"
        if suffix in meshes.SUFFIXES:
            from bridgecore.tasks.shapes.solids import Solid

            mesh = meshes.read_mesh(shape.file)
            x, y, z = mesh.vertices.T
            turned = np.stack({"x": (-y, x, z), "y": (x, y, z), "z": (x, z, -y)}[up], 1)
            solid = Solid(mesh._replace(vertices=turned))
            return solid.voxels(self.resolution), solid.views(self._cameras(shape), self.size)
        grid = Binvox().read(shape.file).values if shape.grid is None else shape.grid
        if (spare := self.resolution - len(grid)) < 0:
            raise BridgecoreError(f"has {len(grid)} cells a side; raise `resolution` to that")
        grid = np.rot90(grid, up != "y", (0, 1) if up == "x" else (2, 1))
        grid = np.pad(grid, (spare // 2, spare - spare // 2))
        if not shape.renderings:
            return grid, np.empty(0)
        if len(files := [file for file in shape.renderings if file.is_file()]) < self.views:
            raise BridgecoreError(f"has {len(files)} renderings, not {self.views}")
        views = read_views(files[: self.views], Preprocessing(self.size))
        return grid, np.broadcast_to(views, (*views.shape[:3], 3))

    def _cameras(self, shape: Shape) -> list[Camera]:
        if self.cameras == "fixed":
            return ring(self.views)
        rng = np.random.default_rng([self.seed, zlib.crc32(os.fsencode(shape.name))])
        return [ring(POSITIONS)[at] for at in rng.permutation(POSITIONS)[: self.views]]
