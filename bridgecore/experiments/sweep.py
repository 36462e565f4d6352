"""A sweep from end to end: plan the trials, run them, log them, register the winners."""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bridgecore.data.store import open_store
from bridgecore.errors import BridgecoreError
from bridgecore.experiments.registry import alias_for, check_name, register
from bridgecore.experiments.tracking import Tracker
from bridgecore.experiments.trials import Manifest, Sweep, Trial, Winner, plan_trials
from bridgecore.experiments.tuning import Listener, run_trials
from bridgecore.training.runs import CHECKPOINT, read_plan, read_progress


def run_sweep(
    sweep: Sweep, data: Path, out: Path, name: str, say: Callable[[str], None] = print
) -> Manifest:
    """Trials that an earlier call finished are kept, and those that it began are resumed."""
    check_name(name)
    store = open_store(data)
    trials, notes = plan_trials(sweep.requests(), store)
    for note in notes:
        say(note)
    with train_trials(trials, data, out, name, say) as (tracker, errors):
        finished = [trial for trial in trials if trial.name not in errors]
        winners = _register(finished, out, name, tracker)
    notes += [f"failed: {trial}: {error}" for trial, error in errors.items()]
    path = os.path.relpath(data.resolve(), out.resolve())
    manifest = Manifest(name, path, store.digest, finished, winners, notes)
    manifest.write(out)
    for winner in winners:
        say(f"registered {winner.uri} (version {winner.version}): {winner.trial}")
    return manifest


@contextmanager
def train_trials(
    trials: list[Trial], data: Path, out: Path, name: str, say: Callable[[str], None]
) -> Iterator[tuple[Tracker, dict[str, str]]]:
    """Run and log the trials. Yields the open MLflow run, and the errors of those that failed."""
    if out.is_file():
        raise BridgecoreError(f"{out}: is a file, but a sweep is a folder")
    tracker, succeeded = Tracker(name, open_store(data).digest, trials, out), False
    try:
        errors = _run(trials, data, out, tracker, say)
        cells = {(t.request.name, t.request.rho) for t in trials if t.name not in errors}
        for trial in trials:  # a grid may hold values that fail, but a whole cell may not
            if (trial.request.name, trial.request.rho) not in cells:
                raise BridgecoreError(f"trial {trial.name} failed: {errors[trial.name]}")
        yield tracker, errors
        succeeded = True
    finally:
        tracker.close(succeeded)


def prune(manifest: Manifest, out: Path) -> None:
    """Delete the trials of earlier sweeps in this folder."""
    current = {trial.folder(out) for trial in manifest.trials}
    for folder in set((out / "trials").iterdir()) - current:
        shutil.rmtree(folder)


def _run(
    trials: list[Trial], data: Path, out: Path, tracker: Tracker, say: Callable[[str], None]
) -> dict[str, str]:
    """Returns the error of each trial that failed."""
    outcomes: dict[str, str | None] = {}

    def end(trial: Trial, error: str | None) -> None:
        outcomes[trial.name] = error
        tracker.finish(trial, trial.folder(out), error)
        result = f"failed: {error}" if error else f"validation {_score(trial, out):.4f}"
        say(f"[{len(outcomes)}/{len(trials)}] {trial.name}: {result}")

    for trial in trials:
        if (trial.folder(out) / CHECKPOINT).exists():
            progress = read_progress(trial.folder(out))
            if progress.share == 1:
                tracker.begin(trial)
                tracker.log_curves(trial, progress.history)
                end(trial, None)
    if pending := [trial for trial in trials if trial.name not in outcomes]:
        say(f"training {len(pending)} trial{'s' * (len(pending) > 1)} on a local Ray cluster")
        run_trials(data, out, Listener(pending, tracker.begin, tracker.log_curves, end))
    if len(outcomes) < len(trials):  # Tune swallows Ctrl-C, and returns as if it had finished
        raise KeyboardInterrupt
    return {name: error for name, error in outcomes.items() if error}


def _score(trial: Trial, out: Path) -> float:
    return read_progress(trial.folder(out)).best_scores.get("forward", math.inf)


def _register(trials: list[Trial], out: Path, name: str, tracker: Tracker) -> list[Winner]:
    """Trials compete within one ρ, where they share their validation data. Beside a fusion, any
    other model is only a control, and its score is in other units."""
    trials = [t for t in trials if read_plan(t.folder(out)).recipe.fuses] or trials
    winners, shares = [], sorted({trial.request.rho for trial in trials})
    for rho in shares:
        best = min((t for t in trials if t.request.rho == rho), key=lambda t: _score(t, out))
        aliases = [alias_for(rho), *["champion"] * (rho == shares[-1])]
        version = register(tracker.client, name, best.folder(out), tracker.runs[best.name], aliases)
        winners.append(Winner(rho, best.name, version, f"models:/{name}@{aliases[0]}"))
    return winners
