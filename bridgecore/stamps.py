"""The version and the checksum that every stored file carries.

A binary file holds `SEAL` near its start, whose digits become the CRC-32 of all other bytes. So it
is verified before any parser meets it. A JSON file's checksum is that of its values, since editors
and git change its white space.
"""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from bridgecore.errors import BridgecoreError
from bridgecore.files import existing, write_json
from bridgecore.settings import build, describe

T = TypeVar("T")
_MARK, _DIGITS, _START = "bridgecore-crc32:", 8, 512
SEAL = _MARK + "0" * _DIGITS


class Format(NamedTuple):
    kind: str
    version: int
    #: The first version with a checksum.
    sealed: int

    @property
    def stamp(self) -> dict[str, Any]:
        return {"format": f"bridgecore-{self.kind}", "version": self.version}

    def check(self, header: object, path: Path, sealed: bool) -> dict[str, Any]:
        """`sealed` says whether the file had a checksum."""
        if not isinstance(header, dict) or header.get("format") != self.stamp["format"]:
            raise BridgecoreError(f"{path}: not a bridgecore {self.kind} file")
        if header.get("version") not in range(1, self.version + 1):
            raise BridgecoreError(
                f"{path}: {self.kind} format {header.get('version')}, but this release reads up to"
                f" format {self.version}; upgrade bridgecore"
            )
        if header["version"] >= self.sealed and not sealed:
            raise damaged(path)
        return header

    def write(self, path: Path, key: str, record: object) -> None:
        """A dataclass, as JSON."""
        values = self.stamp | {key: describe(record)}
        write_json(path, values | {"checksum": _of_values(values)})

    def read(
        self, path: Path, key: str, kind: type[T], migrate: Callable[[Any], Any] | None = None
    ) -> T:
        """What `write` wrote. `migrate` brings an earlier format's values to today's keys."""
        try:
            values = json.loads(existing(path).read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise damaged(path, error) from error
        checksum = values.pop("checksum", None) if isinstance(values, dict) else None
        self.check(values, path, checksum is not None)
        try:
            record = build(kind, migrate(values[key]) if migrate else values.get(key), key)
        except (AttributeError, LookupError, TypeError) as error:
            raise damaged(path, error) from error
        except BridgecoreError as error:
            raise BridgecoreError(f"{path}: {error}") from error
        if checksum not in (None, _of_values(values)):
            raise damaged(path)
        return record


def damaged(path: Path, cause: object = "its content does not match its checksum") -> Exception:
    return BridgecoreError(f"{path}: damaged: {cause}")


def seal(path: Path) -> None:
    with path.open("rb+") as file:
        place, _, digits = _of_bytes(file)
        file.seek(place)
        file.write(digits)


def verify(path: Path) -> bool:
    """Refuses a file that changed since it was sealed. False for one that has no seal."""
    with existing(path).open("rb") as file:
        if _MARK.encode() not in file.read(_START):
            return False
        _, stored, found = _of_bytes(file)
    if stored != found:
        raise damaged(path)
    return True


def _of_bytes(file: BinaryIO) -> tuple[int, bytes, bytes]:
    """Where the digits lie, what they are, and what they should be."""
    file.seek(0)
    place = file.read(_START).index(_MARK.encode()) + len(_MARK)
    file.seek(0)
    checksum, stored = zlib.crc32(file.read(place)), file.read(_DIGITS)
    while block := file.read(2**20):
        checksum = zlib.crc32(block, checksum)
    return place, stored, b"%08x" % checksum


def _of_values(values: dict[str, Any]) -> str:
    text = json.dumps(json.loads(json.dumps(values)), sort_keys=True)
    return f"{zlib.crc32(text.encode()):08x}"
