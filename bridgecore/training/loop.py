"""The training loop. It steps through a budget, and leaves all else to its callbacks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple

from bridgecore import ranks
from bridgecore.training.trainer import Trainer

#: Once training gains nothing, the rest of its schedule takes this share of the steps so far. The
#: falling learning rate often brings a last gain.
WINDING_SHARE = 0.25


@dataclass(frozen=True)
class Budget:
    """Exactly one of the two is set."""

    steps: int | None = None
    seconds: float | None = None


class Moment(NamedTuple):
    """Where a step has brought a run."""

    #: The shares of the budget that were spent before and after it.
    before: float
    after: float
    #: Whether the loop ends here: at the budget's end, or when told to stop.
    last: bool

    def crossed(self, parts: int) -> bool:
        """Whether it completed one of this many equal parts of the budget."""
        return int(self.after * parts + 1e-9) > int(self.before * parts + 1e-9)


class Callback:
    """Something that happens beside training. Callbacks run in the order given, on every rank."""

    @property
    def reserve(self) -> float:
        """The seconds that it will need after the last step."""
        return 0.0

    def on_start(self, trainer: Trainer) -> None:
        """Before the first step of a new or resumed run."""

    def on_step(self, trainer: Trainer, moment: Moment) -> None:
        """After each step."""

    def on_end(self, trainer: Trainer) -> None:
        """After the last step, once `trainer.best` is ready to save."""


def fit(
    trainer: Trainer, budget: Budget, started: float, callbacks: Sequence[Callback], stop: Event
) -> None:
    """Train until the budget is spent, or `stop` is set.

    Under a budget of steps, no weight depends on the clock. `started` is when this process began
    its work on the run, on the monotonic clock.
    """
    progress, last = trainer.progress, False
    origin = started - progress.seconds
    if progress.share == 1:
        return
    for callback in callbacks:
        callback.on_start(trainer)
    while not last:
        before = progress.share
        trainer.step()
        progress.seconds = time.monotonic() - origin
        if budget.seconds is None:
            progress.share = progress.step / (budget.steps or 1)
        else:
            reserve = sum(callback.reserve for callback in callbacks)
            usable = max(budget.seconds - reserve, budget.seconds / 2)
            progress.share = min(1.0, max(before, progress.seconds / usable))
        if progress.winding:
            since, spent = progress.winding
            done = min(1.0, (progress.step - since) / (WINDING_SHARE * since))
            progress.share = max(progress.share, 1 - (1 - spent) * (1 - done))
        progress.share, stopped = ranks.agreed(progress.share, stop.is_set())
        last = progress.share == 1 or bool(stopped)
        for callback in callbacks:
            callback.on_step(trainer, Moment(before, progress.share, last))
    trainer.settle()
    for callback in callbacks:
        callback.on_end(trainer)
