"""`auto`'s coupling: known pairs, and as many invented pairs as the evidence supports."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.couplings.base import Coupling, Pairs
from bridgecore.couplings.teachers.base import Teacher
from bridgecore.couplings.teachers.review import judge_by_likeness, judge_on_pairs
from bridgecore.errors import BridgecoreError
from bridgecore.modalities.domains import Direction, Task
from bridgecore.settings import Count, Share
from bridgecore.step import Step

REVIEWS = 12
UNVERIFIED = (
    "No correspondence could be verified, because no pair is held out. The model follows the"
    " likeness of the two sides, which need not be their true relation."
)


@dataclass(frozen=True)
class Trusted(Coupling, name="trusted"):
    """Every so often it reviews its teachers, and picks one and a share for each direction."""

    #: In order of preference.
    teachers: tuple[Teacher, ...]
    #: The largest share of invented pairs, where there are known ones.
    most: Share = 0.85
    #: The fewest steps between reviews.
    pause: Count = 50

    def check(self, task: Task) -> None:
        for teacher in self.teachers:
            if not any(teacher.serves(task, way) for way in Direction):
                raise BridgecoreError(f"teacher '{teacher.name}' does not take this kind of data")
        if not all(self._serving(task, way) for way in Direction):
            raise BridgecoreError("the coupling 'trusted' needs a teacher for each direction")

    def _serving(self, task: Task, direction: Direction) -> list[Teacher]:
        return [teacher for teacher in self.teachers if teacher.serves(task, direction)]

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        if self._due(step):
            self._review(step)
        choice, share = step.memory[f"trust.{direction.end}"].tolist()
        invented = int(share * count + step.rng.random())
        # Per teacher, how many samples it has invented; and last, how many were drawn in all.
        step.memory[f"drawn.{direction.end}"][[int(choice), -1]] += torch.tensor([invented, count])
        parts = [Pairs().draw(step, direction, count - invented)] if invented < count else []
        if invented:
            rows = step.rng.choice(step.loader.data.train.unpaired[direction.end], invented)
            batch = step.loader.batch({direction.end: rows}, step.rng)
            teacher = self._serving(step.loader.data.task, direction)[int(choice)]
            with torch.no_grad():
                batch.sides[direction.start] = teacher.invent(step, direction, batch)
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
        data, memory = step.loader.data, step.memory
        with torch.autocast(step.device.type, enabled=False):
            for teacher in self.teachers:
                teacher.refresh(step)
        judge = judge_on_pairs if len(data.validation.pairs) else judge_by_likeness
        if judge is judge_by_likeness:
            step.notes["unverified"] = UNVERIFIED
        for way in Direction:
            teachers = self._serving(data.task, way)
            choice, share, reason = judge(step, way, teachers)
            if pairs := len(data.train.pairs):
                # An unpaired sample is never drawn more often than a known pair.
                lone = len(data.train.unpaired[way.end])
                share *= min(self.most, lone / (lone + pairs))
            memory[f"trust.{way.end}"] = torch.tensor([choice, share], dtype=torch.float64)
            none = torch.zeros(len(teachers) + 1, dtype=torch.long)
            usage = self._usage(teachers, memory.setdefault(f"drawn.{way.end}", none))
            step.notes[way.label] = f"{way.label}: {usage}At step {step.index:,}, {reason}."
        memory["trust.reviewed"] = torch.tensor([step.index, step.progress], dtype=torch.float64)

    def _usage(self, teachers: list[Teacher], drawn: Tensor) -> str:
        *invented, total = drawn.tolist()
        titles = ["known pairs", *(teacher.title for teacher in teachers)]
        counts = zip(titles, [total - sum(invented), *invented], strict=True)
        used = ", ".join(f"{count / total:.0%} {title}" for title, count in counts if count)
        return f"trained on {used}. " if used else ""
