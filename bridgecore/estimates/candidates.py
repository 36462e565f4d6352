"""What every candidate for the estimate is given, and what it returns."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridgecore.estimates.cells import principal_axes
from bridgecore.estimates.predictors import Affine, Predictor
from bridgecore.estimates.views import AXES_ROWS, Side
from bridgecore.settings import Choice

#: Wider targets are predicted on this many principal axes, by all but the linear candidates.
CODES = 256
#: Unpaired rows count if there are this many, and this share of the number of pairs.
FEWEST_UNPAIRED, UNPAIRED_SHARE = 20, 0.25


class Fit(NamedTuple):
    #: Fitted to all pairs.
    predictor: Predictor
    #: (P, outputs): for each pair, the prediction of a fit that saw nothing of its group.
    held_out: Tensor
    #: If set, both give codes, and a target is code @ basis + centre.
    basis: Tensor | None = None
    centre: Tensor | None = None

    def decoded(self) -> Predictor:
        if self.basis is None or self.centre is None:
            return self.predictor
        return Affine(self.predictor, self.basis, self.centre)

    def predictions(self, rows: slice) -> Tensor:
        if self.basis is None or self.centre is None:
            return self.held_out[rows]
        return torch.addmm(self.centre, self.held_out[rows], self.basis)


class Codes:
    """The targets as candidates learn them: standardised, and on principal axes if wide."""

    def __init__(self, side: Side) -> None:
        self.side, self.axes = side, None
        if side.width > CODES:
            self.axes = principal_axes(self.of(side.rows(AXES_ROWS)), CODES)
        axes = torch.eye(side.width) if self.axes is None else self.axes
        self.basis, self.paired = axes.T * side.deviation, self.of(side.paired)

    def of(self, targets: Tensor) -> Tensor:
        values = (targets - self.side.mean) * self.side.gain
        return values if self.axes is None else values @ self.axes

    def fit(self, predictor: Predictor, held_out: Tensor) -> Fit:
        return Fit(predictor, held_out, self.basis, self.side.mean)


@dataclass
class Problem:
    """One direction's data. Pair i is row i of `source.paired` and of `target.paired`."""

    source: Side
    target: Side
    #: (P) numbers from 0. Pairs of one group are held out together.
    groups: Tensor
    seed: int = 0
    #: The most updates or trees that a candidate may take, and whether the time is up.
    steps: int = 4000
    late: Callable[[], bool] = lambda: False
    #: Work that both directions can use.
    shared: dict[Hashable, Any] = field(default_factory=dict)
    #: (P, D) which targets are missing, if any. `target.paired` holds guesses there.
    gaps: Tensor | None = None

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def codes(self) -> Codes:
        return Codes(self.target)

    @cached_property
    def alone(self) -> "Problem":
        """The same without its unpaired rows."""
        if not (len(self.source.unpaired) or len(self.target.unpaired)):
            return self
        sides = self.source.alone, self.target.alone
        return Problem(*sides, self.groups, self.seed, self.steps, self.late, gaps=self.gaps)

    @cached_property
    def gain(self) -> Tensor:
        """(D) weighs the target's columns alike. Unpaired rows steady the variances of a few
        pairs, as five more would, but cannot move them far: they may be of another population."""
        own = self.target.alone.deviation.square()
        pooled = self.target.deviation.square().clamp(own / 16, 16 * own)
        variance = (len(self) * own + 5 * pooled) / (len(self) + 5)
        return torch.where(variance > 0, variance.rsqrt(), 0)

    def error(self, predictions: Tensor) -> float:
        """The mean squared error of (P, D) predictions, in standardised columns."""
        errors = (predictions - self.target.paired).mul_(self.gain).square_()
        return float((errors if self.gaps is None else errors[~self.gaps]).mean())

    def guessing(self, targets: Tensor) -> "Problem":
        """With these in the gaps."""
        assert self.gaps is not None
        own = self.target
        side = Side(targets.where(self.gaps, own.paired), own.unpaired, own.units)
        return replace(self, target=side, shared={})

    def has_unpaired(self, side: Side) -> bool:
        return len(side.unpaired) >= max(FEWEST_UNPAIRED, UNPAIRED_SHARE * len(self))

    def generator(self, purpose: int = 0) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed + purpose)

    def folds(self, count: int, purpose: int = 0) -> list[Tensor]:
        """Masks of the pairs that each fold holds out: whole groups, in about equal numbers."""
        sizes = torch.bincount(self.groups).numpy()
        order = np.random.default_rng([self.seed, purpose]).permutation(len(sizes))
        folds = np.empty(len(sizes), np.int64)
        folds[order[np.argsort(-sizes[order], kind="stable")]] = np.arange(len(sizes)) % count
        return [torch.from_numpy(folds)[self.groups] == at for at in range(min(count, len(sizes)))]


class Candidate(Choice):
    """A way to predict targets. It may offer several fits, or none."""

    #: How notes name it.
    title: ClassVar[str]
    #: Whether it is fitted to the pairs alone, and whether it is fitted with the unpaired rows.
    on_pairs: ClassVar[bool] = True
    on_unpaired: ClassVar[bool] = False
    #: With fewer pairs, choosing its settings would flatter its held-out errors.
    fewest: ClassVar[int] = 0

    def fits(self, problem: Problem) -> Iterator[Fit]:
        """Fits from `problem.source.paired` (P, D) to `problem.target.paired` (P, outputs)."""
        raise NotImplementedError
