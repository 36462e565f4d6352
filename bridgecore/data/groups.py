"""Which samples must stay in one split, such as one person's or one recording's."""

from pathlib import Path

import numpy as np

from bridgecore.data.pairing import Index
from bridgecore.data.readers import Collection, fold
from bridgecore.data.tables import read_table, read_text
from bridgecore.data.timestamps import nearest_in
from bridgecore.errors import BridgecoreError

FEWEST_SEQUENCES = 3
Groups = list[str | None]


def is_rule(text: str) -> bool:
    """Whether `--group` names a rule, rather than a file."""
    return text in ("folder", "sequence") or text.isdecimal()


def find_groups(
    rule: str | None, source: Collection, target: Collection, pairs: np.ndarray
) -> list[Groups]:
    """Per side, each sample's group."""
    sides = (source, target)
    if rule is None:
        return [[None] * len(side) for side in sides]
    if rule == "sequence":
        several = len(set(_folders(source)) - {None}) >= FEWEST_SEQUENCES
        rule = "folder" if several else str(max(5, len(source) // 40))
    if rule.isdecimal() and int(rule):
        return _runs(int(rule), len(source), len(target), pairs)
    groups = [_folders(side) if rule == "folder" else _listed(Path(rule), side) for side in sides]
    if not any(groups[0] + groups[1]):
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


def _listed(path: Path, collection: Collection) -> Groups:
    if path.suffix.lower() == ".txt":  # CelebA's identity list: `name group`, with no header
        lines = (line.strip().rsplit(None, 1) for line in read_text(path).splitlines())
        entries = [(cells[0], cells[1]) for cells in lines if len(cells) == 2]
    else:
        entries = [(name, group) for _, name, group in read_table(path, ("name", "group"))]
    index = Index(collection)
    groups: Groups = [None] * len(collection)
    for name, group in entries:
        if group and (row := index.find(name)) is not None:
            groups[row] = group
    return groups
