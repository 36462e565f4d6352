"""Self-learning (Artetxe et al., 2018): for sides that look nothing alike, but have one shape.

A rotation between the two sides' coordinates starts from the pairs. It matches the unpaired rows,
and is fitted again to the matches, in turn. Runs on different folds and coordinates end in
different places, and their mean is much better than any one of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from bridgecore.estimates.candidates import Candidate, Fit, Problem
from bridgecore.estimates.cells import distances
from bridgecore.estimates.kernels import typical_distance
from bridgecore.estimates.predictors import Affine, Similarity, Sum
from bridgecore.estimates.transport import balanced_plan
from bridgecore.estimates.views import BALANCED, NATIVE, SQUASHED, STANDARD, Scale, Side

#: Unpaired rows a side: in each round, and in the last match.
ROUND_ROWS, ROWS = 300, 1024
#: With more pairs than this, matches have nothing to add.
MOST_PAIRS = 1500
FOLDS = 5
#: The blur of a match, as a share of the mean cost, and the pairs' weight beside the matches'.
BLUR, PAIRS_WEIGHT = 0.04, 0.15
SMOOTHING = 0.3


class Coordinates(NamedTuple):
    scale: Scale
    rounds: int
    #: From 0 to 1, how far the principal axes are brought to one size.
    whitening: float
    #: Above 0, directions in which the sides agree less count less.
    softness: float
    axes: int = 64
    #: Whether diffusion coordinates make up half of the distance.
    graph: bool = False


#: Each family is one fit: whole shapes, clusters, and the few widest axes.
FAMILIES = (
    (Coordinates(NATIVE, 20, 0.2, 0.1), Coordinates(BALANCED, 16, 0.4, 0.2)),
    (Coordinates(STANDARD, 16, 0.3, 0.2),),
    (Coordinates(BALANCED, 3, 0, 0.5, graph=True), Coordinates(NATIVE, 3, 0, 0.5, graph=True)),
    (Coordinates(BALANCED, 8, 0.6, 0.2, 16), Coordinates(SQUASHED, 8, 0.8, 0.3, 12)),
)


class Points(NamedTuple):
    paired: Tensor
    unpaired: Tensor
    #: Per principal axis, its weight in these coordinates.
    weights: Tensor


@dataclass(frozen=True)
class Alignment(Candidate, name="alignment"):
    """Predicts by smoothing the sources' matches, and by the rotation itself."""

    title = "alignment"
    on_pairs, on_unpaired = False, True

    def fits(self, problem: Problem) -> Iterator[Fit]:
        source, target, codes = problem.source, problem.target, problem.codes
        if len(problem) > MOST_PAIRS or not all(map(problem.has_unpaired, (source, target))):
            return
        view, values = source.view(BALANCED), codes.of(target.unpaired[:ROWS])
        landmarks = view.unpaired[:ROWS].clone()
        kernel = Similarity(view.predictor, landmarks, 1 / typical_distance(landmarks), 1.0)
        gram = kernel.of(landmarks).double() + SMOOTHING * torch.eye(len(landmarks))
        smoother = torch.cholesky_inverse(torch.linalg.cholesky(gram)).float()
        reading, zero = kernel.of(view.paired) @ smoother, values.new_zeros(values.shape[1])
        for number, family in enumerate(FAMILIES):
            if number and problem.late():
                return
            matched, turned = (torch.zeros_like(codes.paired) for _ in range(2))
            matches, rotations = [], []
            for at, coordinates in enumerate(family, 10 * number):
                ours, theirs = (_points(side, coordinates) for side in (source, target))
                decode = _decoder(theirs.unpaired[:ROWS], values)
                maps, random = [], problem.generator(at)
                for fold in [
                    *problem.folds(FOLDS, at),
                    torch.zeros(len(problem), dtype=torch.bool),
                ]:
                    plan, rotation = _learn(ours, theirs, ~fold, coordinates, random)
                    matches.append(plan @ values)
                    maps.append(rotation @ decode)
                    matched[fold] += reading[fold] @ matches[-1] / len(family)
                    turned[fold] += ours.paired[fold] @ maps[-1] / len(family)
                if not number:
                    inner = source.view(coordinates.scale).predictor
                    matrix = ours.weights[:, None] * torch.stack(maps).mean(0)
                    rotations.append(Affine(inner, matrix, zero))
            yield codes.fit(Affine(kernel, smoother @ torch.stack(matches).mean(0), zero), matched)
            if rotations:
                yield codes.fit(Sum(tuple(rotations), (1 / len(family),) * len(family)), turned)


def _points(side: Side, coordinates: Coordinates) -> Points:
    """Scaled to a mean squared length of 1."""
    view = side.view(coordinates.scale)
    rows = torch.cat([view.paired, view.unpaired[: 4 * ROWS]])[:, : coordinates.axes]
    weights = (rows.square().mean(0) + 1e-6) ** (-coordinates.whitening / 2)
    weights = weights / (rows * weights).square().sum(1).mean().sqrt().clamp(min=1e-6)
    rows = rows * weights
    if coordinates.graph:
        graph = torch.cat(side.diffusion(coordinates.scale)[1:])
        graph = graph / graph.square().sum(1).mean().sqrt().clamp(min=1e-6)
        rows = torch.cat([rows[: len(graph)], graph], 1) / 2**0.5
    return Points(rows[: len(view.paired)], rows[len(view.paired) :], weights)


def _decoder(points: Tensor, values: Tensor) -> Tensor:
    gram = (points.T @ points).double() + 1e-4 * torch.eye(points.shape[1])
    return torch.linalg.solve(gram, (points.T @ values).double()).float()


def _learn(
    ours: Points, theirs: Points, known: Tensor, coordinates: Coordinates, random: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Each unpaired source's shares of the unpaired targets, and the rotation."""
    cross = anchor = ours.paired[known].T @ theirs.paired[known] / known.sum()
    for turn in range(coordinates.rounds):
        first, second = (
            rows[:ROWS]
            if turn == coordinates.rounds - 1
            else rows[torch.randperm(len(rows), generator=random)[:ROUND_ROWS]]
            for rows in (ours.unpaired, theirs.unpaired)
        )
        cost = distances(first @ _rotation(cross, coordinates.softness), second)
        plan = balanced_plan(cost, BLUR * float(cost.mean()) + 1e-12)
        found = first.T @ (plan @ second) / len(first) + PAIRS_WEIGHT * anchor
        cross = (cross + found) / 2 if turn else found
    return plan, _rotation(cross, 0)


def _rotation(cross: Tensor, softness: float) -> Tensor:
    left, values, right = torch.linalg.svd(cross, full_matrices=False)
    return left * (values / values[0].clamp(min=1e-20)) ** softness @ right
