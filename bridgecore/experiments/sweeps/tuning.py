"""Runs trials on Ray Tune. Each is an ordinary run folder, which resumes by itself."""

import os
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from ray import tune

from bridgecore.api import train_with_previews
from bridgecore.errors import BridgecoreError
from bridgecore.experiments.sweeps.artifact_store import ArtifactStore
from bridgecore.experiments.sweeps.cluster import Pool
from bridgecore.experiments.sweeps.trials import Trial
from bridgecore.training.callbacks import OnStep
from bridgecore.training.trainer import Progress, Trainer

REPORT_SECONDS, SEND_SECONDS = 10, 1
#: How often a trial restarts after its worker died.
RESTARTS = 3
#: Tune's schedulers need a number from a trial that has no validation score.
UNSCORED = 1e9
History = list[dict[str, float]]
Config = dict[str, Any]


@dataclass(frozen=True)
class Work:
    """What a worker needs to run any trial of a sweep. Paths are absolute, and the driver's."""

    data: Path
    digest: str
    out: Path
    trial: Callable[[Config], Trial]


class Listener(tune.Callback):
    """Relays Tune's events, in the sweep's own process."""

    def __init__(
        self,
        work: Work,
        begin: Callable[[Trial], None],
        progress: Callable[[Trial, History], None],
        end: Callable[[Trial, str | None], None],
    ) -> None:
        self.work, self.begin, self.progress, self.end = work, begin, progress, end

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune snapshots its callbacks, but a sweep resumes from its run folders

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.begin(self.work.trial(trial.config))

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any
    ) -> None:
        self.progress(self.work.trial(trial.config), result["history"])

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.end(self.work.trial(trial.config), trial.last_result.get("error"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        cause = (str(trial.get_ray_error() or "").strip().splitlines() or ["it died"])[-1]
        self.end(self.work.trial(trial.config), f"its worker failed: {cause}")


def run_trials(pool: Pool, listener: Listener, count: int, space: Config, **search: Any) -> None:
    """`search` holds further options of Tune's, such as a scheduler."""
    at_once, resources = pool.share(count)
    trainable = tune.with_parameters(
        _train,
        work=listener.work,
        resources=resources,
        artifacts=None if pool.local else ArtifactStore(),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        tune.Tuner(
            tune.with_resources(trainable, resources),
            param_space=space,
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=at_once, **search),
            run_config=tune.RunConfig(
                storage_path=str(pool.scratch),
                callbacks=[listener],
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
                verbose=0,
            ),
        ).fit()


def confine(resources: dict[str, float]) -> None:
    """Hold a worker to its share. Ray leaves every GPU visible to one that asked for none."""
    torch.set_num_threads(int(resources["cpu"]))
    if not resources["gpu"]:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def _train(
    config: Config, work: Work, resources: dict[str, float], artifacts: ArtifactStore | None
) -> None:
    confine(resources)
    trial, reported, sent = work.trial(config), time.monotonic(), 0.0
    run = trial.folder(work.out)
    in_place = nullcontext((work.data, run, lambda: None))
    try:
        with artifacts.borrowed(work.data, work.digest, run) if artifacts else in_place as place:
            data, folder, send = place

            def watch(trainer: Trainer) -> None:
                nonlocal reported, sent
                progress, now = trainer.progress, time.monotonic()
                if now > sent + SEND_SECONDS:
                    send()
                    sent = now
                due = progress.validated_at == progress.step or now > reported + REPORT_SECONDS
                if due and progress.share < 1:
                    tune.report(_result(progress))
                    reported = now

            progress = train_with_previews(data, folder, trial.request, [OnStep(watch)])
            send()
    except (BridgecoreError, OSError) as error:  # as a result, which spares the user a traceback
        tune.report(_result(Progress()) | {"error": str(error)})
    else:
        tune.report(_result(progress))


def _result(progress: Progress) -> Config:
    score = next(iter(progress.best_scores.values()), None)
    return {
        "history": list(progress.history),
        "percent": 0 if score is None else int(100 * progress.share + 1e-6),
        "score": UNSCORED if score is None else score,
    }
