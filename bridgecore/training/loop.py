"""Spends a budget: when to step, record, validate and save."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

from bridgecore import ranks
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
#: Once training gains nothing, the rest of its schedule takes this share of the steps so far. The
#: falling learning rate often brings a last gain.
WINDING_SHARE = 0.25
#: The default step count is chosen this far into the budget, so that its time is covered too.
PACING_AT = 0.9
#: On a GPU, a budget of this many seconds or steps repays compiling.
LONG_SECONDS, LONG_STEPS = 600, 20_000


@dataclass(frozen=True)
class Budget:
    """Exactly one of the two is set."""

    steps: int | None = None
    seconds: float | None = None


def spend(
    trainer: Trainer,
    budget: Budget,
    started: float,
    save: Callable[[], None],
    watch: Callable[[Trainer], None],
    stop: Event,
) -> None:
    """Train until the budget is spent, more gains nothing, or `stop` is set; and save.

    Under a budget of steps, only the moments of saving depend on the clock, and saving changes
    no weight. `started` is when this sitting began, on the monotonic clock.
    """
    progress = trainer.progress
    origin = started - progress.seconds
    due = time.monotonic()  # save at once, so that even an early kill leaves a model
    saving = validating = 0.0
    pause = max(FEWEST_STEPS_BETWEEN_VALIDATIONS, trainer.validation_cost / VALIDATION_SHARE)
    long = (budget.seconds or 0) >= LONG_SECONDS or (budget.steps or 0) >= LONG_STEPS
    if long and trainer.device.type == "cuda" and trainer.feed.data.task.kind != "vector":
        trainer.compile()
    if trainer.recipe.estimate and not progress.step:
        trainer.validate()
    while progress.share < 1:
        before = progress.share
        trainer.step()
        progress.seconds = time.monotonic() - origin
        if budget.seconds is None:
            progress.share = progress.step / (budget.steps or 1)
        else:  # the last validation and save must fit in the time too
            reserve = saving + validating * (1 + 2 * trainer.recipe.speckle)
            usable = max(budget.seconds - reserve, budget.seconds / 2)
            progress.share = min(1.0, max(before, progress.seconds / usable))
        if progress.winding:
            since, spent = progress.winding
            done = min(1.0, (progress.step - since) / (WINDING_SHARE * since))
            progress.share = max(progress.share, 1 - (1 - spent) * (1 - done))
        progress.share, stopped, late = ranks.agreed(
            progress.share, stop.is_set(), time.monotonic() >= due
        )
        last = progress.share == 1 or stopped
        must_save = last or late
        if must_save or _crossed(before, progress.share, RECORDS):
            trainer.record_losses()
        since = progress.step - progress.validated_at
        regular = _crossed(before, progress.share, VALIDATIONS)
        early = progress.step >= VALIDATION_GROWTH * progress.validated_at
        bridging = progress.share > trainer.recipe.pretraining
        if progress.share == 1 or ((regular or early) and since >= pause and bridging):
            validating = _timed(trainer.validate)
            progress.validated_at = progress.step
        if progress.share < 1 and not progress.winding and trainer.exhausted:
            progress.winding = (progress.step, progress.share)
        if before < PACING_AT <= progress.share:
            trainer.settle()
            trainer.pace()
        if must_save:
            trainer.settle()
            if last:
                trainer.polish()
            progress.seconds = time.monotonic() - origin
            saving = _timed(save)
            due = time.monotonic() + max(CHECKPOINT_SECONDS, saving / SAVING_SHARE)
        watch(trainer)
        if last:
            break


def _crossed(before: float, after: float, parts: int) -> bool:
    return int(after * parts + 1e-9) > int(before * parts + 1e-9)


def _timed(action: Callable[[], None]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start
