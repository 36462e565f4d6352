"""The names of samples: which files a folder holds, and how people spell them."""

import os
import re
import unicodedata
from collections.abc import Iterator, Set
from pathlib import Path, PurePosixPath

from bridgecore.formats import is_data


def list_files(root: Path, suffixes: Set[str]) -> list[str]:
    """Relative paths in natural order, without system files."""
    names = (name for name in _walk(root) if PurePosixPath(name).suffix.lower() in suffixes)
    return sorted(names, key=_natural)


def stem(name: str) -> str:
    """A relative path without its suffix."""
    path = PurePosixPath(name)
    return str(path.with_suffix("")) if is_data(path.suffix) else name


def fold(name: str) -> str:
    """A name without the differences that operating systems introduce."""
    return unicodedata.normalize("NFKC", name.strip().replace("\\", "/")).casefold()


def as_typed(name: str) -> str:
    """Also without those of people and spreadsheets, who make `007.png` 7 or 7.0."""
    short = re.sub(r"^(\d+)[.,]0$", r"\1", fold(stem(name.strip())))
    return re.sub(r"(?<![\d.])0+(?=\d)", "", short)


def _walk(root: Path) -> Iterator[str]:
    seen: set[Path] = set()
    for folder, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        if (real := Path(folder).resolve()) in seen:  # a link back to a folder already listed
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _is_system(name))
        prefix = Path(folder).relative_to(root)
        for name in files:
            if not _is_system(name):
                yield (prefix / name).as_posix()


def _raise(error: OSError) -> None:
    raise error


def _is_system(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _natural(name: str) -> tuple[list[str], str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name
