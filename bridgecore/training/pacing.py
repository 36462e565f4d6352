"""Chooses a model's default step count: the fewest that validate as well as its recipe's."""

from dataclasses import replace

import torch
from torch import Tensor

from bridgecore.bridges.noise import StreamNoise
from bridgecore.bridges.solvers import Posterior, Solver
from bridgecore.data.domains import SIDES
from bridgecore.metrics.distribution import sliced_wasserstein
from bridgecore.metrics.errors import rms
from bridgecore.model.translator import Translator
from bridgecore.objectives.feed import Feed, as_points

#: One step gives the mean, and no variety, so it is never the default.
CANDIDATES = (2, 3, 4, 8, 16)
#: Fewer steps may have 0.1 dB more error, and be this much farther from the real distribution.
TOLERANCES = (1.012, 1.05)
PROBE_VALUES, POINTS = 2**19, 8192


def paced(solver: Solver, steps: int) -> Solver:
    """Only the posterior solver does well with few steps."""
    return replace(solver if isinstance(solver, Posterior) else Posterior(), steps=steps)


class Pacer:
    def __init__(self, feed: Feed, solver: Solver) -> None:
        held_out, self.solver = feed.data.validation, solver
        rows = {side: held_out.unpaired[side] for side in SIDES}
        self.paired, self.batches = bool(len(held_out.pairs)), {}
        if self.paired:
            self.batches = dict.fromkeys(SIDES, feed.probe(held_out.pairs, None, PROBE_VALUES))
        elif all(map(len, rows.values())):
            self.batches = {side: feed.probe(rows[side], side, PROBE_VALUES) for side in SIDES}
        self.candidates = [steps for steps in CANDIDATES if steps < solver.steps]

    @property
    def evaluations(self) -> int:
        """At most how many samples pass through each direction's network."""
        count = max((len(batch.sides[side]) for side, batch in self.batches.items()), default=0)
        return count * (self.solver.steps + sum(self.candidates))

    def choose(self, translator: Translator) -> int | None:
        """None keeps the recipe's sampler."""
        if not (self.batches and self.candidates):
            return None
        limits = self._losses(translator, self.solver)
        limits *= torch.tensor(TOLERANCES)
        for steps in self.candidates:
            if (self._losses(translator, paced(self.solver, steps)) <= limits).all():
                return steps
        return None

    def _losses(self, translator: Translator, solver: Solver) -> Tensor:
        """Per direction, the error and the distance between distributions."""
        rows = []
        for way in translator.directions[: 1 if translator.task.kind == "mixed" else 2]:
            given, truth = self.batches[way.start].given(way), self.batches[way.end].sides[way.end]
            made = translator.sample(way, given, solver, solver.steps, StreamNoise(0, truth.device))
            ours, theirs = (as_points(each, POINTS) for each in (made, truth))
            count = min(len(ours), len(theirs))
            error = float(rms(made, truth).mean()) if self.paired else 0.0
            rows.append([error, sliced_wasserstein(ours[:count], theirs[:count], 64)])
        return torch.tensor(rows)
