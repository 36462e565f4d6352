"""Writes that appear whole or not at all, and the versioned files built on them."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bridgecore.errors import BridgecoreError

SCRATCH_PREFIX = ".partial-"


@contextmanager
def scratch(destination: Path) -> Iterator[Path]:
    """A temporary folder on the destination's file system. It leaves no empty parents behind."""
    missing = [folder for folder in destination.absolute().parents if not folder.exists()]
    destination.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=destination.parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        for parent in missing:
            with suppress(OSError):
                parent.rmdir()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It replaces `path` only if the block succeeds."""
    if path.is_dir():
        raise BridgecoreError(f"{path}: is a folder, but the output is a file")
    with scratch(path) as folder:
        draft = folder / path.name
        yield draft
        with draft.open("rb+") as handle:
            os.fsync(handle.fileno())
        draft.replace(path)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a draft folder. Its files move into `path` only if the block succeeds."""
    if path.is_file():
        raise BridgecoreError(f"{path}: is a file, but the output is a folder")
    with scratch(path) as folder:
        yield folder
        for draft in [file for file in folder.rglob("*") if file.is_file()]:
            final = path / draft.relative_to(folder)
            final.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(final)


@contextmanager
def locked(folder: Path, what: str) -> Iterator[None]:
    """Hold the folder of a run or a sweep against other processes."""
    from filelock import FileLock, Timeout  # slow to import, and translating needs no lock

    if folder.is_file():
        raise BridgecoreError(f"{folder}: is a file, but a {what} is a folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise BridgecoreError(f"{folder}: another process is training there") from None
    with lock:
        yield


def write_json(path: Path, value: object) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def stamp(kind: str, version: int) -> dict[str, Any]:
    """The header that every stored format carries."""
    return {"format": f"bridgecore-{kind}", "version": version}


def check_stamp(header: object, kind: str, version: int, path: Path) -> dict[str, Any]:
    if not isinstance(header, dict) or header.get("format") != f"bridgecore-{kind}":
        raise BridgecoreError(f"{path}: not a bridgecore {kind} file")
    if header.get("version") not in range(1, version + 1):
        raise BridgecoreError(
            f"{path}: {kind} format {header.get('version')}, but this release reads up to"
            f" format {version}; upgrade bridgecore"
        )
    return header


def read_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    try:
        header = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise BridgecoreError(f"{path}: damaged JSON ({error})") from error
    return check_stamp(header, kind, version, path)


def existing(path: Path) -> Path:
    if not path.exists():
        raise BridgecoreError(f"{path}: no such file or folder")
    return path
