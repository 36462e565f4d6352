"""`auto`'s coupling: known pairs, and as many invented pairs as the evidence supports.

Every so often it reviews its teachers, for each direction.

With held-out pairs, each teacher invents inputs for their outputs, and is scored against their
true inputs. The best is used if it beats the model's own back-translation, or is nearly exact.
Otherwise it is used only as far as the model has memorised the known pairs: until then, those
are the better use of the time.

Without held-out pairs nothing can be verified. The teacher whose inventions look most like real
inputs is used.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bridgecore.data.domains import Direction
from bridgecore.metrics.distribution import sliced_wasserstein
from bridgecore.metrics.errors import energy_score
from bridgecore.objectives.context import Step
from bridgecore.objectives.couplings import Coupling, Pairs
from bridgecore.objectives.feed import Batch, as_points
from bridgecore.objectives.teachers import BackTranslation, Teacher
from bridgecore.settings import Count, Share

REVIEWS = 12
PROBE_VALUES = 2**20
#: A later teacher displaces an earlier one only if its score is below this share of the other's.
MARGIN_ON_PAIRS, MARGIN_WITHOUT = 0.95, 0.7
#: A teacher is nearly exact if its error is below this share of the inputs' deviation.
EXACT = 0.05
#: Invented pairs come in as the held-out error grows from the first to the second multiple of the
#: training error.
MEMORISED = (1.2, 1.6)
UNVERIFIED = (
    "No correspondence could be verified, because no pair is held out. The model follows the"
    " likeness of the two sides, which need not be their true relation."
)


@dataclass(frozen=True)
class Trusted(Coupling, name="trusted"):
    #: In order of preference.
    teachers: tuple[Teacher, ...]
    #: The largest share of invented pairs, where there are known ones.
    most: Share = 0.85
    #: The fewest steps between reviews.
    pause: Count = 50

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        if self._due(step):
            self._review(step)
        choice, share = step.memory[f"trust.{direction.end}"].tolist()
        invented = int(share * count + step.rng.random())
        step.memory[f"drawn.{direction.end}"][[int(choice), -1]] += torch.tensor([invented, count])
        parts = [Pairs().draw(step, direction, count - invented)] if invented < count else []
        if invented:
            rows = step.rng.choice(step.feed.data.train.unpaired[direction.end], invented)
            batch = step.feed.batch({direction.end: rows}, step.rng)
            with torch.no_grad():
                batch.sides[direction.start] = self.teachers[int(choice)].invent(
                    step, direction, batch
                )
            parts.append(batch)
        return Batch.joined(parts)

    def _due(self, step: Step) -> bool:
        """At the start, then at doubling intervals, which level off at a twelfth of the run."""
        if "trust.reviewed" not in step.memory:
            return True
        index, progress = step.memory["trust.reviewed"].tolist()
        later = step.index >= 2 * index or step.progress >= progress + 1 / REVIEWS
        return bool(step.index >= index + self.pause and later)

    @torch.no_grad()
    def _review(self, step: Step) -> None:
        with torch.autocast(step.device.type, enabled=False):
            for teacher in self.teachers:
                teacher.refresh(step)
        for way in Direction:
            drawn = step.memory.setdefault(
                f"drawn.{way.end}", torch.zeros(len(self.teachers) + 1).long()
            )
            verifiable = len(step.feed.data.validation.pairs)
            choice, share, why = (self._on_pairs if verifiable else self._on_likeness)(step, way)
            if len(step.feed.data.train.pairs):
                lone, pairs = (
                    len(step.feed.data.train.unpaired[way.end]),
                    len(step.feed.data.train.pairs),
                )
                share *= min(self.most, lone / (lone + pairs))
            step.memory[f"trust.{way.end}"] = torch.tensor([choice, share], dtype=torch.float64)
            step.notes[way.label] = (
                f"{way.label}: {self._usage(drawn)}. At step {step.index:,}, {why}."
            )
            if not verifiable:
                step.notes["unverified"] = UNVERIFIED
        step.memory["trust.reviewed"] = torch.tensor(
            [step.index, step.progress], dtype=torch.float64
        )

    def _on_pairs(self, step: Step, direction: Direction) -> tuple[int, float, str]:
        data = step.feed.data
        held_out, seen = (
            step.feed.probe(r.pairs, None, PROBE_VALUES) for r in (data.validation, data.train)
        )
        truth, scores = held_out.sides[direction.start], []
        for teacher in self.teachers:
            one, other = (teacher.invent(step, direction, held_out) for _ in range(2))
            scores.append(float(energy_score(one, other, truth).mean()))
        choice = _preferred(scores, MARGIN_ON_PAIRS)
        own = [
            s for t, s in zip(self.teachers, scores, strict=True) if isinstance(t, BackTranslation)
        ]
        title, found = self.teachers[choice].title, self._listed(scores)
        found = f"errors on {len(data.validation.pairs):,} held-out pairs were: {found}"
        if scores[choice] < EXACT * float(truth.std()):
            return choice, 1.0, f"{found}; {title} is nearly exact, so it is used"
        if scores[choice] < MARGIN_ON_PAIRS * min(own, default=0):
            return choice, 1.0, f"{found}; {title} knows more than the model, so it is used"
        ratio = _relative_error(step, direction, held_out) / max(
            _relative_error(step, direction, seen), 1e-9
        )
        share = float(np.interp(ratio, MEMORISED, (0, 1)))
        verdict = f"it has memorised them, so {title} is used" if share else "they suffice"
        return (
            choice,
            share,
            f"{found}; the model errs {ratio:.1f} times as much there as on its training pairs: {verdict}",
        )

    def _on_likeness(self, step: Step, direction: Direction) -> tuple[int, float, str]:
        real, outputs = (
            step.feed.probe(step.feed.data.train.marginal(side), side, PROBE_VALUES * 2)
            for side in (direction.start, direction.end)
        )
        wanted, scores = as_points(real.sides[direction.start]), []
        for teacher in self.teachers:
            made = as_points(teacher.invent(step, direction, outputs))
            count = min(len(made), len(wanted))
            scores.append(sliced_wasserstein(made[:count], wanted[:count], 64))
        choice = _preferred(scores, MARGIN_WITHOUT)
        found = f"the distances from invented to real inputs were: {self._listed(scores)}"
        return choice, 1.0, f"{found}; {self.teachers[choice].title} is used"

    def _listed(self, scores: list[float]) -> str:
        return ", ".join(f"{t.title} {s:.3f}" for t, s in zip(self.teachers, scores, strict=True))

    def _usage(self, drawn: Tensor) -> str:
        *invented, total = drawn.tolist()
        titles = ["known pairs", *(teacher.title for teacher in self.teachers)]
        counts = zip(titles, [total - sum(invented), *invented], strict=True)
        used = ", ".join(f"{count / total:.0%} {title}" for title, count in counts if count)
        return f"trained on {used}" if used else "just begun"


def _preferred(scores: list[float], margin: float) -> int:
    choice = 0
    for at, score in enumerate(scores):
        choice = at if score < margin * scores[choice] else choice
    return choice


def _relative_error(step: Step, direction: Direction, batch: Batch) -> float:
    """Over the anchor's error, so that a few easy or hard samples do not skew a comparison."""
    bridge, given, truth = (
        step.average.bridge(direction),
        batch.given(direction),
        batch.sides[direction.end],
    )
    errors = (
        (guess - truth).square().mean()
        for guess in (bridge.mean(given), bridge.anchor(given.source))
    )
    return float(next(errors) / (next(errors) + bridge.spread**2 / 10))
