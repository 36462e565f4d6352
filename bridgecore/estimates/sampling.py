"""From what training may see to the problems that the estimates are fitted to."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bridgecore.codecs.scaling import Scaling, fit_scaling
from bridgecore.data.splits import components, links_between_equals
from bridgecore.data.supervision import Supervision
from bridgecore.estimates.candidates import FEWEST_UNPAIRED, Problem
from bridgecore.estimates.cells import distances
from bridgecore.estimates.fitting import Estimation
from bridgecore.estimates.gaps import first_guesses
from bridgecore.estimates.kernels import others_nearest
from bridgecore.estimates.predictors import NEAR, squashed
from bridgecore.estimates.views import Side
from bridgecore.modalities.domains import SIDES, Direction

#: Values of the paired inputs and targets, and of a side's unpaired rows, that are kept in memory.
#: The targets' limit is lower, since every fit holds a prediction of each.
INPUT_VALUES, TARGET_VALUES, UNPAIRED_VALUES = 2**26, 2**25, 2**24
MOST_UNPAIRED = 30_000
#: A pair with more copies than this is a common case, not a duplicate.
MOST_COPIES = 4
#: Unpaired rows are foreign if they are the nearest to under this share of the pairs that they
#: should be nearest to. That is judged on so many pairs, and about so many columns.
FOREIGN, SCREENED, SCREENED_COLUMNS = 0.15, 256, 2048


def pair_groups(data: Supervision, pairs: np.ndarray) -> np.ndarray:
    """A number per pair, shared by pairs that share a sample or a group, or are copies.

    Where one group holds all of them, groups are ignored: something must be held out.
    """
    shared = [_links(pairs[:, at]) for at in range(2)] + [_copies(data, pairs)]
    named = [_links(data.groups[s][pairs[:, at]]) for at, s in enumerate(SIDES) if s in data.groups]
    for links in (shared + named, shared):
        if (groups := components(len(pairs), np.concatenate(links))).max() > 0:
            return groups.astype(np.int64)
    return np.arange(len(pairs))


def _links(keys: np.ndarray) -> np.ndarray:
    return links_between_equals(keys, keys >= 0)


def _copies(data: Supervision, pairs: np.ndarray) -> np.ndarray:
    """Sources of whole numbers, such as categories, recur by nature, and so are left unlinked."""
    hashes, whole = np.zeros(len(pairs), np.int64), True
    for at, side in enumerate(SIDES):
        samples = data.samples[side]
        found = []
        for values in map(samples.take, samples.batches(pairs[:, at])):
            whole &= side != "source" or not (values.astype(float) % 1 > 0).any()
            found += [hash(row.tobytes()) for row in values]
        hashes = 31 * hashes + np.array(found)
    _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return _links(np.where((counts[kinds] <= MOST_COPIES) & (not whole), kinds, -1))


def is_foreign(data: Supervision, side: str) -> bool:
    """Whether a side's unpaired rows lie elsewhere than its paired ones: noise, or another
    population. Rows of one population are a pair's nearest as often as their number says.

    Cross-validation would give them little weight, but they would still set scales and bounds.
    """
    pairs, unpaired = data.revealed.pairs[:SCREENED], data.revealed.unpaired[side][: 4 * SCREENED]
    if len(unpaired) < FEWEST_UNPAIRED:
        return False
    step = 1 + data.task.domains[side].channels // SCREENED_COLUMNS
    rows = np.r_[pairs[:, SIDES.index(side)], unpaired]
    (scaling := Scaling(data.task.domains[side])).fit(data.samples[side], rows)
    values = scaling.read(data.samples[side].take(rows))[:, ::step].double()
    known, lone = values.split([len(pairs), len(unpaired)])
    centre, deviation = known.mean(0), known.std(0)
    gain = torch.where(known.amax(0) > known.amin(0), 1 / deviation, 0)
    known, lone = (squashed((each - centre) * gain) for each in (known, lone))
    groups = torch.from_numpy(pair_groups(data, pairs))
    own = others_nearest(known, groups, len(known), 1)[0][:, 0]
    near = (distances(known, lone).amin(1) <= own + NEAR).double().mean()
    return bool(near < FOREIGN * len(lone) / (len(lone) + len(known)))


class Inputs:
    """Reads stored rows as an estimate takes them. Directions with the same pairs share their
    sides, and so the work done on those."""

    def __init__(self, data: Supervision, settings: Estimation) -> None:
        self.data, self.settings = data, settings
        #: The sides whose unpaired rows are left out.
        self.foreign = [side for side in SIDES if settings.unpaired and is_foreign(data, side)]
        self.rows = settings.sees(data).without(self.foreign)
        self.scalings = {
            side: fit_scaling(Scaling(domain), data, self.rows, side)
            for side, domain in data.task.domains.items()
        }
        self._pairs, self._groups = np.empty(0), torch.empty(0)
        self._sides: dict[tuple[str, ...], Side] = {}
        self._shared: dict[Hashable, Any] = {}

    def pairs(self, direction: Direction) -> np.ndarray:
        """The revealed pairs in random order, or as many as fit, the validation pairs first."""
        task, train, held_out = self.data.task, self.data.train.pairs, self.data.validation.pairs
        given = sum(task.domains[side].channels for side in task.inputs(direction))
        wanted = task.domains[direction.end].channels
        count = min(self.settings.pairs, INPUT_VALUES // given, TARGET_VALUES // wanted)
        pairs = np.concatenate([held_out[: count // 2], train[:count], held_out[count // 2 :]])
        return np.random.default_rng(0).permutation(pairs[:count])

    def problem(self, direction: Direction) -> Problem:
        if not np.array_equal(pairs := self.pairs(direction), self._pairs):
            self._pairs, self._sides, self._shared = pairs, {}, {}
            self._groups = torch.from_numpy(pair_groups(self.data, pairs))
        ends = [tuple(self.data.task.inputs(direction)), (direction.end,)]
        self._sides |= {names: self._side(names) for names in ends if names not in self._sides}
        source, target = (self._sides[names] for names in ends)
        problem = Problem(source, target, self._groups, shared=self._shared)
        if not self.data.task.domains[direction.end].gaps:
            return problem
        stored = self.data.samples[direction.end].take(pairs[:, SIDES.index(direction.end)])
        if not (gaps := self.scalings[direction.end].gaps(stored)).any():
            return problem
        return replace(problem, gaps=gaps).guessing(first_guesses(source, target.paired, gaps))

    def read(self, sides: Sequence[str], batches: list[np.ndarray]) -> Tensor:
        """A batch of each side, scaled, side by side."""
        return torch.cat([self.scalings[s].read(b) for s, b in zip(sides, batches, strict=True)], 1)

    def _side(self, names: tuple[str, ...]) -> Side:
        samples = self.data.samples

        def read(rows: np.ndarray) -> Tensor:
            parts = list(samples[names[0]].batches(rows)) or [rows]
            return torch.cat([self.read(names, [samples[s].take(p) for s in names]) for p in parts])

        units = torch.cat([self.scalings[name].scale.double() for name in names])
        most = min(MOST_UNPAIRED, UNPAIRED_VALUES // len(units))
        unpaired = self.rows.unpaired[names[0]][:most]
        return Side(read(self._pairs[:, SIDES.index(names[0])]), read(unpaired), units)
