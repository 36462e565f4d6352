"""Training, validation and test splits that keep related samples together."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

HELD_OUT_SHARE = 0.1
MOST_VALIDATION = 1_000
MOST_TEST = 5_000


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


#: In place of a split, for a sample that nothing uses.
LEFT_OUT = 3


def components(count: int, links: np.ndarray) -> np.ndarray:
    """A label per node, shared by nodes that (L, 2) links connect."""
    graph = coo_array((np.ones(len(links), bool), links.T), shape=(count, count))
    labels: np.ndarray = connected_components(graph, directed=False)[1]
    return labels


def links_between_equals(keys: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """Links from each node that is to be `linked` to the first such with its key."""
    nodes = np.flatnonzero(linked)
    _, first, kinds = np.unique(keys[nodes], return_index=True, return_inverse=True)
    return np.stack([nodes[first[kinds]], nodes], 1)


def assign_splits(
    units: np.ndarray, strata: np.ndarray, wanted: Sequence[Split], rng: np.random.Generator
) -> np.ndarray:
    """A split for each sample. Samples of one unit share it.

    Each stratum (paired, lone source, lone target) gives about a tenth to each of the `wanted`
    splits, so that a few pairs among many unpaired files reach every split. A unit
    counts in the lowest stratum among its samples. Training always keeps a unit.
    """
    count = units.max() + 1
    stratum = np.full(count, strata.max())
    np.minimum.at(stratum, units, strata)
    weight = np.bincount(units, strata == stratum[units], count)
    splits = np.full(count, Split.TRAIN, np.uint8)
    for level in np.unique(stratum):
        left = rng.permutation(np.flatnonzero(stratum == level))
        total = weight[left].sum()
        # A unit that holds most of the data must not be the one that is held out.
        left = left[np.argsort(weight[left] > total / 3, kind="stable")]
        for split in wanted:
            most = MOST_TEST if split is Split.TEST else MOST_VALIDATION
            # A pair is two samples.
            quota = min(HELD_OUT_SHARE * total, most * (2 if level == 0 else 1))
            before = weight[left].cumsum() - weight[left]
            taken = min(int((before < quota - 1e-9).sum()), len(left) - 1)
            splits[left[:taken]], left = split, left[taken:]
    result: np.ndarray = splits[units]
    return result
