"""Which source goes with which target, and which samples belong together."""

import math
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np

from bridgecore.data.names import as_typed, fold, stem
from bridgecore.data.patterns import wildcards
from bridgecore.data.readers import Collection
from bridgecore.data.timestamps import TOLERANCE, by_time
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.formats.lists import read_list

KINDS = ("name", "rows", "time", "side-by-side", "none")


class Index:
    """Finds a sample by its row number, or by its name with or without suffix and folders."""

    def __init__(self, collection: Collection, names: list[str] | None = None) -> None:
        self.collection, self.names = collection, names or collection.names
        self.rows: dict[tuple[int, str], list[int]] = defaultdict(list)
        for row, name in enumerate(self.names if collection.named else ()):
            short = PurePosixPath(name).name
            folded = (fold(name), fold(stem(name)), fold(short), fold(stem(short)))
            for rank, key in enumerate((name, *folded, as_typed(name), as_typed(short))):
                self.rows[rank, key].append(row)

    def find(self, text: str) -> int | None:
        if not self.collection.named:
            # Data frames write 3 as 3.0, and NumPy as 3.000e+00. But 3.000 could be thousands.
            whole = re.fullmatch(r"[0-9]{1,15}(\.0|(\.[0-9]*)?[eE]\+?[0-9]{1,2})?", text)
            row = float(text) if whole else math.inf
            return int(row) if row < len(self.collection) and row.is_integer() else None
        name = fold(text).removeprefix("./")
        # A name may also be written from outside the folder: `photos/a.png` for `a.png`.
        inside = f"/{name}".rpartition(f"/{fold(self.collection.path.absolute().name)}/")[2]
        keys = [(0, text), *((rank, name) for rank in range(1, 5)), (1, inside)]
        keys += [(5, as_typed(name)), (6, as_typed(name)), (5, as_typed(inside))]
        return next((self._only(self.rows[key], text) for key in keys if key in self.rows), None)

    def by_stem(self, name: str) -> int | None:
        rows = self.rows.get((2, fold(stem(name))), [])
        exact = [row for row in rows if stem(self.names[row]) == stem(name)]
        return self._only(exact or rows, stem(name)) if rows else None

    def _only(self, rows: list[int], text: str) -> int:
        if len(rows) > 1:
            first, second = map(self.collection.label, rows[:2])
            raise BridgecoreError(f"'{text}' could mean {first} or {second}")
        return rows[0]


def spellings(collection: Collection) -> list[Index]:
    """By its files' names, and by the parts of those that pair them."""
    names = (collection.names, _by_pattern(collection), _by_folder(collection))
    return [Index(collection, each) for at, each in enumerate(names) if each not in names[:at]]


def natural_kind(collection: Collection) -> str:
    return "name" if collection.named else "rows"


def find_pairs(
    kind: str, source: Collection, target: Collection, tolerance: float = TOLERANCE
) -> np.ndarray:
    """(P, 2) row numbers. `kind` is one of KINDS, or the path of a pairs file."""
    pairs: list[tuple[int, int]] | np.ndarray
    if kind == "none":
        pairs = []
    elif kind in ("name", "side-by-side"):
        pairs = _by_name(source, target)
    elif kind == "rows":
        pairs = _by_row(source, target)
    elif kind == "time":
        pairs = by_time(source, target, tolerance)
    elif Path(kind).suffix or Path(kind).exists():
        pairs = _from_file(Path(kind), source, target)
    else:
        raise unknown("kind of pairs", kind, (*KINDS, "FILE.csv"))
    return np.unique(np.array(pairs, np.int64).reshape(-1, 2), axis=0)


def partners(first: Collection, second: Collection) -> np.ndarray:
    """For every sample of `first`, its row in `second`. None may be missing."""
    if not (first.path.is_dir() or first.table) and len(first) == len(second) == 1:
        return np.zeros(1, np.int64)
    kind = "name" if natural_kind(first) == natural_kind(second) == "name" else "rows"
    pairs = find_pairs(kind, first, second)
    for row in np.setdiff1d(np.arange(len(first)), pairs[:, 0]):
        raise BridgecoreError(f"{first.label(row)}: has no partner in {second.path}")
    return pairs[:, 1]


