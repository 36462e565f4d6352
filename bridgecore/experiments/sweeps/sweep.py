"""A sweep from end to end: plan the trials, run them, log them, register the winners."""

import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from ray import tune

from bridgecore.data.store import Store, open_store
from bridgecore.data.supervision import reveal
from bridgecore.errors import BridgecoreError
from bridgecore.experiments.backend import exclusive
from bridgecore.experiments.registry.gate import challenge
from bridgecore.experiments.registry.versions import CHALLENGER, alias_for, check_name, register
from bridgecore.experiments.sweeps.cluster import Cluster, Pool, joined
from bridgecore.experiments.sweeps.tracking import Tracker
from bridgecore.experiments.sweeps.trials import Manifest, Sweep, Trial, Winner, plan_trials
from bridgecore.experiments.sweeps.tuning import Config, Listener, Work, run_trials
from bridgecore.files import locked, relative
from bridgecore.model.translator import TARGET
from bridgecore.training.runs import CHECKPOINT, PLAN, read_plan, read_progress, relink

Say = Callable[[str], None]
LOCAL = Cluster()
FEWEST_TO_RANK = 50


class Session:
    """The trials of one sweep or search, as they end."""

    def __init__(self, tracker: Tracker, store: Store, out: Path, say: Say) -> None:
        self.tracker, self.store, self.out, self.say = tracker, store, out, say
        self.ended: dict[str, Trial] = {}
        self.errors: dict[str, str] = {}
        self._count = 0

    def run(self, pool: Pool, work: Work, count: int, space: Config, **search: Any) -> None:
        self.say(f"training {count} trial{'s' * (count > 1)} on {pool}")
        expected = self._count + count
        listener = Listener(work, self.tracker.begin, self.tracker.log_curves, self.end)
        run_trials(pool, listener, count, space, **search)
        if self._count < expected:  # Tune swallows Ctrl-C, and returns as if it had finished
            raise KeyboardInterrupt

    def end(self, trial: Trial, error: str | None) -> None:
        folder, self._count = trial.folder(self.out), self._count + 1
        if error and trial.name in self.ended:  # a search may propose one trial twice at once
            return
        self.ended[trial.name] = trial
        self.errors.pop(trial.name, None)
        if error:
            self.errors[trial.name], result = error, f"failed: {error}"
        else:
            relink(folder, self.store.path or folder)
            progress = read_progress(folder)
            self.tracker.log_curves(trial, progress.history)
            result = f"validation {self.score(trial):.4f}" + ", stopped early" * (
                progress.share < 1
            )
        self.tracker.finish(trial, folder, error)
        self.say(f"[{self._count}] {trial.name}: {result}")

    def score(self, trial: Trial) -> float:
        return next(iter(read_progress(trial.folder(self.out)).best_scores.values()), math.inf)


@contextmanager
def opened(
    name: str, store: Store, out: Path, kind: str, identity: list[Any], say: Say
) -> Iterator[Session]:
    """Lock the folder, and open its MLflow run. The same `identity` continues an earlier one."""
    with locked(out, kind), Tracker(name, store.digest, out, kind, identity) as tracker:
        yield Session(tracker, store, out, say)


def run_sweep(
    sweep: Sweep, data: Path, out: Path, name: str, say: Say = print, cluster: Cluster = LOCAL
) -> Manifest:
    """Trials that an earlier call finished are kept, and those that it began are resumed."""
    check_name(name)
    store = open_store(data)
    trials, notes = plan_trials(sweep.requests(), store)
    for note in notes:
        say(note)
    with train_trials(trials, store, out, name, say, cluster) as session:
        finished = [trial for trial in trials if trial.name not in session.errors]
        session.tracker.outbox.flush()
        with exclusive(session.tracker.client):
            winners = _register(finished, name, session)
    notes += [f"failed: {trial}: {error}" for trial, error in session.errors.items()]
    path = relative(data, out)
    manifest = Manifest(name, path, store.digest, finished, winners, notes, session.tracker.parent)
    manifest.write(out)
    for winner in winners:
        verdict = f"; {winner.verdict}" * bool(winner.verdict)
        say(f"registered {winner.uri} (version {winner.version}): {winner.trial}{verdict}")
    return manifest


@contextmanager
def train_trials(
    trials: list[Trial], store: Store, out: Path, name: str, say: Say, cluster: Cluster = LOCAL
) -> Iterator[Session]:
    """Run and log the trials. Their MLflow run stays open within the block."""
    with opened(name, store, out, "sweep", sorted(t.name for t in trials), say) as session:
        for trial in trials:
            folder = trial.folder(out)
            if (folder / CHECKPOINT).exists() and read_progress(folder).share == 1:
                session.tracker.begin(trial)
                session.end(trial, None)
        if pending := [trial for trial in trials if trial.name not in session.ended]:
            data = cast(Path, store.path).resolve()
            work = Work(data, store.digest, out.resolve(), lambda c: pending[c["index"]])
            with joined(cluster) as pool:
                session.run(
                    pool, work, len(pending), {"index": tune.grid_search(range(len(pending)))}
                )
        cells = {(t.request.name, t.request.rho) for t in trials if t.name not in session.errors}
        for trial in trials:  # a grid may hold values that fail, but a whole cell may not
            if (trial.request.name, trial.request.rho) not in cells:
                raise BridgecoreError(f"trial {trial.name} failed: {session.errors[trial.name]}")
        yield session


def prune(manifest: Manifest, out: Path) -> None:
    """Delete the trials of earlier sweeps in this folder."""
    current = {trial.folder(out) for trial in manifest.trials}
    for folder in set((out / "trials").iterdir()) - current:
        if (folder / PLAN).exists():
            shutil.rmtree(folder)


def _register(trials: list[Trial], name: str, session: Session) -> list[Winner]:
    """Trials compete within one ρ, where they share their validation data. Beside a two-way model,
    or one with an aim beyond the target, one that does less is only a control."""
    recipes = {trial.name: read_plan(trial.folder(session.out)).recipe for trial in trials}

    progress = {trial.name: read_progress(trial.folder(session.out)) for trial in trials}

    def rank(trial: Trial) -> tuple[bool, int, float, float]:
        recipe = recipes[trial.name]
        one_way = ("both", "forward", "reverse").index(recipe.directions)
        error = next(iter(progress[trial.name].cross_validated.values()), 0.0)
        return (
            recipe.aim == TARGET,
            one_way,
            error * by_folds[trial.request.rho],
            session.score(trial),
        )

    client, winners = session.tracker.client, []
    shares = sorted({trial.request.rho for trial in trials})
    # Where all have an estimate, its error over all pairs says more than a few validation pairs.
    by_folds = {
        rho: all(progress[t.name].cross_validated for t in trials if t.request.rho == rho)
        and len(reveal(session.store, rho).validation.pairs) < FEWEST_TO_RANK
        for rho in shares
    }
    for rho in shares:
        best, last = min((t for t in trials if t.request.rho == rho), key=rank), rho == shares[-1]
        aliases, run = [alias_for(rho), *[CHALLENGER] * last], session.tracker.runs[best.name]
        version = register(client, name, folder := best.folder(session.out), run, aliases)
        verdict = challenge(client, name, version, session.store, folder) if last else ""
        winners.append(Winner(rho, best.name, version, f"models:/{name}@{aliases[0]}", verdict))
    return winners
