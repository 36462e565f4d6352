"""A teacher invents an input for a real output, so that an unpaired sample can be trained on.

The output is always real. A poor teacher thus blurs the mapping, but cannot teach the model to
produce anything that is not in the data.
"""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.modalities.domains import Direction, Task
from bridgecore.model.translator import data_anchor
from bridgecore.settings import Choice, Steps
from bridgecore.step import Step


class Teacher(Choice, module="teachers"):
    """A subclass is a frozen dataclass of its settings, and gives `title` and `invent`."""

    #: How reports name it.
    title: ClassVar[str]
    #: The modalities of task that it works on. None stands for all.
    takes: ClassVar[tuple[str, ...] | None] = None
    #: Whether `auto` tries it first, wherever it serves sides of two modalities.
    specialist: ClassVar[bool] = False

    def serves(self, task: Task, direction: Direction) -> bool:
        return task.modality.is_among(self.takes)

    def refresh(self, step: Step) -> None:
        """Catch up with the model. Called before each review of the teachers."""

    def invent(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        """(B, C, *size): a scaled input for each output in `batch.sides[direction.end]`."""
        raise NotImplementedError


@dataclass(frozen=True)
class BackTranslation(Teacher, name="back-translation"):
    """Translate the output backwards, with the averaged weights."""

    title = "back-translation"
    steps: Steps = 4

    def invent(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        back, solver = direction.opposite, step.average.spec.solver
        return step.average.sample(back, batch.given(back), solver, self.steps, step.noise)


@dataclass(frozen=True)
class Resampling(Teacher, name="resampling"):
    """The output itself, at the input's size and channels."""

    title = "resampling"
    takes: ClassVar[tuple[str, ...]] = ("vector", "image")

    def invent(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        back, codec = direction.opposite, step.average.codec(direction.start)
        # A bridge's anchor is fitted, but serves only where its latents are the data.
        fitted = step.average.spec.codecs.plain or codec.frozen
        anchor = (
            step.average.bridge(back).anchor if fitted else data_anchor(step.average.task, back)
        )
        inputs: Tensor = anchor(batch.sides[direction.end])
        return codec.clip(inputs)
