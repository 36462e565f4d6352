"""A run folder: what was asked for, the checkpoint to resume from, and the best model."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any

from bridgecore import ranks
from bridgecore.data.store import Store
from bridgecore.data.supervision import Protocol, Supervision
from bridgecore.devices import describe_hardware, pick_device
from bridgecore.errors import BridgecoreError
from bridgecore.files import SCRATCH_PREFIX, locked, read_json, stamp, write_json
from bridgecore.model import model
from bridgecore.model.tensors import read_tensors, write_tensors
from bridgecore.settings import Count, Positive, Seed, Share, build, describe, flatten
from bridgecore.training.ensembling import FROZEN, EnsembleTrainer
from bridgecore.training.estimating import Estimates, fit_estimates
from bridgecore.training.loop import Budget, spend
from bridgecore.training.recipe import Recipe
from bridgecore.training.trainer import Progress, Trainer

VERSION = 2
PLAN = "run.json"
CHECKPOINT = "last.safetensors"
DEFAULT_STEPS = 4000


@dataclass(frozen=True)
class Request:
    """What a user asks of one training. With the data's hash, it identifies a run."""

    method: str = "auto"
    rho: Share = 1.0
    protocol: Protocol = "disjoint"
    seed: Seed = 0
    steps: Count | None = None
    seconds: Positive | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    #: The name of a sweep's preset, which results show in the method's place.
    label: str = ""

    def __post_init__(self) -> None:
        if self.steps and self.seconds:
            raise BridgecoreError("give a budget of steps or of time, not both")

    @property
    def name(self) -> str:
        return self.label or self.method

    @property
    def budget(self) -> Budget:
        return Budget(None if self.seconds else self.steps or DEFAULT_STEPS, self.seconds)


@dataclass(frozen=True)
class Plan:
    request: Request
    #: As resolved at the start. A run keeps it when it resumes on other hardware.
    recipe: Recipe
    data_digest: str
    #: The store, relative to the run folder.
    data_path: str


def read_plan(folder: Path) -> Plan:
    return build(Plan, read_json(folder / PLAN, "run", VERSION)["plan"])


def read_progress(folder: Path) -> Progress:
    header, _ = read_tensors(folder / CHECKPOINT, "checkpoint", VERSION)
    return build(Progress, header["progress"])


def read_estimates(folder: Path) -> Estimates:
    header, tensors = read_tensors(folder / CHECKPOINT, "checkpoint", VERSION)
    return Estimates.unpack(header.get("estimates", {}), tensors)


