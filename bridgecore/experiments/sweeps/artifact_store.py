"""Moves stores and run folders through Ray, for workers that share no disk with the driver."""

import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bridgecore.data.store import open_store
from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic, cache_home, plain_name
from bridgecore.model import model
from bridgecore.training.runs import CHECKPOINT, PLAN

CHUNK = 2**25
#: A worker deletes its copy of a store after this many seconds without use.
STALE = 7 * 86400
#: In this order, the driver's copy can resume whenever the transfer stops.
_RUN = (PLAN, model.FILE, CHECKPOINT)


class _Disk:
    """The driver's files."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[ExitStack, BinaryIO]] = {}

    def exists(self, path: Path) -> bool:
        return path.exists()

    def read(self, path: Path, offset: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK)

    def append(self, transfer: str, path: Path, data: bytes) -> None:
        """No data ends a transfer, and puts its file in place."""
        stack, file = self._open.pop(transfer, (ExitStack(), None))
        with stack:
            file = file or stack.enter_context(stack.enter_context(atomic(path)).open("wb"))
            if file.write(data):
                self._open[transfer] = stack.pop_all(), file


class ArtifactStore:
    def __init__(self) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._disk: Any = ray.remote(_Disk).options(num_cpus=0, scheduling_strategy=here).remote()

    @contextmanager
    def borrowed(
        self, data: Path, digest: str, run: Path
    ) -> Iterator[tuple[Path, Path, Callable[[], None]]]:
        """On a worker: copies of the store and the run, and a call that sends changes back."""
        with tempfile.TemporaryDirectory(prefix="bridgecore-") as scratch:
            folder, sent = Path(scratch), dict[str, int]()
            if self._call("exists", run / CHECKPOINT):
                for name in _RUN:
                    self._fetch(run / name, folder / name)

            def send() -> None:
                for file in [*(folder / name for name in _RUN), *folder.glob("*.png")]:
                    if file.exists() and sent.get(file.name) != (stamp := file.stat().st_mtime_ns):
                        self._send(file, run)
                        sent[file.name] = stamp

            yield self._store(data, digest), folder, send

    def _store(self, data: Path, digest: str) -> Path:
        copy = cache_home() / "bridgecore" / "stores" / f"{plain_name(digest, 'the hash')}.h5"
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(copy.parent / ".lock"):
            try:
                open_store(copy)
            except BridgecoreError:
                self._fetch(data, copy)
            copy.touch()
            for other in copy.parent.glob("*.h5"):
                if time.time() - other.stat().st_mtime > STALE:
                    other.unlink()
        return copy

    def _fetch(self, remote: Path, local: Path) -> None:
        with atomic(local) as draft, draft.open("wb") as file:
            while chunk := self._call("read", remote, file.tell()):
                file.write(chunk)

    def _send(self, local: Path, folder: Path) -> None:
        transfer = uuid.uuid4().hex, folder / local.name
        with local.open("rb") as file:
            while chunk := file.read(CHUNK):
                self._call("append", *transfer, chunk)
        self._call("append", *transfer, b"")

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return ray.get(getattr(self._disk, method).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
