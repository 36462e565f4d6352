"""Which files are earlier outputs of ours, and so may be replaced unasked.

A list per output folder holds hashes of each file's name and content. It lies in the user's cache,
so that output folders hold outputs alone. Losing it only means that `--overwrite` is needed.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic, cache_home


class Outputs:
    def __init__(self, overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._known: dict[Path, set[bytes]] = {}

    def check(self, path: Path, advice: str = "pick another --out, or pass --overwrite") -> None:
        """Refuses a file that is not ours, or has changed since we wrote it."""
        if self.overwrite or not path.is_file() or not path.stat().st_size:
            return
        if (listed := _list_for(path)) not in self._known:
            self._known[listed] = set(listed.read_bytes().split() if listed.exists() else ())
        if _signature(path, path) not in self._known[listed]:
            raise BridgecoreError(f"{path}: exists, and is not an earlier output; {advice}")

    def claim(self, draft: Path, path: Path) -> None:
        """Note that this draft is about to become `path`."""
        self.check(path)
        signature = _signature(draft, path)
        with suppress(OSError):  # a home that cannot be written must not cost the outputs
            (listed := _list_for(path)).parent.mkdir(parents=True, exist_ok=True)
            with listed.open("ab") as file:
                file.write(signature + b"\n")
            self._known.get(listed, set()).add(signature)

    @contextmanager
    def file(self, path: Path) -> Iterator[Path]:
        """`atomic`, for an output."""
        self.check(path)
        with atomic(path) as draft:
            yield draft
            self.claim(draft, path)


def _list_for(path: Path) -> Path:
    key = hashlib.sha256(os.fsencode(path.resolve().parent)).hexdigest()[:32]
    return cache_home() / "bridgecore" / "outputs" / key


def _signature(content: Path, path: Path) -> bytes:
    with content.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(os.fsencode(path.resolve().name))
    return digest.hexdigest()[:24].encode()