def read_unseeing(folder: Path) -> model.Model | None:
    """An ensemble as it was before it trained on its validation pairs. None if it never did."""
    header, tensors = read_tensors(folder / CHECKPOINT, "checkpoint", VERSION)
    if not any(stint.finishing for stint in build(Progress, header["progress"]).stints):
        return None
    found, prefix = model.Model.open(folder), f"{FROZEN}."
    own = {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
    found.translator.load_state_dict(own)
    return found


def make_plan(request: Request, recipe: Recipe, store: Store, data: Path, folder: Path) -> Plan:
    return Plan(request, recipe, store.digest, os.path.relpath(data.resolve(), folder.resolve()))


def relink(folder: Path, data: Path) -> None:
    """Point a run that trained elsewhere at this copy of its store."""
    plan, path = read_plan(folder), os.path.relpath(data.resolve(), folder.resolve())
    if plan.data_path != path:
        _write_plan(replace(plan, data_path=path), folder)


def _write_plan(plan: Plan, folder: Path) -> None:
    write_json(folder / PLAN, stamp("run", VERSION) | {"plan": describe(plan)})


def run(
    plan: Plan,
    data: Supervision,
    folder: Path,
    watch: Callable[[Trainer], None] = lambda trainer: None,
    stop: Event | None = None,
) -> Progress:
    """Train in `folder`, from its checkpoint if it has one. `watch` is called after each step."""
    started = time.monotonic()
    with ranks.joined(), _ours(folder, plan) as (folder, plan):
        budget, seed = plan.request.budget, plan.request.seed
        create = EnsembleTrainer if plan.recipe.ensemble else Trainer
        if (folder / CHECKPOINT).exists():
            header, tensors = read_tensors(folder / CHECKPOINT, "checkpoint", VERSION)
            estimates = Estimates.unpack(header.get("estimates", {}), tensors)
            trainer = create(plan.recipe, data, seed, pick_device(), estimates)
            trainer.restore(build(Progress, header["progress"]), tensors)
            _save_model(trainer, plan, folder, header["hardware"])
        else:
            span = (started, budget.seconds) if budget.seconds else None
            estimates = fit_estimates(plan.recipe, data, seed, budget.steps, span)
            trainer = create(plan.recipe, data, seed, pick_device(), estimates)
        records, fitted = estimates.pack()

        def save() -> None:
            if ranks.rank():
                return
            # The checkpoint goes first, and holds the best weights too. A kill between the two
            # writes is thus mended above.
            hardware = describe_hardware(trainer.device) + ", bfloat16" * trainer.bf16
            hardware += f", {ranks.count()} ranks" * (ranks.count() > 1)
            header = {"progress": describe(trainer.progress), "hardware": hardware}
            header, tensors = header | {"estimates": records}, trainer.tensors() | fitted
            write_tensors(folder / CHECKPOINT, "checkpoint", VERSION, header, tensors)
            _save_model(trainer, plan, folder, hardware)

        spend(trainer, budget, started + trainer.waited, save, watch, stop or Event())
    return trainer.progress


def _save_model(trainer: Trainer, plan: Plan, folder: Path, hardware: str) -> None:
    progress = trainer.progress
    lineage = {
        "request": describe(plan.request),
        "data_digest": plan.data_digest,
        "supervision": trainer.data.counts(),
        "steps": progress.step,
        "seconds": round(progress.seconds, 1),
        "finished": progress.share == 1,
        "validation": progress.best_scores,
        "cross_validated": progress.cross_validated,
        "best_steps": progress.best_steps,
        "notes": list(progress.notes.values()),
        "parameters": sum(parameter.numel() for parameter in trainer.best.parameters()),
        "hardware": hardware,
    }
    model.Model(trainer.best, lineage).save(folder / model.FILE)


@contextmanager
def _ours(folder: Path, plan: Plan) -> Iterator[tuple[Path, Plan]]:
    """Rank 0 owns the folder. The others, which may not see it, start from a copy."""
    if ranks.rank():
        with tempfile.TemporaryDirectory() as copy:
            for name in (PLAN, CHECKPOINT):
                if data := ranks.from_leader(b""):
                    (Path(copy) / name).write_bytes(data)
            yield Path(copy), read_plan(Path(copy))
        return
    with _claimed(folder, plan) as plan:
        for file in (folder / PLAN, folder / CHECKPOINT) if ranks.count() > 1 else ():
            ranks.from_leader(file.read_bytes() if file.exists() else b"")
        yield folder, plan


@contextmanager
def _claimed(folder: Path, plan: Plan) -> Iterator[Plan]:
    """Lock the folder for this plan. Yields the stored plan if the run has begun before."""
    if not (folder / PLAN).exists() and any(folder.glob("[!.]*")):
        raise BridgecoreError(f"{folder}: holds other files; train into a new or empty folder")
    with locked(folder, "run"):
        for leftover in folder.glob(f"{SCRATCH_PREFIX}*"):
            shutil.rmtree(leftover)
        if (folder / CHECKPOINT).exists() or (folder / model.FILE).exists():
            stored = read_plan(folder)
            _check_same(stored, plan, folder)
            plan = stored
        else:
            _write_plan(plan, folder)
        yield plan


def _check_same(stored: Plan, asked: Plan, folder: Path) -> None:
    old, new = (flatten(describe(plan.request)) for plan in (stored, asked))
    keys = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    changes = [f"{key} {old.get(key, 'unset')}, not {new.get(key, 'unset')}" for key in keys]
    if stored.data_digest != asked.data_digest:
        changes.append("other data")
    if changes:
        raise BridgecoreError(f"{folder}: holds a run with {'; '.join(changes)}; use another --out")
    if not (folder / CHECKPOINT).exists():
        raise BridgecoreError(f"{folder}: holds a model but no {CHECKPOINT}; use another --out")
