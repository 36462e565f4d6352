"""NumPy's `.npy` files. They hold any sample, and no metadata."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.formats.base import FileFormat
from bridgecore.formats.metadata import Sample
from bridgecore.modalities.domains import Domain


class Npy(FileFormat, name="npy"):
    suffixes = (".npy",)
    signatures = (b"\x93NUMPY",)
    bare, kept = True, False

    def holds(self, domain: Domain) -> bool:
        return True

    def read(self, path: Path, bands: int = 0, indices: bool = False) -> Sample:
        """The values are mapped into memory, and not read yet."""
        try:
            return Sample(np.asarray(np.lib.format.open_memmap(path, mode="r")))
        except (OSError, ValueError, EOFError, SyntaxError, TypeError, TokenError) as error:
            raise BridgecoreError(f"not a readable .npy array of numbers ({error})") from error

    def write(self, path: Path, sample: Sample) -> None:
        with path.open("wb") as file:  # given a path, NumPy would append `.npy` to `.NPY`
            np.save(file, sample.values)
