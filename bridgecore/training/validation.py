"""Scores a translator on held-out pairs, through its own sampler.

The score is the energy score, E‖X − y‖ − ½E‖X − X′‖, for draws X and X′ and the truth y. It is
least for the true conditional distribution, so it rewards neither blur nor noise, and it compares
any two methods on the same data. Distances are root mean squares, in units of the targets' spread.
"""

import numpy as np
import torch
from torch import Tensor

from bridgecore.bridges.noise import StreamNoise
from bridgecore.data.domains import Direction
from bridgecore.model.translator import Translator
from bridgecore.objectives.denoising import per_sample_mean
from bridgecore.objectives.feed import Feed

#: Validation must stay a small part of a short run, so it takes this many values a side at most.
MOST_VALUES = 2**21
MOST_STEPS = 8
BATCH_VALUES = 2**19


class Validator:
    def __init__(self, feed: Feed) -> None:
        domains = feed.data.task.domains
        values = max(int(np.prod(feed.windows[s])) * domains[s].channels for s in domains)
        pairs = feed.data.validation.pairs[: max(8, MOST_VALUES // values)]
        size = max(1, BATCH_VALUES // values)
        self.batches = [feed.pairs(pairs[at : at + size]) for at in range(0, len(pairs), size)]

    def __call__(self, translator: Translator) -> dict[Direction, float]:
        """Lower is better. Empty when no pair is held out."""
        return {way: self._score(translator, way) for way in Direction if self.batches}

    def _score(self, translator: Translator, direction: Direction) -> float:
        bridge, solver = translator.bridge(direction), translator.blueprint.solver
        steps = min(solver.steps, MOST_STEPS)
        noise = StreamNoise(0, self.batches[0].sides["source"].device)
        scores = []
        for batch in self.batches:
            given, truth = batch.given(direction), batch.sides[direction.end]
            one, other = (bridge.sample(given, solver, steps, noise) for _ in range(2))
            scores.append(_distance(one, truth) + _distance(other, truth) - _distance(one, other))
        return float(torch.cat(scores).mean() / 2)


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return per_sample_mean((first - second).square()).sqrt()
