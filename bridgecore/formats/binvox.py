"""Voxel grids as `.binvox` files. A grid's axes are x, y, z, and y is up."""

import re
from pathlib import Path

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.formats.base import FileFormat
from bridgecore.formats.metadata import Sample
from bridgecore.modalities.domains import Domain, check_sample_type

_LONGEST_RUN = 255


class Binvox(FileFormat, name="binvox"):
    suffixes = (".binvox",)
    kept = False

    def holds(self, domain: Domain) -> bool:
        return domain.modality.binary

    def read(self, path: Path, bands: int = 0, indices: bool = False) -> Sample:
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
        return Sample((runs[:, 0] > 0).repeat(runs[:, 1]).reshape(shape).transpose(0, 2, 1))

    def write(self, path: Path, sample: Sample) -> None:
        cells = sample.values.transpose(0, 2, 1).ravel()
        changes = np.flatnonzero(cells[1:] != cells[:-1]) + 1
        starts = np.union1d(changes, np.arange(0, len(cells), _LONGEST_RUN))
        runs = np.stack([cells[starts], np.diff(starts, append=len(cells))], 1).astype(np.uint8)
        size = len(sample.values)
        header = f"#binvox 1\ndim {size} {size} {size}\ntranslate -0.5 -0.5 -0.5\nscale 1\ndata\n"
        path.write_bytes(header.encode() + runs.tobytes())
