"""The bridge's kind of network, as a plain regressor."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from bridgecore.estimates.candidates import Candidate, Fit, Problem
from bridgecore.estimates.predictors import Perceptrons, Predictor
from bridgecore.estimates.views import BALANCED
from bridgecore.optimiser import Optimisation, Optimiser

MEMBERS, DEPTH = 4, 2
#: Wider sources are read on their principal axes.
MOST_COLUMNS = 64
CHECKS = 10


@dataclass(frozen=True)
class Network(Candidate, name="network"):
    """One residual MLP per fold, trained side by side. Their mean is the fit to all pairs.

    Fewer pairs get a narrower network, smaller batches, fewer updates, more decay and more noise
    on the inputs. It stops at the second check at which the held-out error has risen.
    """

    title = "the network"
    fewest = 20

    def fits(self, problem: Problem) -> Iterator[Fit]:
        source, codes, root = problem.source, problem.codes, math.sqrt(len(problem))
        wide = source.width > MOST_COLUMNS
        inner: Predictor = source.view(BALANCED).predictor if wide else source.standardised(True)
        points, unit = inner(source.paired), codes.paired.square().mean().sqrt().clamp(min=1e-6)
        targets, folds, random = codes.paired / unit, problem.folds(MEMBERS), problem.generator()
        width, batch = 32 * min(4, math.ceil(root / 8)), min(128, math.ceil(4 * root))
        steps, noise = min(problem.steps, 1500, round(20 * root)), min(0.5, 3 / root)
        sizes = [points.shape[1], *[width] * (DEPTH + 1), targets.shape[1]]
        weights = nn.ParameterList(
            torch.randn(len(folds), given, wanted, generator=random) / math.sqrt(given)
            for given, wanted in pairwise(sizes)
        )
        weights[-1].data.zero_()
        biases = nn.ParameterList(torch.zeros(len(folds), 1, size) for size in sizes[1:])
        biases[-1].data.copy_(torch.stack([targets[~fold].mean(0, True) for fold in folds]))
        settings = Optimisation(lr=1e-2, weight_decay=min(1, 10 / root), warmup=10)
        optimiser = Optimiser(nn.ModuleList([weights, biases]), settings, torch.float32)
        live = Perceptrons(inner, tuple(weights), tuple(biases))
        known = [(~fold).nonzero()[:, 0] for fold in folds]
        draws = torch.stack(
            [rows[torch.randint(len(rows), (steps, batch), generator=random)] for rows in known], 1
        )
        best, least, rises = None, math.inf, 0
        for index, rows in enumerate(draws):
            given = points[rows] + noise * torch.randn(points[rows].shape, generator=random)
            with torch.enable_grad():
                (live.each(given) - targets[rows]).square().mean().backward()
            optimiser.step(index, index / steps)
            if (index + 1) * CHECKS // steps > index * CHECKS // steps:
                kept = _copy(live, unit)
                held_out = _held_out(kept, points, folds)
                if (error := float((held_out - codes.paired).square().mean())) < least:
                    best, least, rises = codes.fit(kept, held_out), error, 0
                elif index > steps / 2:
                    rises += 1
                if rises == 2 or problem.late():
                    break
        if best:
            yield best


def _copy(live: Perceptrons, unit: Tensor) -> Perceptrons:
    """With its outputs multiplied by `unit`."""
    weights, biases = (
        (*(each.detach().clone() for each in layers[:-1]), layers[-1].detach() * unit)
        for layers in (live.weights, live.biases)
    )
    return Perceptrons(live.inner, weights, biases)


def _held_out(members: Perceptrons, points: Tensor, folds: list[Tensor]) -> Tensor:
    outputs = points.new_empty(len(points), members.biases[-1].shape[2])
    for at, fold in enumerate(folds):
        own = (tuple(each[[at]] for each in part) for part in (members.weights, members.biases))
        outputs[fold] = Perceptrons(members.inner, *own).each(points[None, fold])[0]
    return outputs
