"""The peers' own workloads at their published sizes, on random weights. They need a GPU."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from bridgecore.bridges.solvers import Posterior, Solver
from bridgecore.data.samples import Samples
from bridgecore.data.supervision import Rows, Supervision
from bridgecore.devices import pick_device
from bridgecore.metrics.shape import nearest_neighbour_accuracy
from bridgecore.modalities.domains import SIDES, Task
from bridgecore.model.model import Model
from bridgecore.recipes import resolve
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Trainer
from bridgecore_bench import reference
from bridgecore_bench.tasks import solids
from bridgecore_bench.timing import Row, Timing, once, steady

#: The step count of our pictures and shapes. `translation` measures its quality.
STEPS = 4
_COMMON = {"directions": "forward", "optimiser.muon": False}
LDDBM = _COMMON | {
    "network": {"name": "dtdit", "width": 256, "heads": 8, "depth": 6},
    "codecs.source.width": 32,
    "codecs.target.width": 64,
    "phases": ["bridge", "bridge", "bridge", "codecs"],
    "terms.bridge.batch": 256,
    "terms.codecs.batch": 256,
}
#: About BBDM's 237M parameters.
BBDM = _COMMON | {
    "network.patch": 1,
    "network.width": 128,
    "network.multipliers": [1, 4, 8],
    "network.depth": 5,
}


def gpu(folder: Path) -> Iterator[Row]:
    if torch.cuda.is_available():
        yield from published(LDDBM, BBDM, batch=256, view=224, shapes=17_514)
    else:
        yield Row("the peers' published sizes", None, note="they need a GPU")


def published(
    lddbm: dict[str, Any], bbdm: dict[str, Any], batch: int, view: int, shapes: int
) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    views = rng.integers(256, size=(2 * batch, 4, view, view, 3), dtype=np.uint8)
    slow = _trainer("lddbm", lddbm | {"precision": "float32"}, views, solids(2 * batch))
    slow.loader.resident.clear()
    theirs = _step(slow).seconds
    del slow
    trainer = _trainer("lddbm", lddbm, views, solids(2 * batch))
    if trainer.device.type == "cuda":
        trainer.compile()
    ours = _step(trainer)
    yield Row(f"lddbm shapes step, batch {batch}", ours, theirs)
    ready = trainer.loader.pairs(trainer.loader.data.train.pairs[:batch])
    with patch.object(trainer.loader, "pairs", lambda *_: ready):
        fed = _step(trainer)
    waiting = max(0, 1 - fed.seconds / ours.seconds)
    yield Row("the same, on a batch made in advance", fed, note=f"{waiting:.1%} waits for data")
    for count in (batch, 1):
        yield _translation(trainer, trainer.recipe.solver, views[:count], "shapes")
    del trainer
    latents = rng.standard_normal((16, 64, 64, 3), np.float32)
    trainer = _trainer("bbdm", bbdm, latents, latents[::-1])
    yield _translation(trainer, Posterior(steps=200), latents[:8], "latents")
    halves = torch.from_numpy(solids(shapes)).to(pick_device()).chunk(2)
    yield Row(f"1-NNA over {shapes:,} shapes", once(partial(nearest_neighbour_accuracy, *halves)))


def _trainer(method: str, overrides: dict[str, Any], *arrays: np.ndarray) -> Trainer:
    samples = {
        side: Samples(values.ravel(), np.tile(values.shape[1:], (len(values), 1)))
        for side, values in zip(SIDES, arrays, strict=True)
    }
    task = Task({side: each.domain for side, each in samples.items()})
    task = replace(task, source_unit=(1, 1), target_unit=(1, 1)) if task.modality.windowed else task
    pairs = np.arange(len(arrays[0])).repeat(2).reshape(-1, 2)
    lone = dict.fromkeys(SIDES, pairs[:0, 0])
    data = Supervision(task, samples, Rows(pairs, lone), Rows(pairs[:0], lone))
    return Trainer(resolve(Request(method, overrides=overrides), data), data, 0, pick_device())


def _step(trainer: Trainer) -> Timing:
    """Averaged over a round of the phases."""
    count = len(trainer.recipe.phases)

    def round_() -> None:
        for _ in range(count):
            trainer.step()

    timing = steady(round_, 2)
    return replace(timing, seconds=timing.seconds / count)


def _translation(trainer: Trainer, solver: Solver, inputs: np.ndarray, noun: str) -> Row:
    slow = reference.as_published(model := Model(trainer.best, {}), solver)
    trainer.best.spec = replace(trainer.best.spec, solver=Posterior())
    ours = steady(partial(model.translate, inputs, steps=STEPS))
    parameters = sum(each.numel() for each in trainer.best.parameters())
    work = f"translate {len(inputs)} {noun} in {STEPS} steps, from and to the host"
    return Row(
        work, ours, once(partial(slow.translate, inputs)).seconds, f"{parameters:,} parameters"
    )
