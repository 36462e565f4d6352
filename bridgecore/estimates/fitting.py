"""Fits the candidates, weighs them, and models the errors that are left."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridgecore.data.supervision import Rows, Supervision
from bridgecore.estimates.alignment import Alignment
from bridgecore.estimates.candidates import Candidate, Fit, Problem
from bridgecore.estimates.clusters import Clusters
from bridgecore.estimates.errors import fit_errors
from bridgecore.estimates.estimate import Estimate
from bridgecore.estimates.gaps import with_usual_errors
from bridgecore.estimates.kernels import Graph, Kernel, Neighbours, others_nearest
from bridgecore.estimates.linear import Linear, LowRank, Mean, Source
from bridgecore.estimates.network import Network
from bridgecore.estimates.predictors import Affine, Nearest, Sum
from bridgecore.estimates.trees import Trees
from bridgecore.estimates.views import SQUASHED, Side
from bridgecore.estimates.weighing import combined, error_products, weigh
from bridgecore.settings import Range

#: In the order in which they are fitted. When time runs short, the last are left out.
CANDIDATES = (
    *(Linear(), Source(), Neighbours(), Alignment(), Kernel()),
    *(LowRank(), Graph(), Clusters(), Trees(), Network()),
)
#: So many are fitted however short the time.
ALWAYS = 3
FEWEST_PAIRS = 3
#: More pairs than this know their own scaling, and are not fitted again under that of all rows.
MOST_FOR_RESCALING = 300
REMOTENESS_ROWS = 2048
PAIRS_PER_COMPONENT = 25
#: An end of the targets' range is open if holding the estimates to it costs this much R².
OPEN_END = 0.001


@dataclass(frozen=True)
class Estimation:
    """A recipe's settings for the estimate. The mean is always a candidate."""

    candidates: tuple[Candidate, ...] = CANDIDATES
    #: Whether unpaired rows are used.
    unpaired: bool = True
    #: It is fitted to at most this many pairs. The bridge's network learns from the others too.
    pairs: Annotated[int, Range(FEWEST_PAIRS)] = 32_768

    def sees(self, data: Supervision) -> Rows:
        """It learns from the validation rows too."""
        return data.revealed if self.unpaired else data.revealed.pairs_only()


class Fitted(NamedTuple):
    estimate: Estimate
    #: (P, D + 1): each pair's held-out guess.
    guesses: Tensor
    #: Whether held-out pairs were rightly predicted below, and above, all other targets.
    open_ends: tuple[bool, bool]
    #: The held-out mean squared error, in columns that the pairs alone standardise.
    error: float
    #: What was weighed, and how well it did.
    note: str


@torch.no_grad()
def fit_estimate(problem: Problem, candidates: tuple[Candidate, ...]) -> Fitted:
    """Missing targets are then guessed by that fit's held-out means, and it is fitted again."""
    fitted = _fit_once(problem, candidates)
    if problem.gaps is None or problem.late():
        return fitted
    again = _fit_once(problem.guessing(fitted.guesses[:, :-1]), candidates)
    return fitted if problem.late() else again


def _fit_once(problem: Problem, candidates: tuple[Candidate, ...]) -> Fitted:
    fits, titles, alone, skipped = _fit_candidates(problem, candidates)
    products, groups = error_products(fits, problem), problem.groups.numpy()
    weighing = weigh(products, groups, problem.seed)
    used = np.flatnonzero(weighing.weights)
    parts = tuple(fits[at].decoded() for at in used)
    predictor = Sum(parts, tuple(weighing.weights[used].tolist()))
    means = combined(fits, weighing.held_out, problem)
    del fits

    view = problem.source.view(SQUASHED)
    distances = others_nearest(view.paired, problem.groups, REMOTENESS_ROWS, 1)[0]
    guesses = torch.cat([means, distances.nan_to_num(posinf=2)], 1)
    remoteness = Nearest(view.predictor, view.paired[:REMOTENESS_ROWS].clone())
    targets, gaps = problem.target.paired, problem.gaps
    errors = fit_errors(
        guesses, targets if gaps is None else with_usual_errors(targets, means, gaps)
    )
    estimate = Estimate(predictor, remoteness, errors, _summary(problem), not all(alone))

    # The first fit is the mean, whose held-out error is the yardstick.
    def share(errors: np.ndarray) -> str:
        return f"{errors.mean() / max(products[:, 0, 0].mean(), 1e-12):.1%}"

    shares = {t: weighing.weights[np.array(titles) == t].sum() for t in dict.fromkeys(titles)}
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    note = (
        f"the estimate is {', '.join(f'{w:.0%} {t}' for t, w in ranked if w >= 0.005)}."
        f" Cross-validated on {len(problem):,} pairs, it has {share(weighing.errors)} of the"
        " mean's squared error"
    )
    if not all(alone):
        without = weigh(products[:, alone][:, :, alone], groups, problem.seed)
        note += f", and {share(without.errors)} without the unpaired rows"
    note += f". There was no time for {', '.join(skipped)}." if skipped else "."
    return Fitted(estimate, guesses, _open_ends(problem, means), problem.alone.error(means), note)


def _fit_candidates(
    problem: Problem, candidates: tuple[Candidate, ...]
) -> tuple[list[Fit], list[str], list[bool], list[str]]:
    """The fits, their titles, and whether each knows the pairs alone; then what was skipped.

    Every fit that pairs alone would give is among them, so unpaired rows can only add choices.
    """
    fits, titles, alone, skipped = [], [], [], []
    pooled = any(map(problem.has_unpaired, (problem.source, problem.target)))
    for at, candidate in enumerate(dict.fromkeys([Mean(), *candidates])):
        problems = [problem.alone] * candidate.on_pairs
        again = candidate.on_pairs and len(problem) > MOST_FOR_RESCALING
        problems += [problem] * (candidate.on_unpaired and pooled and not again)
        if len(problem) < candidate.fewest or not problems:
            continue
        if at > ALWAYS and problem.late():
            skipped.append(candidate.title)
            continue
        for each in problems:
            for fit in candidate.fits(each):
                if fit.held_out.isfinite().all():
                    fits.append(fit)
                    titles.append(candidate.title)
                    alone.append(each is problem.alone)
    return fits, titles, alone, skipped


def _summary(problem: Problem) -> Affine:
    view = problem.source.view(SQUASHED)
    count = max(2, len(problem) // PAIRS_PER_COMPONENT)
    sizes = view.paired[:, :count].std(0)
    # The floor keeps a component that is only rounding from being blown up.
    matrix = torch.eye(view.paired.shape[1])[:, :count] / (sizes + 0.01 * sizes.max() + 1e-6)
    return Affine(view.predictor, matrix, -view.paired.mean(0) @ matrix)


def _open_ends(problem: Problem, means: Tensor) -> tuple[bool, bool]:
    target: Side = problem.target

    def is_open(sign: int) -> bool:
        truths, guessed = sign * target.paired, sign * means
        tops = [rows.topk(min(2, len(rows)), 0).values for rows in (truths, sign * target.unpaired)]
        first, second = torch.cat(tops).topk(2, 0).values
        held = torch.minimum(guessed, torch.where(truths == first, second, first))
        cost = ((held - truths).square_() - (guessed - truths).square_()).mean(0) * problem.gain**2
        return bool(cost.mean() > OPEN_END)

    return is_open(-1), is_open(1)
