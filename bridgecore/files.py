"""Writes that appear whole or not at all, on the destination's own disk."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from bridgecore.errors import BridgecoreError

SCRATCH_PREFIX = ".partial-"
#: A scratch folder this young may belong to a process that has yet to lock it.
_UNCLAIMED_SECONDS = 60


@contextmanager
def scratch(destination: Path) -> Iterator[Path]:
    """A temporary folder on the destination's file system. It leaves no empty parents behind.

    A failure to write in it is reported as one to write `destination`.
    """
    real = destination.resolve()
    # A folder may be a mount, so only its inside is sure to be on its disk.
    home = real if real.is_dir() else real.parent
    missing, holder = [each for each in (home, *home.parents) if not each.exists()], None
    try:
        home.mkdir(parents=True, exist_ok=True)
        _clear_once(home)
        holder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=home))
        with FileLock(holder / "lock"):
            (holder / "drafts").mkdir()
            yield holder / "drafts"
    except OSError as error:
        if holder and error.filename and SCRATCH_PREFIX not in str(error.filename):
            raise
        cause = os.strerror(error.errno) if error.errno else error
        raise BridgecoreError(f"{destination}: could not be written: {cause}") from error
    finally:
        if holder:
            shutil.rmtree(holder, ignore_errors=True)
        for parent in missing:
            with suppress(OSError):
                parent.rmdir()


def clear_leftovers(folder: Path) -> None:
    """Delete the scratch folders of processes that were killed, and so hold no lock."""
    for holder in folder.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError):  # which a `Timeout` is
            begun = any(each.name != "lock" for each in holder.iterdir())
            if not holder.is_symlink() and (
                begun or time.time() - holder.stat().st_mtime > _UNCLAIMED_SECONDS
            ):
                with FileLock(holder / "lock", blocking=False):
                    pass
                shutil.rmtree(holder)


_clear_once = cache(clear_leftovers)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It replaces `path`, or what that links to, if the block succeeds."""
    if path.is_dir():
        raise BridgecoreError(f"{path}: is a folder, but the output is a file")
    if path.exists() and not path.is_file():
        raise BridgecoreError(f"{path}: is a device or a pipe, but the output is a file")
    with scratch(path) as folder:
        draft = folder / path.name
        yield draft
        with draft.open("rb+") as handle:
            os.fsync(handle.fileno())
        draft.replace(path.resolve())


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a draft folder. Its files move into `path` only if the block succeeds."""
    if path.is_file():
        raise BridgecoreError(f"{path}: is a file, but the output is a folder")
    if path.is_dir():  # a run that was killed before it existed had its drafts beside it
        clear_leftovers(path.resolve().parent)
    with scratch(path) as folder:
        yield folder
        for draft in [file for file in folder.rglob("*") if file.is_file()]:
            final = path.resolve() / draft.relative_to(folder)
            final.parent.mkdir(parents=True, exist_ok=True)
            if final.parent.stat().st_dev == draft.stat().st_dev:
                draft.replace(final)
            else:
                with atomic(final) as copy:
                    shutil.copyfile(draft, copy)


@contextmanager
def locked(folder: Path, what: str) -> Iterator[None]:
    """Hold the folder of a run or a sweep against other processes."""
    if folder.is_file():
        raise BridgecoreError(f"{folder}: is a file, but a {what} is a folder")
    folder.resolve().mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise BridgecoreError(f"{folder}: another process is training there") from None
    with lock:
        clear_leftovers(folder)
        yield


def write_json(path: Path, value: object) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def existing(path: Path) -> Path:
    if not path.exists():
        raise BridgecoreError(f"{path}: no such file or folder")
    return path


def relative(path: Path, folder: Path) -> str:
    """The way from `folder` to `path`, as any system reads it. There is none between drives."""
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:
        return path.resolve().as_posix()


def plain_name(name: str, what: str) -> str:
    """A name from a file, which will be joined to a path and must not lead out of it."""
    if name in ("", ".", "..") or set(name) & set("/\\:\0"):
        raise BridgecoreError(f"{what} '{name}' is not a plain name")
    return name


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
