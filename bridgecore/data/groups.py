"""Which samples must stay in one split, such as one person's or one recording's."""

from pathlib import Path

import numpy as np

from bridgecore.data.names import as_typed, fold
from bridgecore.data.pairing import spellings
from bridgecore.data.readers import Collection
from bridgecore.data.timestamps import nearest_in
from bridgecore.errors import BridgecoreError, listed
from bridgecore.formats.lists import read_list, read_text

FEWEST_SEQUENCES = 3
Groups = list[str | None]
_PARTIAL = "--partial-groups accepts that"


def is_rule(text: str) -> bool:
    """Whether `--group` names a rule, rather than a file."""
    return text in ("folder", "sequence") or text.isdecimal()


def find_groups(
    rule: str | None, parts: list[list[Collection]], pairs: np.ndarray, partial: bool = False
) -> list[list[Groups]]:
    """Each sample's group. `parts` holds a source and a target for training, and then for each
    held-out set. `pairs` are training's."""
    groups: list[list[Groups]] = [[[None] * len(each) for each in part] for part in parts]
    if rule is None:
        return groups
    source, target = parts[0]
    if rule == "sequence":  # recordings in other folders are others, whatever their names
        if len(set(_folders(source)) - {None}) >= FEWEST_SEQUENCES:
            return [[_folders(source), _folders(target)], *groups[1:]]
        rule = str(max(5, len(source) // 40))
    if rule.isdecimal() and int(rule):
        return [_runs(int(rule), len(source), len(target), pairs), *groups[1:]]
    if rule == "folder":
        groups = [list(map(_folders, part)) for part in parts]
    else:
        _fill_in(groups, Path(rule), parts, pairs, partial)
    if not any(groups[0][0] + groups[0][1]):
        raise BridgecoreError(f"--group {rule}: gives no sample a group")
    return groups


def _folders(collection: Collection) -> Groups:
    return [fold(name).split("/")[0] if "/" in name else None for name in collection.names]


def _runs(length: int, sources: int, targets: int, pairs: np.ndarray) -> list[Groups]:
    """Runs of sources. The target may have another frame rate, so it follows its nearest pair."""
    ours: Groups = [f"source {row // length}" for row in range(sources)]
    if not len(pairs):
        return [ours, [f"target {row // length}" for row in range(targets)]]
    ordered = pairs[pairs[:, 1].argsort()]
    nearest = ordered[nearest_in(ordered[:, 1], np.arange(targets))].tolist()
    theirs: Groups = [
        ours[partner] if abs(paired - row) < length else f"target {row // length}"
        for row, (partner, paired) in enumerate(nearest)
    ]
    return [ours, theirs]


def _fill_in(
    groups: list[list[Groups]],
    path: Path,
    parts: list[list[Collection]],
    pairs: np.ndarray,
    partial: bool,
) -> None:
    """A name that is left over, in the file or among the samples, may be a group that leaks."""
    indices = [list(map(spellings, part)) for part in parts]
    named, unknown = [np.zeros(len(each), bool) for each in parts[0]], []
    for line, name, group in _entries(path):
        found: list[tuple[int, int, int]] = []
        for at, part in enumerate(indices):
            if found or (at and not parts[at][0].named):
                break  # names and row numbers start anew in each set, and mean training's
            for side, own in enumerate(part):
                rows = (row for index in own if (row := index.find(name)) is not None)
                found += [(at, side, row)] if (row := next(rows, None)) is not None else []
        unknown += [] if found else [f"'{name}' on line {line}"]
        for at, side, row in found:
            key, old = as_typed(group) or None, groups[at][side][row]
            if old not in (None, key):
                raise BridgecoreError(f"{path} line {line}: '{name}' is in group '{old}' already")
            groups[at][side][row] = key
            if key and not at:
                named[side][row] = True
    if unknown and not partial:
        raise BridgecoreError(f"{path}: no sample is named {listed(unknown)}; {_PARTIAL}")
    for side in (0, 1, 0):  # a partner's group will do
        named[side][pairs[named[1 - side][pairs[:, 1 - side]], side]] = True
    left = [
        c.label(int(r)) for c, n in zip(parts[0], named, strict=True) for r in np.flatnonzero(~n)
    ]
    if left and not partial:
        raise BridgecoreError(f"{path}: gives no group to {listed(left)}; {_PARTIAL}")


def _entries(path: Path) -> list[tuple[int, str, str]]:
    if path.suffix.lower() != ".txt":
        return read_list(path, ("name", "group"))
    # CelebA's identity list: `name group`, which needs no header.
    lines = enumerate((line.strip().rsplit(None, 1) for line in read_text(path).splitlines()), 1)
    entries = [(at, cells[0], "".join(cells[1:])) for at, cells in lines if cells]
    return [each for each in entries if (fold(each[1]), fold(each[2])) != ("name", "group")]