def _by_name(source: Collection, target: Collection) -> list[tuple[int, int]]:
    for side in (source, target):
        if side.table and not side.named:
            raise BridgecoreError(f"{side.path}: no column looks like ids; name one with --id")
        if not side.named:
            raise BridgecoreError(f"{side.path}: an array's rows have no names; use --pairs rows")
    if source.table and target.table:
        return _by_id(source, target)
    for keys in (_by_pattern, _by_folder):
        sources, targets = (Index(side, keys(side)) for side in (source, target))
        found = ((name, targets.by_stem(name)) for name in sources.names)
        if pairs := [(sources.by_stem(name) or 0, row) for name, row in found if row is not None]:
            return pairs
    raise BridgecoreError(
        f"no file name occurs in both {source.path} and {target.path} (they start with"
        f" '{source.names[0]}' and '{target.names[0]}'); list the pairs in a CSV file"
    )


def _by_id(source: Collection, target: Collection) -> list[tuple[int, int]]:
    """Exactly; and then the rest as a spreadsheet may have respelt them, where that is clear."""
    ours, theirs = left = [dict[str, int](), dict[str, int]()]
    for side, rows in zip((source, target), left, strict=True):
        for row, name in enumerate(side.names):
            if (other := rows.setdefault(name, row)) != row:
                raise BridgecoreError(
                    f"{side.label(other)} and {side.label(row)} share the id '{name}'"
                )
    pairs = [(ours.pop(name), theirs.pop(name)) for name in ours.keys() & theirs.keys()]
    one, other_side = loose = [defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)]
    for rows, found in zip(left, loose, strict=True) if ours and theirs else ():
        for name, row in rows.items():
            found[as_typed(name)].append(row)
    matches = (one[key] + other_side[key] for key in one.keys() & other_side.keys())
    if not (pairs := pairs + [(both[0], both[1]) for both in matches if len(both) == 2]):
        raise BridgecoreError(
            f"no id occurs in both {source.path} and {target.path} (they start with"
            f" '{source.names[0]}' and '{target.names[0]}'); --id names their column"
        )
    return pairs


def _by_pattern(side: Collection) -> list[str]:
    return (
        [wildcards(side.pattern, name) or "" for name in side.names] if side.pattern else side.names
    )


def _by_folder(side: Collection) -> list[str]:
    """Where every sample has one name in a folder of its own, as `chair/model.binvox` does."""
    folders, _, names = zip(*(name.rpartition("/") for name in side.names), strict=True)
    return list(folders) if all(folders) and len(set(names)) == 1 < len(names) else side.names


def _by_row(source: Collection, target: Collection) -> np.ndarray:
    for side in (source, target):
        if side.array is None:
            raise BridgecoreError(f"{side.path}: files are matched by name, never by order")
    if len(source) != len(target):
        raise BridgecoreError(
            f"{source.path} has {len(source):,} rows but {target.path} has {len(target):,},"
            " so they cannot be matched row by row"
        )
    if source.named and target.named:
        known = set(target.names)
        names = zip(source.names, target.names, strict=True)
        moved = [at for at, (ours, theirs) in enumerate(names) if ours != theirs and ours in known]
        if moved:
            raise BridgecoreError(
                f"{source.label(moved[0])} has the id '{source.names[moved[0]]}', which"
                f" {target.path} has in another row; use --pairs name"
            )
    return np.arange(len(source)).repeat(2)


def _from_file(path: Path, source: Collection, target: Collection) -> list[tuple[int, int]]:
    indices, pairs = (Index(source), Index(target)), []
    for line, *cells in read_list(path, ("source", "target")):
        rows = []
        for index, cell in zip(indices, cells, strict=True):
            row = index.find(cell) if cell else None
            if cell and row is None:
                where = index.collection.path
                raise BridgecoreError(f"{path} line {line}: '{cell}' is not in {where}")
            rows += [] if row is None else [row]
        if len(rows) == 2:  # a row with one cell lists an unpaired sample
            pairs.append((rows[0], rows[1]))
    if not pairs:
        raise BridgecoreError(f"{path}: lists no pairs; for unpaired data use --pairs none")
    return pairs
