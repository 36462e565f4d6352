"""Runs trials on Ray Tune. Each is an ordinary run folder, which resumes by itself."""

import os
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune

from bridgecore.data.splits import Split
from bridgecore.data.store import open_store
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.previews import preview
from bridgecore.experiments.cluster import local_cluster
from bridgecore.experiments.trials import Trial
from bridgecore.files import atomic
from bridgecore.model.model import Model
from bridgecore.recipes.launch import train
from bridgecore.training.trainer import Trainer

REPORT_SECONDS = 10
History = list[dict[str, float]]


class Listener(tune.Callback):
    """Relays Tune's events, in the sweep's own process."""

    def __init__(
        self,
        trials: list[Trial],
        begin: Callable[[Trial], None],
        progress: Callable[[Trial, History], None],
        end: Callable[[Trial, str | None], None],
    ) -> None:
        self.trials, self.begin, self.progress, self.end = trials, begin, progress, end

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune snapshots its callbacks, but a sweep resumes from its run folders

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.begin(self.trials[trial.config["index"]])

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any
    ) -> None:
        self.progress(self.trials[trial.config["index"]], result["history"])

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.end(self.trials[trial.config["index"]], trial.last_result.get("error"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.end(self.trials[trial.config["index"]], "its worker crashed; Ray's log above says why")


def run_trials(data: Path, out: Path, listener: Listener) -> None:
    """As many at once as there are cores, or one per GPU."""
    trials = listener.trials
    with local_cluster() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        resources = ray.cluster_resources()
        cores, gpus = int(resources["CPU"]), int(resources.get("GPU", 0))
        # Ray counts the machine's cores, even those that this process may not use.
        usable = min(cores, len(os.sched_getaffinity(0))) if sys.platform == "linux" else cores
        at_once = min(len(trials), gpus or usable, usable)
        threads = usable // at_once
        # Trials change directory, so their paths must be absolute.
        trainable = tune.with_parameters(
            _train, trials=trials, data=data.resolve(), out=out.resolve(), threads=threads
        )
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": threads, "gpu": min(gpus, 1)}),
            param_space={"index": tune.grid_search(range(len(trials)))},
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=at_once),
            run_config=tune.RunConfig(storage_path=str(folder), callbacks=[listener], verbose=0),
        ).fit()


def _train(
    config: dict[str, int], trials: list[Trial], data: Path, out: Path, threads: int
) -> None:
    torch.set_num_threads(threads)
    trial, reported = trials[config["index"]], time.monotonic()

    def watch(trainer: Trainer) -> None:
        nonlocal reported
        if time.monotonic() - reported > REPORT_SECONDS:
            tune.report({"history": list(trainer.progress.history)})
            reported = time.monotonic()

    folder = trial.folder(out)
    try:
        progress = train(data, folder, trial.request, watch)
    except (BridgecoreError, OSError) as error:  # as a result, which spares the user a traceback
        tune.report({"history": [], "error": str(error)})
        return
    if picture := preview(Model.open(folder), open_store(data), Split.VALIDATION):
        with atomic(folder / "validation.png") as draft:
            draft.write_bytes(picture)
    tune.report({"history": progress.history})
