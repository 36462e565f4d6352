"""Voxel grids in files. A grid's axes are x, y, z, and y is up."""

import re
from pathlib import Path

import numpy as np

from bridgecore.data.domains import MOST_CHANNELS, check_sample_type
from bridgecore.errors import BridgecoreError

_LONGEST_RUN = 255


def read_binvox(path: Path) -> np.ndarray:
    """The file holds (value, count) runs over x, then z, then y."""
    header, *body = re.split(rb"(?<=\n)data\r?\n", path.read_bytes(), maxsplit=1)
    size = re.search(rb"^dim +(\d{1,9}) +\1 +\1\s", header, re.MULTILINE)
    if not (header.startswith(b"#binvox") and size and body):
        raise BridgecoreError("not a binvox file of a cubic grid")
    shape = (int(size[1]),) * 3
    check_sample_type(np.dtype(bool), shape)
    runs = np.frombuffer(body[0], np.uint8, len(body[0]) // 2 * 2).reshape(-1, 2)
    if (cells := runs[:, 1].sum(dtype=np.int64)) != shape[0] ** 3:
        raise BridgecoreError(f"a damaged binvox file: {cells:,} cells, not {shape[0] ** 3:,}")
    return (runs[:, 0] > 0).repeat(runs[:, 1]).reshape(shape).transpose(0, 2, 1)


def write_binvox(path: Path, grid: np.ndarray) -> None:
    cells = grid.transpose(0, 2, 1).ravel()
    changes = np.flatnonzero(cells[1:] != cells[:-1]) + 1
    starts = np.union1d(changes, np.arange(0, len(cells), _LONGEST_RUN))
    runs = np.stack([cells[starts], np.diff(starts, append=len(cells))], 1).astype(np.uint8)
    size = len(grid)
    header = f"#binvox 1\ndim {size} {size} {size}\ntranslate -0.5 -0.5 -0.5\nscale 1\ndata\n"
    path.write_bytes(header.encode() + runs.tobytes())


def write_obj(path: Path, grid: np.ndarray) -> None:
    """The exposed faces of the cells, facing outwards, in the unit cube at the origin."""
    steps, faces = np.eye(3, dtype=np.int64), []
    for axis in range(3):
        change = np.diff(grid.astype(np.int8), axis=axis, prepend=0, append=0)
        one, other = steps[(axis + 1) % 3], steps[(axis + 2) % 3]
        square = np.stack([0 * one, one, one + other, other])
        faces += [np.argwhere(change == sign)[:, None] + square[::-sign] for sign in (-1, 1)]
    corners, indices = np.unique(np.concatenate(faces).reshape(-1, 3), axis=0, return_inverse=True)
    with path.open("w", encoding="ascii") as file:
        np.savetxt(file, corners / len(grid) - 0.5, "v %.6g %.6g %.6g")
        np.savetxt(
            file, indices.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3) + 1, "f %d %d %d"
        )


def is_occupancy(grids: np.ndarray) -> bool:
    """Whether rows of numbers are voxels in all but type: cubes of nothing but 0 and 1."""
    cubes = grids.ndim == 4 and len(set(grids.shape[1:])) == 1 and grids.shape[1] > 4
    # Larger cubes are neither voxels nor pictures, and are refused unread.
    cubes = cubes and grids.shape[1] <= MOST_CHANNELS
    return cubes and all(((grid == 0) | (grid == 1)).all() for grid in grids)
