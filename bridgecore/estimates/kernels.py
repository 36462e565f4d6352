"""Candidates that trust nearby pairs: kernel ridge, neighbours, and the sources' graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from operator import itemgetter

import torch
from torch import Tensor

from bridgecore.estimates.candidates import Candidate, Fit, Problem
from bridgecore.estimates.cells import distances
from bridgecore.estimates.linear import held_out_means
from bridgecore.estimates.predictors import NEAR, Affine, Interpolation, Similarity
from bridgecore.estimates.ridge import ridge
from bridgecore.estimates.views import BALANCED, NATIVE, STANDARD, View

LANDMARKS = 1024
#: A kernel's scale and sharpness are chosen on this many pairs.
TRIAL_PAIRS = 300
SHARPNESS = (0.25, 1.0, 4.0)
MOST_NEIGHBOURS = 8192
#: Counts of neighbours, each with the power of its weights. They are tried on this many pairs.
NEIGHBOURHOODS, TRIAL_ROWS = ((32, 0.5), (32, 2), (8, 1), (8, 4)), 1024


def typical_distance(points: Tensor) -> float:
    """The median, unless most rows are equal. Points have a mean square of 1."""
    return max(float(distances(points[:256], points[:256]).median()), 0.05)


def others_nearest(
    points: Tensor, groups: Tensor, most: int, count: int, asked: int | None = None
) -> tuple[Tensor, Tensor]:
    """For each of the first `asked` points, the distances and rows of its nearest in other groups,
    among the first `most`. Where there are too few, the rest are infinitely far."""
    found = []
    for part, own in zip(points[:asked].split(512), groups[:asked].split(512), strict=True):
        gaps = distances(part, points[:most]).masked_fill_(own[:, None] == groups[:most], torch.inf)
        found.append(gaps.topk(min(count, gaps.shape[1]), largest=False))
    gaps, rows = map(torch.cat, zip(*found, strict=True))
    return gaps, rows


@dataclass(frozen=True)
class Kernel(Candidate, name="kernel"):
    """Gaussian kernel ridge regression, on Nyström's features."""

    title = "kernels"
    fewest = 12
    on_unpaired = True

    def fits(self, problem: Problem) -> Iterator[Fit]:
        views = [problem.source.view(scale) for scale in (STANDARD, BALANCED, NATIVE)]
        wanted = problem.codes.paired[:TRIAL_PAIRS]

        def error(choice: tuple[View, float]) -> float:
            return float((_kernel(problem, *choice, TRIAL_PAIRS).held_out - wanted).square().sum())

        view, sharpness = min(product(views, SHARPNESS), key=error)
        # More pairs can afford a sharper kernel than the trial could.
        growth = min(2, max(1, len(problem) / TRIAL_PAIRS) ** 0.3)
        yield _kernel(problem, view, sharpness * growth, len(problem))


def _kernel(problem: Problem, view: View, sharpness: float, count: int) -> Fit:
    points, codes = view.paired[:count], problem.codes
    landmarks = points[:LANDMARKS].clone()
    kernel = Similarity(view.predictor, landmarks, sharpness / typical_distance(points), 0.1)
    gram = kernel.of(landmarks).double()
    gram.diagonal().add_(1e-3)
    eye = torch.eye(len(gram)).double()
    whiten = torch.linalg.solve_triangular(torch.linalg.cholesky(gram).T, eye, upper=True).float()
    features = points.new_empty(len(points), len(landmarks))
    for part, own in zip(points.split(1024), features.split(1024), strict=True):
        torch.mm(kernel.of(part), whiten, out=own)
    # With few more pairs than features, leverages near 1 need the precision.
    features = features.double() if len(points) < 2 * len(landmarks) else features
    groups = problem.groups[:count]
    groups = groups if groups.min() < groups.max() else torch.arange(len(groups))
    axes, loads, bias, held_out = ridge(features, codes.paired[:count], groups)
    return codes.fit(Affine(kernel, whiten @ (axes @ loads), bias), held_out)


@dataclass(frozen=True)
class Neighbours(Candidate, name="neighbours"):
    """The nearest pairs' targets, fading to the mean where none is near."""

    title = "neighbours"
    fewest = 12

    def fits(self, problem: Problem) -> Iterator[Fit]:
        codes, groups = problem.codes, problem.groups
        values, means = codes.paired[:MOST_NEIGHBOURS].clone(), held_out_means(codes.paired, groups)

        def nearest(view: View, count: int) -> tuple[Tensor, Tensor]:
            gaps, rows = others_nearest(view.paired, groups, MOST_NEIGHBOURS, 33, count)
            # The largest group has the fewest others.
            available = max(1, int(gaps.isfinite().sum(1).min()))
            return gaps[:, :available], rows[:, :available]

        def held_out(option: Interpolation, gaps: Tensor, rows: Tensor) -> Tensor:
            found = torch.cat(list(map(option.among, gaps.split(1024), rows.split(1024))))
            # The mean that it fades to must not hold the pair's own target either.
            return found + (1 - option.trust(gaps)) * means[: len(gaps)]

        tried = []
        for view in map(problem.source.view, (STANDARD, BALANCED)):
            points, (gaps, rows) = view.paired[:MOST_NEIGHBOURS].clone(), nearest(view, TRIAL_ROWS)
            reaches = (gaps[:, 0] + NEAR).quantile(torch.tensor([0.2, 0.5, 0.85])).mul(1.3).tolist()
            for (count, power), reach in product(NEIGHBOURHOODS, [0.0, *reaches]):
                option = Interpolation(view.predictor, points, values, count, power, reach)
                error = held_out(option, gaps, rows).dist(codes.paired[:TRIAL_ROWS])
                tried.append((float(error), option, view))
        _, best, view = min(tried, key=itemgetter(0))
        yield codes.fit(best, held_out(best, *nearest(view, len(problem))))


@dataclass(frozen=True)
class Graph(Candidate, name="graph"):
    """Ridge regression on the diffusion coordinates of all sources, paired or not."""

    title = "the sources' graph"
    on_pairs, on_unpaired = False, True

    def fits(self, problem: Problem) -> Iterator[Fit]:
        if problem.has_unpaired(problem.source):
            view, codes = problem.source.diffusion(BALANCED), problem.codes
            intercept = not problem.has_unpaired(problem.target)
            found = ridge(view.paired.double(), codes.paired, problem.groups, intercept)
            predictor = Affine(view.predictor, found.axes @ found.loads, found.bias)
            yield codes.fit(predictor, found.held_out)
