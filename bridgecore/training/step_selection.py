"""Chooses a model's default step count: the fewest that validate as well as its recipe's."""

import torch
from torch import Tensor

from bridgecore.batch import as_points
from bridgecore.bridges.noise import StreamNoise
from bridgecore.bridges.solvers import Solver
from bridgecore.metrics.distribution import sliced_wasserstein
from bridgecore.metrics.errors import rms
from bridgecore.modalities.domains import SIDES
from bridgecore.model.translator import Translator
from bridgecore.training.loader import Loader
from bridgecore.training.loop import Callback, Moment
from bridgecore.training.trainer import Trainer
from bridgecore.training.validation import with_steps

#: One step gives the mean, and no variety, so it is never the default.
CANDIDATES = (2, 3, 4, 8, 16)
#: Fewer steps may have 0.1 dB more error, and be this much farther from the real distribution.
TOLERANCES = (1.012, 1.05)
PROBE_VALUES, POINTS = 2**19, 8192


#: The default step count is chosen this far into the budget, so that its time is covered too.
CHOSEN_AT = 0.9
#: Choosing it may cost this share of the training.
MOST_COST = 0.08


class StepSelection(Callback):
    def on_step(self, trainer: Trainer, moment: Moment) -> None:
        if not moment.before < CHOSEN_AT <= moment.after:
            return
        trainer.settle()
        if trainer.recipe.pacing:
            selector = StepSelector(trainer.loader, trainer.recipe.solver)
            if trainer.in_steps(selector.evaluations) <= MOST_COST * trainer.progress.step:
                with trainer.autocast():
                    trainer.progress.sampling_steps = selector.choose(trainer.best)


class StepSelector:
    def __init__(self, loader: Loader, solver: Solver) -> None:
        held_out, self.solver = loader.data.validation, solver
        rows = {side: held_out.unpaired[side] for side in SIDES}
        self.paired, self.batches = bool(len(held_out.pairs)), {}
        if self.paired:
            self.batches = dict.fromkeys(SIDES, loader.probe(held_out.pairs, None, PROBE_VALUES))
        elif all(map(len, rows.values())):
            self.batches = {side: loader.probe(rows[side], side, PROBE_VALUES) for side in SIDES}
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
            if (self._losses(translator, with_steps(self.solver, steps)) <= limits).all():
                return steps
        return None

    def _losses(self, translator: Translator, solver: Solver) -> Tensor:
        """Per direction, the error and the distance between distributions."""
        rows = []
        for way in translator.directions[: 1 if translator.task.mixed else 2]:
            given, truth = self.batches[way.start].given(way), self.batches[way.end].sides[way.end]
            made = translator.sample(way, given, solver, solver.steps, StreamNoise(0, truth.device))
            ours, theirs = (as_points(each, POINTS) for each in (made, truth))
            count = min(len(ours), len(theirs))
            error = float(rms(made, truth).mean()) if self.paired else 0.0
            rows.append([error, sliced_wasserstein(ours[:count], theirs[:count], 64)])
        return torch.tensor(rows)
