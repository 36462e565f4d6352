"""Which of a user's samples validate and which test, so that none leaks into training."""

import hashlib
from collections.abc import Callable

import numpy as np

from bridgecore.data.samples import Samples
from bridgecore.data.splits import (
    LEFT_OUT,
    Split,
    assign_splits,
    components,
    links_between_equals,
)
from bridgecore.errors import BridgecoreError
from bridgecore.modalities.domains import SIDES

#: Per side and sample.
Numbers = dict[str, np.ndarray]


def fingerprints(samples: Samples, rows: np.ndarray | None = None) -> np.ndarray:
    """A hash of each sample's values, or of those of these rows."""
    rows = np.arange(len(samples)) if rows is None else rows
    parts = (
        b"".join(
            hashlib.blake2b(row, digest_size=12).digest() for row in batch.reshape(len(batch), -1)
        )
        for batch in map(samples.take, samples.batches(rows))
    )
    return np.frombuffer(b"".join(parts), "S12")


def pair_prints(samples: dict[str, Samples], pairs: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each pair's values, the same in any store."""
    source, target = (
        fingerprints(samples[side], pairs[:, at]).view("<u4")[::3] for at, side in enumerate(SIDES)
    )
    return np.stack([source, target], 1).view("<i8")[:, 0]


def find_splits(
    pairs: np.ndarray,
    given: Numbers,
    groups: Numbers,
    prints: Numbers,
    seed: int,
    label: Callable[[str, int], str],
) -> Numbers:
    """Pairs, groups and identical copies each stay in one split. The user has `given` the held-out
    sets, if any. Those that are lacking are drawn from the training set."""
    sources = len(given["source"])
    splits, named, keys = (np.concatenate([e[s] for s in SIDES]) for e in (given, groups, prints))
    paired = pairs + np.array([0, sources])
    links = np.concatenate([paired, links_between_equals(named, named >= 0)])
    for ends in links[splits[links[:, 0]] != splits[links[:, 1]]].tolist():
        one, other = (label(SIDES[at >= sources], at - sources * (at >= sources)) for at in ends)
        raise BridgecoreError(
            f"{one} and {other} are of one pair or group, but lie in different sets; move one"
        )
    free = splits == Split.TRAIN
    place, strata = free.cumsum() - 1, np.repeat([1, 2], [sources, len(splits) - sources])
    strata[paired] = 0
    copies = links_between_equals(keys[free], ~_common(keys[free]))
    units = components(free.sum(), np.concatenate([place[links[free[links[:, 0]]]], copies]))
    lacking = [split for split in (Split.TEST, Split.VALIDATION) if split not in splits]
    splits[free] = assign_splits(units, strata[free], lacking, np.random.default_rng(seed))
    return dict(zip(SIDES, np.split(splits, [sources]), strict=True))


def without_copies(pairs: np.ndarray, splits: Numbers, prints: Numbers, lone: list[str]) -> Numbers:
    """Leaves out what repeats a test sample, or in training a validation sample: pairs, and on the
    `lone` sides single samples with their partners. Not if that is most of the training set."""
    sources = len(splits["source"])
    found, keys = (np.concatenate([each[side] for side in SIDES]) for each in (splits, prints))
    paired, leaks = pairs + np.array([0, sources]), np.zeros(len(found), bool)
    numbers = np.unique(keys, return_inverse=True)[1]
    kinds = np.flatnonzero(
        np.repeat([side in lone for side in SIDES], [sources, len(found) - sources])
    )
    for nodes, values in (
        (paired[:, 0], numbers[paired] @ [len(keys), 1]),
        (kinds, numbers[kinds]),
    ):
        latest = np.zeros(len(nodes), np.uint8)
        np.maximum.at(latest, same := np.unique(values, return_inverse=True)[1], found[nodes])
        leaks[nodes[(found[nodes] < latest[same]) & ~_common(values)]] = True
    units = components(len(found), paired)
    leaks = np.isin(units, units[leaks])
    if leaks[found == Split.TRAIN].mean() <= 0.5:
        found[leaks] = LEFT_OUT
    return dict(zip(SIDES, np.split(found, [sources]), strict=True))


def _common(keys: np.ndarray) -> np.ndarray:
    """A value that recurs all over the data, such as a blank frame or a class code, is no copy."""
    _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[kinds] > max(4, len(keys) / 50)


def count_copies(prints: np.ndarray, splits: np.ndarray) -> tuple[int, ...]:
    """How many samples repeat an earlier one, and how many values lie in more than one split."""
    places = (np.unique(prints[splits == split]) for split in Split)
    counts = np.unique(np.concatenate([*places]), return_counts=True)[1]
    return len(prints) - len(np.unique(prints)), int((counts > 1).sum())


def count_overlap(pairs: np.ndarray, prints: Numbers, splits: Numbers) -> int:
    """How many test pairs also occur, value for value, in training or validation."""
    ends = [
        np.unique(prints[s], return_inverse=True)[1][pairs[:, at]] for at, s in enumerate(SIDES)
    ]
    keys, places = ends[0] * len(prints["target"]) + ends[1], splits["source"][pairs[:, 0]]
    return int(np.isin(keys[places == Split.TEST], keys[places < Split.TEST]).sum())
