"""What happens beside the steps of every run: compiling, curves, validation and checkpoints."""

import time
from collections.abc import Callable

from bridgecore import ranks
from bridgecore.training.loop import Budget, Callback, Moment
from bridgecore.training.trainer import Trainer

CHECKPOINT_SECONDS = 15.0
#: Large models save less often, so that saving takes at most this share of the time.
SAVING_SHARE = 0.05
RECORDS = 100
#: Validation comes at every tenth of the budget. With few pairs the best model comes early, so it
#: also comes whenever the step count has grown by 30%, if that takes under a tenth of the time.
VALIDATIONS = 10
VALIDATION_GROWTH = 1.3
VALIDATION_SHARE = 0.1
FEWEST_STEPS_BETWEEN_VALIDATIONS = 20
#: On a GPU, a budget of this many seconds or steps repays compiling.
LONG_SECONDS, LONG_STEPS = 600, 20_000


class Compilation(Callback):
    def __init__(self, budget: Budget) -> None:
        self.long = (budget.seconds or 0) >= LONG_SECONDS or (budget.steps or 0) >= LONG_STEPS

    def on_start(self, trainer: Trainer) -> None:
        if self.long and trainer.device.type == "cuda" and not trainer.data.task.modality.tabular:
            trainer.compile()


class LossCurves(Callback):
    def on_step(self, trainer: Trainer, moment: Moment) -> None:
        if moment.last or moment.crossed(RECORDS):
            trainer.record_losses()


class Validation(Callback):
    def __init__(self) -> None:
        self.seconds = 0.0

    @property
    def reserve(self) -> float:
        return self.seconds

    def on_start(self, trainer: Trainer) -> None:
        cost = trainer.validation_cost / VALIDATION_SHARE
        self.pause = max(FEWEST_STEPS_BETWEEN_VALIDATIONS, cost)
        if trainer.recipe.estimate and not trainer.progress.step:
            trainer.validate()

    def on_step(self, trainer: Trainer, moment: Moment) -> None:
        progress = trainer.progress
        grown = progress.step >= VALIDATION_GROWTH * progress.validated_at
        rested = progress.step - progress.validated_at >= self.pause
        bridging = progress.share > trainer.recipe.pretraining
        if progress.share == 1 or ((moment.crossed(VALIDATIONS) or grown) and rested and bridging):
            start = time.monotonic()
            trainer.validate()
            self.seconds, progress.validated_at = time.monotonic() - start, progress.step


class EarlyStopping(Callback):
    """Once training gains nothing, it has the loop wind the schedule down."""

    def on_step(self, trainer: Trainer, moment: Moment) -> None:
        progress = trainer.progress
        if progress.share < 1 and not progress.winding and trainer.exhausted:
            progress.winding = (progress.step, progress.share)


class Checkpoints(Callback):
    """Saves after the first step, so that even an early kill leaves a model; then by the clock.
    `started` is as for `fit`."""

    def __init__(self, save: Callable[[], None], started: float) -> None:
        self.save, self.origin, self.due, self.seconds = save, started, 0.0, 0.0

    @property
    def reserve(self) -> float:
        return self.seconds

    def on_start(self, trainer: Trainer) -> None:
        self.origin -= trainer.progress.seconds
        self.due = time.monotonic()

    def on_step(self, trainer: Trainer, moment: Moment) -> None:
        if not moment.last and ranks.agreed(time.monotonic() >= self.due)[0]:
            trainer.record_losses()
            trainer.settle()
            self.on_end(trainer)

    def on_end(self, trainer: Trainer) -> None:
        trainer.progress.seconds = (start := time.monotonic()) - self.origin
        self.save()
        self.seconds = time.monotonic() - start
        self.due = time.monotonic() + max(CHECKPOINT_SECONDS, self.seconds / SAVING_SHARE)


class OnStep(Callback):
    """Calls a function of the trainer after each step."""

    def __init__(self, action: Callable[[Trainer], object]) -> None:
        self.action = action

    def on_step(self, trainer: Trainer, moment: Moment) -> None:
        self.action(trainer)
