"""Scores a translator on held-out data, through its own sampler. Lower is better.

On pairs, the score is the energy score. It weighs error against variety, and it compares any
two methods on the same data.

Without pairs, it is the energy score of a round trip, plus the Chamfer distance between outputs
and real samples. The first term fails a model that ignores its input, and the second one that
copies it. Neither can tell whether the correspondence is the true one.
"""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from bridgecore.batch import as_points
from bridgecore.bridges.noise import StreamNoise
from bridgecore.bridges.predictions import Residual
from bridgecore.bridges.solvers import Angular, Posterior, Solver
from bridgecore.codecs.scaling import Scaling, fit_scaling
from bridgecore.estimates.cells import nearest
from bridgecore.losses.base import Objective
from bridgecore.metrics.errors import energy_score, mse, rms
from bridgecore.metrics.shape import iou
from bridgecore.modalities.domains import SIDES, Direction
from bridgecore.model.translator import TARGET, Translator
from bridgecore.networks.base import Given
from bridgecore.training.loader import Loader

#: Validation must stay a small part of a short run, so it takes this many values a side at most,
#: and this many sampling steps.
MOST_VALUES = 2**21
MOST_STEPS = 16
REFERENCE_ROWS = 10_000
DENOISING_TIMES = 12
#: A model is ruined if its squared error is this many times the untrained one's, and the mean's.
RUINED = 3.0
#: Telling a ruined model takes few samples. So few may vary less than the scaled data does.
MISFIT_VALUES, MISFIT_SAMPLES, LEAST_VARIANCE = 2**16, 64, 0.1
FEWEST_TO_JUDGE, FEWEST_FOR_CORRECTION = 5, 50


def with_steps(solver: Solver, steps: int) -> Solver:
    """Only the posterior solver does well with few steps."""
    return replace(solver if isinstance(solver, Posterior) else Posterior(), steps=steps)


def improves(new: Tensor, old: Tensor) -> bool:
    """Whether a later model should replace an earlier one, given their scores per sample.

    A few samples that no model can get right may swing the mean by luck. So the later model also
    wins if it is better on a clear majority, unless its mean is clearly worse.
    """
    change, root = new - old, len(new) ** 0.5
    majority = (change < 0).float().mean() > 0.5 + 0.5 / root
    return bool(change.mean() < 0 or (majority and change.mean() < 3 * change.std() / root))


def clearly_improves(new: Tensor, old: Tensor, errors: float = 2) -> bool:
    """Whether the mean score fell by this many standard errors, over enough samples to tell."""
    change = new - old
    return len(new) >= FEWEST_TO_JUDGE and bool(
        change.mean() < -errors * change.std() / len(new) ** 0.5
    )


