"""One reader-writer per file format, and the choice among them."""

from functools import cache
from pathlib import Path

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.formats.base import FileFormat
from bridgecore.formats.binvox import Binvox
from bridgecore.formats.metadata import Sample
from bridgecore.formats.npy import Npy
from bridgecore.formats.obj import Obj
from bridgecore.formats.pillow import Pillow
from bridgecore.formats.png import Png
from bridgecore.formats.tiff import Tiff
from bridgecore.modalities.domains import Domain

__all__ = ["Binvox", "Npy", "Obj", "Pillow", "Png", "Tiff"]

#: Formats that users do mean as data. Ignoring them like a stray text file would lose samples.
UNSUPPORTED = frozenset({".gif", ".heic", ".heif", ".avif", ".exr", ".dng", ".jp2"})


def by_suffix() -> dict[str, FileFormat]:
    """Every format, with plugins'. Of those that hold a sample, the first is the default."""
    return _by_suffix((Png, Npy, Tiff, *FileFormat.entries().values()))


@cache
def _by_suffix(kinds: tuple[type[FileFormat], ...]) -> dict[str, FileFormat]:
    return {suffix: kind() for kind in kinds for suffix in kind.suffixes}


def is_data(suffix: str) -> bool:
    """Whether a file with this suffix is meant as a sample."""
    found = by_suffix().get(suffix.lower())
    return found.readable if found else suffix.lower() in UNSUPPORTED


def format_of(path: Path) -> FileFormat:
    """The format in which to read this file."""
    if not (found := by_suffix().get(path.suffix.lower())):
        raise BridgecoreError("this format is not supported; convert it to PNG")
    return Tiff() if isinstance(found, Pillow) and Tiff().is_signed(path) else found


def read_picture(path: Path) -> np.ndarray:
    return format_of(path).read(path).values


def suffixes_for(domain: Domain, source: str = "") -> list[str]:
    """Those that can hold such a sample, the default first. `source` is its input's suffix."""
    formats = by_suffix()
    own = formats.get(source.lower())
    fitting = [suffix for suffix, each in formats.items() if each.holds(domain)]
    return [*own.suffixes, *fitting] if own and own.kept and own.holds(domain) else fitting


def write_sample(path: Path, sample: Sample, suffix: str = "") -> None:
    """In the format of `suffix`, or else of the path's own."""
    by_suffix()[suffix or path.suffix].write(path, sample)
