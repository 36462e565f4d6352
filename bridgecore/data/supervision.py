"""What training may see of a store: a share ρ of its pairs, and unpaired rows.

Test rows, labels and hidden pairings stop here.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from bridgecore.data.samples import Samples
from bridgecore.data.simulations import Simulation
from bridgecore.data.splits import Split, components
from bridgecore.data.store import Store
from bridgecore.modalities.domains import SIDES, Task

Protocol = Literal["disjoint", "hidden"]


@dataclass(frozen=True)
class Rows:
    #: (P, 2) source and target rows.
    pairs: np.ndarray
    #: Per side, the rows that are in no revealed pair.
    unpaired: dict[str, np.ndarray]

    def paired(self, side: str) -> np.ndarray:
        return self.pairs[:, SIDES.index(side)]

    def marginal(self, side: str) -> np.ndarray:
        """Every visible row of a side, shuffled."""
        return self._marginals[side]

    @cached_property
    def _marginals(self) -> dict[str, np.ndarray]:
        both = {s: np.concatenate([np.unique(self.paired(s)), self.unpaired[s]]) for s in SIDES}
        rng = np.random.default_rng(0)
        return {side: rng.permutation(rows) for side, rows in both.items()}

    def pairs_only(self) -> "Rows":
        return self.without(SIDES)

    def without(self, sides: Container[str]) -> "Rows":
        """Without those sides' unpaired rows."""
        return Rows(self.pairs, {s: r[:0] if s in sides else r for s, r in self.unpaired.items()})


@dataclass(frozen=True)
class Supervision:
    """All that training may see of a store. It has no test rows, labels or hidden pairings."""

    task: Task
    samples: dict[str, Samples]
    train: Rows
    validation: Rows
    #: A folder for what is costly to compute from samples, shared by all runs on the store.
    cache: Path | None = None
    #: How to make fresh sources for paired targets, and their depth maps.
    simulation: Simulation | None = None
    depth: Samples | None = None
    #: Per side and row, its group's number or −1. Empty if no groups were named.
    groups: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def revealed(self) -> Rows:
        """The training and validation rows together."""
        both = (self.train, self.validation)
        lone = {side: np.concatenate([rows.unpaired[side] for rows in both]) for side in SIDES}
        return Rows(np.concatenate([rows.pairs for rows in both]), lone)

    def counts(self) -> dict[str, int]:
        lone = {f"unpaired_{side}s": len(self.revealed.unpaired[side]) for side in SIDES}
        held_out = len(self.validation.pairs)
        return {"pairs": len(self.revealed.pairs), "validation_pairs": held_out} | lone


def reveal(store: Store, rho: float, protocol: Protocol = "disjoint") -> Supervision:
    """Reveal a share ρ of the pairs outside the test split. A larger ρ reveals a superset."""
    train, validation = store.pairs_in(Split.TRAIN), store.pairs_in(Split.VALIDATION)
    total = len(train) + len(validation)
    count = max(round(rho * total), min(total, math.ceil(rho)))
    # A tenth validates, even of a handful, so long as two are left to train on. Past a hundred,
    # a twentieth is enough.
    wanted = min(math.ceil(count / 10), max(100, count // 20)) * (count > 2)
    held_out = max(min(wanted, len(validation)), count - len(train))
    return Supervision(
        store.about.task,
        store.samples,
        _reveal(store, Split.TRAIN, count - held_out, protocol),
        _reveal(store, Split.VALIDATION, held_out, protocol),
        store.path and store.path.with_name(f"{store.path.name}.cache"),
        store.about.simulation,
        store.depth,
        store.groups,
    )


def _reveal(store: Store, split: Split, count: int, protocol: Protocol) -> Rows:
    def rng(purpose: int) -> np.random.Generator:
        return np.random.default_rng([store.about.seed, split, purpose])

    pairs = rng(0).permutation(store.pairs_in(split))
    shown, hidden = pairs[:count], pairs[count:]
    visible = {side: store.splits[side] == split for side in SIDES}
    if protocol == "disjoint":
        # Pairs that share a sample toss one coin, or one would show what the other hides.
        sources = len(visible["source"])
        nodes = sources + len(visible["target"])
        unit = components(nodes, pairs + np.array([0, sources]))
        gives = rng(1).integers(2, size=nodes)[unit[hidden[:, 0]]]
        for at, side in enumerate(SIDES):
            partner_shown = np.isin(hidden[:, 1 - at], shown[:, 1 - at])
            visible[side][hidden[(gives != at) | partner_shown, at]] = False
    unpaired = {}
    for at, side in enumerate(SIDES):
        visible[side][shown[:, at]] = False
        # Stores often keep partners in the same order, which would give them away.
        unpaired[side] = rng(2 + at).permutation(np.flatnonzero(visible[side]))
    return Rows(shown, unpaired)