class Validator:
    def __init__(self, loader: Loader, translator: Translator) -> None:
        data, solver = loader.data, translator.spec.solver
        solver = with_steps(solver, MOST_STEPS) if solver.steps > MOST_STEPS else solver
        if translator.ensembles:  # its single draws trade error for detail, not for variety
            solver = replace(solver, steps=1)
        self.loader, self.solver, self.variety = loader, solver, data.task.modality.variety
        # Recipes scale the data differently, but their scores must share a unit.
        self.units: dict[str, Tensor | float] = {}
        for side in SIDES:
            codec = translator.codec(side)
            own, common = (
                codec.scaling.scale,
                fit_scaling(Scaling(codec.domain), data, data.train, side),
            )
            unit = (own / common.scale.to(own)).nan_to_num(0, 0).float()
            self.units[side] = 1.0 if codec.frozen else unit.view(-1, *[1] * len(codec.domain.size))
        self.batches, self.references, held_out = {}, {}, data.validation
        self._inputs: dict[Direction, Given] = {}
        self.distinct = {
            side: len(held_out.pairs) or len(held_out.unpaired[side]) for side in SIDES
        }
        if len(data.validation.pairs):
            self.batches = dict.fromkeys(
                SIDES, loader.probe(data.validation.pairs, None, MOST_VALUES)
            )
        elif all(map(len, data.validation.unpaired.values())) and "guide" not in data.samples:
            for side in SIDES:
                self.batches[side] = loader.probe(
                    data.validation.unpaired[side], side, MOST_VALUES // 2
                )
                real = loader.probe(data.train.marginal(side), side, MOST_VALUES, REFERENCE_ROWS)
                self.references[side] = as_points(real.sides[side], REFERENCE_ROWS)

    @property
    def evaluations(self) -> int:
        """About how many samples one validation passes through each direction's network."""
        count = max((len(batch.sides[side]) for side, batch in self.batches.items()), default=0)
        return count * self.solver.steps * (4 if self.references else 2)

    def __call__(self, translator: Translator) -> dict[Direction, Tensor]:
        """A score for each held-out sample, on the CPU. Empty when nothing is held out."""
        return {way: self.score(translator, way) for way in translator.directions if self.batches}

    def score(self, translator: Translator, direction: Direction) -> Tensor:
        batch, unit = self.batches[direction.end], self.units[direction.end]
        truth = batch.sides[direction.end]
        noise = StreamNoise(0, truth.device)

        def sample(way: Direction, given: Given) -> Tensor:
            return translator.sample(way, given, self.solver, self.solver.steps, noise)

        if (aim := translator.spec.aim) != TARGET:  # there is no truth, only a loss
            objective = Objective.named(aim)()
            return objective.error(sample(direction, batch.given(direction)), batch).cpu()
        if self.references:
            given = Given(sample(direction.opposite, batch.given(direction.opposite)))
            outputs = sample(direction, self.batches[direction.start].given(direction))
            mismatch = self._chamfer(as_points(outputs), as_points(truth), direction.end)
        else:
            given, mismatch = self._given(translator, direction), 0.0
        draws = [batch.excused(direction.end, sample(direction, given)) * unit for _ in range(2)]
        distance = _jaccard if translator.codec(direction.end).domain.modality.binary else rms
        scores = (
            energy_score(draws[0], draws[1], truth * unit, self.variety, distance).cpu() + mismatch
        )
        return self._per_sample(scores, direction)

    @torch.no_grad()
    def denoising(self, translator: Translator, direction: Direction) -> Tensor:
        """Around an estimate: the bridge's error on each held-out pair, over fixed times and noise,
        where that of normal latents is 1. It shows a gain in the draws' shape from far fewer
        pairs than the energy score does."""
        given, bridge = self._given(translator, direction), translator.bridge(direction)
        estimate, truth = translator.estimates[direction.end], self.batches[direction.end]
        targets = truth.known(direction.end, truth.sides[direction.end], torch.nan)
        latents = estimate.errors.encode(cast(Tensor, given.guess), targets)
        noise, total = StreamNoise(0, latents.device), torch.zeros(len(latents))
        condition = bridge.condition(Given(estimate.context(given.stacked())), noise)
        for time in Angular().times(bridge.process, DENOISING_TIMES)[:-1]:
            t = time.clamp(max=bridge.prediction.latest)
            state = bridge.process.state(latents, condition.anchor, t, noise(latents))
            normal = Residual().frame(state, condition.anchor, bridge.process.weights(t), 1)
            trained = bridge.get_buffer("trained")
            found = bridge.estimate(state, t, condition).target if trained else normal.base
            total += mse(found / normal.gain, latents / normal.gain).cpu()  # type: ignore[arg-type]
        return self._per_sample(total / DENOISING_TIMES, direction)

    @torch.no_grad()
    def misfit(self, translator: Translator, direction: Direction) -> Tensor:
        """The mean's squared error on a few training samples, but at least the targets' variance.
        Without pairs, any sample stands for a partner."""
        rows, loader = self.loader.data.train, self.loader
        if len(rows.pairs):
            batch = loader.probe(rows.pairs, None, MISFIT_VALUES, MISFIT_SAMPLES)
        else:
            start, end = (
                loader.batch({s: np.resize(rows.marginal(s), 4)}) for s in direction.value
            )
            batch = end._replace(sides=start.sides | end.sides)
        truth = batch.sides[direction.end]
        made = translator.mean(direction, loader.guessed(translator, direction, batch))
        error = mse(batch.excused(direction.end, made), truth).mean()
        return error.maximum(truth.var(correction=0).clamp(min=LEAST_VARIANCE)).cpu()

    def _per_sample(self, scores: Tensor, direction: Direction) -> Tensor:
        """A probe repeats its samples if they are few."""
        count = min(len(scores), self.distinct[direction.end])
        return scores[: len(scores) // count * count].view(-1, count).mean(0)

    @torch.no_grad()
    def correction(self, translator: Translator, direction: Direction) -> float:
        """The share of the bridge's correction that the mean should take: the best one for the
        validation pairs, if it clearly helps them."""
        given, count = self._given(translator, direction), self.distinct[direction.end]
        if count < FEWEST_FOR_CORRECTION or given.guess is None:
            return 0.0
        batch, end = self.batches[direction.end], direction.end
        errors = batch.known(end, batch.sides[end] - given.guess[:, :-1])[:count]
        offered = batch.known(end, translator.correction(direction, given))[:count]
        share = ((errors * offered).sum() / offered.square().sum()).nan_to_num(0).clamp(0, 1)
        before, after = (mse(errors, each * offered) for each in (0, share))
        return float(share) * clearly_improves(after, before, 3)

    def _given(self, translator: Translator, direction: Direction) -> Given:
        if direction not in self._inputs:
            batch = self.batches[direction.end]
            self._inputs[direction] = self.loader.guessed(translator, direction, batch)
        return self._inputs[direction]

    def _chamfer(self, outputs: Tensor, held_out: Tensor, side: str) -> float:
        with torch.autocast(outputs.device.type, enabled=False):
            duos = ((outputs, self.references[side]), (held_out, outputs))
            gaps = [(a - b[nearest(a, b)]).square().mean(1).sqrt().mean() for a, b in duos]
        return float(sum(gaps)) / 2


def _jaccard(one: Tensor, other: Tensor) -> Tensor:
    """A plain difference would let bulky shapes outvote the rest, and favour leaving cells out."""
    return 1 - iou(one > 0, other > 0).float()
