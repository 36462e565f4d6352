"""The contract of a loss."""

from typing import TYPE_CHECKING

from bridgecore.model.translator import TARGET

if TYPE_CHECKING:
    from bridgecore.training.recipe import Recipe

from typing import ClassVar

from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.modalities.domains import Direction
from bridgecore.settings import Choice
from bridgecore.step import Step


class Objective(Choice, module="losses"):
    """A loss. A subclass is a frozen dataclass of its settings, and gives `loss`."""

    #: Whether it teaches learnt codecs to decode.
    trains_codecs: ClassVar[bool] = False
    #: What it teaches a model to output. Any aim but the target bears this objective's name, is
    #: validated by its `error`, and is tested by the `Benchmark` of that name.
    aim: ClassVar[str] = TARGET
    needs_guide: ClassVar[bool] = False
    #: Whether it leaves its estimates in `Step.draft`, for a realism loss.
    drafts: ClassVar[bool] = False

    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        """(B,): one loss for each sample of a batch of data, in this direction."""
        raise NotImplementedError

    def error(self, outputs: Tensor, batch: Batch) -> Tensor:
        """(B,): how far finished outputs are from an aim of its own."""
        raise NotImplementedError

    def check(self, recipe: "Recipe") -> None:
        """Raise `BridgecoreError` if it cannot be part of this recipe."""
