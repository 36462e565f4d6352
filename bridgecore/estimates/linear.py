"""The plain candidates: the mean, the source itself, and linear maps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bridgecore.estimates.candidates import Candidate, Fit, Problem
from bridgecore.estimates.cells import principal_axes
from bridgecore.estimates.predictors import Affine, Constant, Predictor, Sum
from bridgecore.estimates.ridge import ridge
from bridgecore.estimates.views import AXES_ROWS, NATIVE, STANDARD, Scale

#: A map is fitted exactly if its pairs or its features are at most this many. Otherwise it reads
#: the source's leading principal axes.
MOST_EXACT, LEADING = 2048, 1024
RANKS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 23, 32)


def held_out_means(values: Tensor, groups: Tensor) -> Tensor:
    """For each row, the mean of the rows of other groups."""
    sizes = torch.bincount(groups)
    sums = values.new_zeros(len(sizes), values.shape[1]).index_add_(0, groups, values)
    return ((sums.sum(0) - sums) / (len(values) - sizes[:, None]))[groups]


@dataclass(frozen=True)
class Mean(Candidate, name="mean"):
    title = "the mean"
    on_unpaired = True

    def fits(self, problem: Problem) -> Iterator[Fit]:
        target = problem.target
        if not len(target.unpaired):
            yield Fit(Constant(target.mean), held_out_means(target.paired, problem.groups))
        else:
            mean = target.unpaired.mean(0)
            yield Fit(Constant(mean), mean.expand(len(problem), -1))


@dataclass(frozen=True)
class Source(Candidate, name="source"):
    """Where the sides have one length, column j of the source may be column j of the target."""

    title = "the source"
    on_unpaired = True

    def fits(self, problem: Problem) -> Iterator[Fit]:
        source, target = problem.source, problem.target
        if source.width != target.width:
            return
        if len(source.unpaired) and len(target.unpaired):
            gain = source.gain * target.deviation
        elif len(source.unpaired) or len(target.unpaired):
            return
        else:  # the columns' own units, at the sides' overall ratio
            given, wanted = ((side.deviation * side.units).norm() for side in (source, target))
            gain = (wanted / given * source.units / target.units).float().nan_to_num(0, 0)
            gain *= target.deviation > 0
        copy = replace(source.standardised(), gain=gain)
        rest = target.paired - (copied := copy(source.paired))

        def mended(correction: Fit) -> Fit:
            held_out = copied + correction.held_out
            wide = replace(source.standardised(error=problem.error(held_out)), gain=gain)
            return Fit(Sum((wide, correction.predictor), (1, 1)), held_out)

        if len(target.unpaired):
            yield mended(Fit(Constant(target.mean), target.mean))
        if (copied * target.gain * (target.paired - target.mean) * target.gain).sum() > 0:
            yield mended(_linear(problem, STANDARD, rest, True))


@dataclass(frozen=True)
class Linear(Candidate, name="linear"):
    """Ridge regression, on standardised columns and on the columns as they are."""

    title = "ridge"
    on_unpaired = True

    def fits(self, problem: Problem) -> Iterator[Fit]:
        # With unpaired rows on both sides, their means are known better than the pairs' are.
        centred = all(map(problem.has_unpaired, (problem.source, problem.target)))
        yield _linear(problem, STANDARD, problem.target.paired, not centred)
        if not problem.late():
            yield _linear(problem, NATIVE, problem.target.paired, not centred)


def _linear(problem: Problem, scale: Scale, targets: Tensor, intercept: bool) -> Fit:
    source, target = problem.source, problem.target
    weights = source.weights(scale)
    features, leading = source.standardised()(source.paired) * weights, None
    if min(features.shape) > MOST_EXACT:
        leading = principal_axes(features[:AXES_ROWS], LEADING, 1)
        features = features @ leading
    scaled = (targets - target.mean).mul_(target.gain)
    axes, loads, bias, held_out = ridge(features.double(), scaled, problem.groups, intercept)
    inner: Predictor = source.standardised(error=float(scaled.sub_(held_out).square_().mean()))
    axes, loads = (
        weights[:, None] * (axes if leading is None else leading @ axes),
        loads * target.deviation,
    )
    if source.width * target.width <= axes.numel() + loads.numel() or not len(loads):
        loads = axes @ loads
    else:  # two thin matrices are smaller than their product
        inner = Affine(inner, axes, torch.zeros(len(loads)))
    predictor = Affine(inner, loads, bias * target.deviation + target.mean)
    return Fit(predictor, held_out.mul_(target.deviation).add_(target.mean))


@dataclass(frozen=True)
class LowRank(Candidate, name="low-rank"):
    """Least squares between the leading principal components of both sides. It drops the noise
    of the targets too, which ridge passes on."""

    title = "a low-rank map"
    fewest = 12
    on_unpaired = True

    def fits(self, problem: Problem) -> Iterator[Fit]:
        codes, folds = problem.codes, problem.folds(10 if len(problem) < 1000 else 3)
        unpaired = codes.of(problem.target.unpaired[:AXES_ROWS])
        for scale in (STANDARD, NATIVE):
            view = problem.source.view(scale)
            ranks = [r for r in RANKS if r <= min(view.paired.shape[1], max(1, len(problem) // 2))]
            held_out = codes.paired.new_empty(len(ranks), *codes.paired.shape)
            for fold in folds:
                maps = _maps(view.paired[~fold], codes.paired[~fold], unpaired, ranks)
                held_out[:, fold] = torch.stack([view.paired[fold] @ m + b for m, b in maps])
            best = int((held_out - codes.paired).square().sum((1, 2)).argmin())
            (fitted,) = _maps(view.paired, codes.paired, unpaired, [ranks[best]])
            error = float((held_out[best] - codes.paired).square().sum()) / problem.target.width
            wide = replace(view.predictor, inner=problem.source.standardised(error=error))  # type: ignore[type-var]
            yield codes.fit(Affine(wide, *fitted), held_out[best].clone())


def _maps(
    points: Tensor, targets: Tensor, unpaired: Tensor, ranks: list[int]
) -> Iterator[tuple[Tensor, Tensor]]:
    """A matrix and a bias for each rank."""
    centre, mean = points.mean(0), targets.mean(0)
    points, targets = (points - centre).double(), targets - mean
    axes = principal_axes(torch.cat([targets[:AXES_ROWS], unpaired - mean]), RANKS[-1], 2)
    gram, cross = points.T @ points, points.T @ (targets @ axes).double()
    gram.diagonal().add_(1e-9 * gram.trace() + 1e-12)
    for rank in ranks:
        matrix = targets.new_zeros(points.shape[1], targets.shape[1])
        solved = torch.linalg.solve(gram[:rank, :rank], cross[:rank, :rank])
        matrix[:rank] = solved.float() @ axes[:, :rank].T
        yield matrix, mean - centre @ matrix
