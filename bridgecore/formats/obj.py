"""Voxel grids as Wavefront meshes."""

from pathlib import Path

import numpy as np

from bridgecore.formats.base import FileFormat
from bridgecore.formats.metadata import Sample
from bridgecore.modalities.domains import Domain


class Obj(FileFormat, name="obj"):
    suffixes = (".obj",)
    readable = False

    def holds(self, domain: Domain) -> bool:
        return domain.modality.binary

    def write(self, path: Path, sample: Sample) -> None:
        """The exposed faces of the cells, facing outwards, in the unit cube at the origin."""
        grid, steps, faces = sample.values, np.eye(3, dtype=np.int64), []
        for axis in range(3):
            change = np.diff(grid.astype(np.int8), axis=axis, prepend=0, append=0)
            one, other = steps[(axis + 1) % 3], steps[(axis + 2) % 3]
            square = np.stack([0 * one, one, one + other, other])
            faces += [np.argwhere(change == sign)[:, None] + square[::-sign] for sign in (-1, 1)]
        corners, indices = np.unique(
            np.concatenate(faces).reshape(-1, 3), axis=0, return_inverse=True
        )
        with path.open("w", encoding="ascii") as file:
            np.savetxt(file, corners / len(grid) - 0.5, "v %.6g %.6g %.6g")
            np.savetxt(
                file, indices.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3) + 1, "f %d %d %d"
            )
