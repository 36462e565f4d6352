"""A hyperparameter search: Optuna proposes, and ASHA stops the trials that fall behind."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from bridgecore.data.store import open_store
from bridgecore.errors import BridgecoreError
from bridgecore.experiments.registry.versions import check_name
from bridgecore.experiments.sweeps.cluster import Cluster, joined
from bridgecore.experiments.sweeps.sweep import LOCAL, Session, opened
from bridgecore.experiments.sweeps.trials import (
    Manifest,
    Search,
    Span,
    Sweep,
    Trial,
    plan_trials,
    trial_for,
)
from bridgecore.experiments.sweeps.tuning import Config, Work
from bridgecore.files import relative
from bridgecore.settings import describe
from bridgecore.training.runs import Request, read_progress

#: ASHA keeps the better half at 20, 40 and 80% of a trial's budget.
GRACE, REDUCTION = 20, 2


def run_search(
    search: Search,
    sweep: Sweep,
    data: Path,
    out: Path,
    name: str,
    say: Callable[[str], None] = print,
    cluster: Cluster = LOCAL,
) -> Manifest:
    """One search for each of the sweep's ρ, with its budget, settings and first seed.

    The manifest lists the winners as its trials.
    """
    store, winners = open_store(data), []
    plain = replace(sweep, methods=(search.method,), seeds=1, grid={}, tuned=())
    for corner in search.corners():  # a misspelt key or an illegal bound stops it here
        starts, notes = plan_trials(replace(plain, set=plain.set | corner).requests(), store)
    for note in notes:
        say(note)
    space = {key: _distribution(values) for key, values in search.dimensions().items()}
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    identity = [describe(search), *(trial.name for trial in starts)]
    with (
        opened(check_name(name), store, out, "search", identity, say) as session,
        joined(cluster) as pool,
    ):
        for start in starts:
            work = Work(
                data.resolve(),
                store.digest,
                out.resolve(),
                partial(_trial, start.request, store.digest),
            )
            session.run(
                *(pool, work, search.trials, space),
                num_samples=search.trials,
                metric="score",
                mode="min",
                search_alg=OptunaSearch(sampler=_sampler(search, start.request.seed)),
                scheduler=ASHAScheduler(
                    "percent", max_t=101, grace_period=GRACE, reduction_factor=REDUCTION
                ),
            )
            best = _best(session, start.request.rho)
            say(f"the best at rho {best.request.rho:g} is {best.name}: {best.variant}")
            winners.append(best)
    path = relative(data, out)
    manifest = Manifest(name, path, store.digest, winners, [], notes, session.tracker.parent)
    manifest.write(out)
    return manifest


def _sampler(search: Search, seed: int) -> optuna.samplers.BaseSampler:
    return optuna.samplers.TPESampler(
        seed=seed, n_startup_trials=max(2, min(10, search.trials // 3))
    )


def _distribution(values: Span | list[Any]) -> Any:
    if isinstance(values, list):
        return tune.choice(values)
    if values.whole:
        return (tune.lograndint if values.log else tune.randint)(
            int(values.low), int(values.high) + 1
        )
    return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)


def _trial(start: Request, data_digest: str, config: Config) -> Trial:
    # Three digits are plenty, and read well in params.yaml.
    variant = {k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in config.items()}
    return trial_for(replace(start, overrides=start.overrides | variant), variant, data_digest)


def _best(session: Session, rho: float) -> Trial:
    """Among the trials that ran to the end."""
    trials = [trial for trial in session.ended.values() if trial.request.rho == rho]
    finished = [
        trial
        for trial in trials
        if trial.name not in session.errors and read_progress(trial.folder(session.out)).share == 1
    ]
    if not finished:
        cause = next(iter(session.errors.values()), "none ran to the end")
        raise BridgecoreError(f"every trial at rho {rho:g} failed: {cause}")
    if math.isinf(session.score(best := min(finished, key=session.score))):
        raise BridgecoreError(f"rho {rho:g} leaves no validation data, so trials cannot be ranked")
    return best
