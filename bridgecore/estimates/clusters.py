"""Whole-set assignment as a candidate: for data that falls into many small clusters."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from bridgecore.estimates.candidates import Candidate, Fit, Problem
from bridgecore.estimates.cells import Cells, principal_axes
from bridgecore.estimates.predictors import Affine, Interpolation, Predictor
from bridgecore.estimates.transport import match, plain_cost, ties
from bridgecore.estimates.views import AXES, AXES_ROWS, Side
from bridgecore.settings import Count

ROWS_PER_CELL = 3
#: With more pairs than this, their neighbours know all that cells could.
MOST_PAIRS = 4096
FOLDS = 3


@dataclass(frozen=True)
class Clusters(Candidate, name="clusters"):
    """Each side's unpaired rows are cut into cells, and a transport plan matches the cells.

    Known pairs tie their surroundings together. Plain distance decides the rest, so the sides
    must have one length.
    """

    title = "assignment"
    on_pairs, on_unpaired = False, True
    cells: Count = 2048

    def fits(self, problem: Problem) -> Iterator[Fit]:
        source, target = problem.source, problem.target
        if source.width != target.width or not all(map(problem.has_unpaired, (source, target))):
            return
        if len(problem) > MOST_PAIRS:
            return
        if (self, source, target) not in problem.shared:
            found = self._assign(problem)
            problem.shared[self, source, target], problem.shared[self, target, source] = found
        yield problem.shared.pop((self, source, target))

    def _assign(self, problem: Problem) -> list[Fit]:
        """The fit of this direction, and of the other."""
        sides = (problem.source, problem.target)
        readers, basis = _shared_axes(*sides)
        paired = [read(side.paired) for read, side in zip(readers, sides, strict=True)]
        cells = [
            Cells(read(side.unpaired), min(self.cells, len(side.unpaired) // ROWS_PER_CELL))
            for read, side in zip(readers, sides, strict=True)
        ]
        cost, held_out = plain_cost(*cells), [torch.zeros_like(each) for each in paired]
        for fold in [*problem.folds(FOLDS), torch.zeros(len(problem), dtype=torch.bool)]:
            known = (paired[0][~fold], paired[1][~fold])
            plan, _ = match(cells[0], cells[1], cost, ties(cells[0], cells[1], known))
            predictors = []
            for at, shares in enumerate((plan, plan.T)):
                partners = shares @ cells[1 - at].centres / shares.sum(1, keepdim=True)
                predictors.append(Interpolation(readers[at], cells[at].centres, partners, 8, 4))
                held_out[at][fold] = predictors[at](sides[at].paired[fold])
        return [
            Fit(predictor, found, basis * end.deviation, end.mean)
            for predictor, found, end in zip(predictors, held_out, sides[::-1], strict=True)
        ]


def _shared_axes(first: Side, second: Side) -> tuple[list[Predictor], Tensor]:
    """Readers that keep the distances between the sides, and the way back to standard columns."""
    readers: list[Predictor] = [side.standardised() for side in (first, second)]
    if first.width <= AXES:
        return readers, torch.eye(first.width)
    sample = torch.cat([side.standardised()(side.rows(AXES_ROWS // 2)) for side in (first, second)])
    axes = principal_axes(sample, AXES)
    size = (sample @ axes).square().mean().sqrt().clamp(min=1e-6)
    return [
        Affine(read, axes / size, torch.zeros(axes.shape[1])) for read in readers
    ], axes.T * size
