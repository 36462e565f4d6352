"""Decides from the data which teacher to trust, and how far."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bridgecore.batch import Batch, as_points
from bridgecore.couplings.teachers.base import BackTranslation, Teacher
from bridgecore.metrics.distribution import sliced_wasserstein
from bridgecore.metrics.errors import energy_score, mse
from bridgecore.modalities.domains import Direction
from bridgecore.step import Step

PROBE_VALUES = 2**20
#: A later teacher displaces an earlier one only if its score is below this share of the other's.
MARGIN_ON_PAIRS, MARGIN_WITHOUT = 0.95, 0.7
#: A handful of held-out pairs can show only a large lead over the model.
ENOUGH_PAIRS, MARGIN_ON_FEW = 10, 0.5
#: A teacher is nearly exact if its error is below this share of the inputs' deviation.
EXACT = 0.05
#: Invented pairs come in as the held-out error grows from the first to the second multiple of the
#: training error.
MEMORISED = (1.2, 1.6)


class Verdict(NamedTuple):
    teacher: int
    #: From 0, for known pairs alone, to 1.
    trust: float
    reason: str


def judge_on_pairs(step: Step, direction: Direction, teachers: Sequence[Teacher]) -> Verdict:
    """Each teacher invents inputs for held-out outputs, and is scored against the true inputs.

    The best is trusted if it is nearly exact, or beats the model's own back-translation.
    Otherwise back-translation is, and only as far as the model has memorised the known pairs.
    Until then, those are the better use of the time.
    """
    data = step.loader.data
    held_out = step.loader.probe(data.validation.pairs, None, PROBE_VALUES)
    truth, scores = held_out.sides[direction.start], []
    for teacher in teachers:
        one, other = (teacher.invent(step, direction, held_out) for _ in range(2))
        scores.append(float(energy_score(one, other, truth).mean()))
    best = _preferred(scores, MARGIN_ON_PAIRS)
    title = teachers[best].title
    found = (
        f"errors on {len(data.validation.pairs):,} held-out pairs were {_listed(teachers, scores)}"
    )
    if scores[best] < EXACT * float(truth.std(correction=0)):
        return Verdict(best, 1.0, f"{found}; {title} is nearly exact, so it is used")
    own = next((at for at, each in enumerate(teachers) if isinstance(each, BackTranslation)), best)
    margin = MARGIN_ON_PAIRS if len(data.validation.pairs) >= ENOUGH_PAIRS else MARGIN_ON_FEW
    if scores[best] < margin * scores[own]:
        return Verdict(best, 1.0, f"{found}; {title} knows more than the model, so it is used")
    best, title = own, teachers[own].title
    seen = step.loader.probe(data.train.pairs, None, PROBE_VALUES)
    new, old = (_relative_error(step, direction, batch) for batch in (held_out, seen))
    ratio = new / max(old, 1e-9)
    trust = float(np.interp(ratio, MEMORISED, (0, 1)))
    gap = f"the model errs {ratio:.1f} times as much there as on its training pairs"
    outcome = f"it is memorising them and {title} is used" if trust else "those suffice"
    return Verdict(best, trust, f"{found}; {gap}, so {outcome}")


def judge_by_likeness(step: Step, direction: Direction, teachers: Sequence[Teacher]) -> Verdict:
    """Without held-out pairs, take the teacher whose inventions look most like real inputs."""
    real, outputs = (
        step.loader.probe(step.loader.data.train.marginal(side), side, 2 * PROBE_VALUES)
        for side in (direction.start, direction.end)
    )
    wanted, scores = as_points(real.sides[direction.start]), []
    for teacher in teachers:
        made = as_points(teacher.invent(step, direction, outputs))
        count = min(len(made), len(wanted))
        scores.append(sliced_wasserstein(made[:count], wanted[:count], 64))
    best = _preferred(scores, MARGIN_WITHOUT)
    found = f"the distances from invented to real inputs were {_listed(teachers, scores)}"
    return Verdict(best, 1.0, f"{found}; {teachers[best].title} is used")


def _listed(teachers: Sequence[Teacher], scores: list[float]) -> str:
    return ", ".join(f"{s:.3f} for {t.title}" for t, s in zip(teachers, scores, strict=True))


def _preferred(scores: list[float], margin: float) -> int:
    choice = 0
    for at, score in enumerate(scores):
        choice = at if score < margin * scores[choice] else choice
    return choice


def _relative_error(step: Step, direction: Direction, batch: Batch) -> float:
    """Over the anchor's error, so that a few easy or hard samples do not skew a comparison."""
    bridge, given = step.average.bridge(direction), batch.given(direction)
    truth = batch.sides[direction.end]
    own = float(mse(step.average.mean(direction, given), truth).mean())
    if not step.average.spec.codecs.plain:  # no anchor leads from data to data
        return own
    return own / (float(mse(bridge.anchor(given.source), truth).mean()) + bridge.spread**2 / 10)
