"""A run folder: what was asked for, the checkpoint to resume from, and the best model."""

import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bridgecore import ranks
from bridgecore.data.holding_out import pair_prints
from bridgecore.data.store import Store
from bridgecore.data.supervision import Protocol, Supervision
from bridgecore.devices import describe_hardware, pick_device
from bridgecore.errors import BridgecoreError
from bridgecore.files import locked, plain_name, relative
from bridgecore.model import model
from bridgecore.model.tensors import read_tensors, under, write_tensors
from bridgecore.settings import Count, Positive, Seed, Share, build, describe, flatten, seconds
from bridgecore.stamps import Format, damaged
from bridgecore.training.callbacks import (
    Checkpoints,
    Compilation,
    EarlyStopping,
    LossCurves,
    Validation,
)
from bridgecore.training.ensemble.trainer import FROZEN, EnsembleTrainer
from bridgecore.training.estimating import Estimates, fit_estimates
from bridgecore.training.loop import Budget, Callback, fit
from bridgecore.training.recipe import Recipe
from bridgecore.training.speckle import SpeckleFitting
from bridgecore.training.step_selection import StepSelection
from bridgecore.training.trainer import Progress, Trainer

PLAN_FORMAT, CHECKPOINT_FORMAT = Format("run", 3, 3), Format("checkpoint", 3, 3)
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
        plain_name(self.name, "the method")

    @classmethod
    def of(
        cls, time: str | float | None, overrides: Mapping[str, Any] | None, **values: Any
    ) -> "Request":
        """From a user's options. `time` may be text such as `10m`, and an override a part."""
        budget = None if time is None else seconds(str(time))
        return build(cls, values | {"seconds": budget, "overrides": describe(overrides)})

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
    return PLAN_FORMAT.read(folder / PLAN, "plan", Plan)


class Checkpoint(NamedTuple):
    progress: Progress
    estimates: Estimates
    hardware: str
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        header, tensors = read_tensors(folder / CHECKPOINT, CHECKPOINT_FORMAT)
        try:
            estimates = Estimates.unpack(header.get("estimates", {}), tensors)
            return cls(build(Progress, header["progress"]), estimates, header["hardware"], tensors)
        except (BridgecoreError, LookupError, TypeError) as error:
            raise damaged(folder / CHECKPOINT, error) from error

    def part(self, name: str) -> dict[str, Tensor]:
        return under(name, self.tensors)


def read_progress(folder: Path) -> Progress:
    return Checkpoint.read(folder).progress


def read_unbiased(folder: Path) -> model.Model | None:
    """An ensemble as it was before it trained on its validation pairs. None if it never did."""
    saved = Checkpoint.read(folder)
    if not any(status.finishing for status in saved.progress.stages):
        return None
    found = model.Model.open(folder)
    found.translator.load_state_dict(saved.part(FROZEN))
    return found


def make_plan(request: Request, recipe: Recipe, store: Store, folder: Path) -> Plan:
    return Plan(request, recipe, store.digest, relative(store.path or folder, folder))


def relink(folder: Path, data: Path) -> None:
    """Point a run that trained elsewhere at this copy of its store."""
    plan, path = read_plan(folder), relative(data, folder)
    if plan.data_path != path:
        _write_plan(replace(plan, data_path=path), folder)


def _write_plan(plan: Plan, folder: Path) -> None:
    PLAN_FORMAT.write(folder / PLAN, "plan", plan)


def run(
    plan: Plan,
    data: Supervision,
    folder: Path,
    callbacks: Sequence[Callback] = (),
    stop: Event | None = None,
) -> Progress:
    """Train in `folder`, from its checkpoint if it has one. `callbacks` follow the usual ones."""
    started = time.monotonic()
    with ranks.joined(), _ours(folder, plan) as (folder, plan):
        budget, seed = plan.request.budget, plan.request.seed
        seen = torch.from_numpy(pair_prints(data.samples, data.revealed.pairs))
        create = EnsembleTrainer if plan.recipe.ensemble else Trainer
        if (folder / CHECKPOINT).exists():
            saved = Checkpoint.read(folder)
            estimates = saved.estimates
            trainer = create(plan.recipe, data, seed, pick_device(), estimates)
            try:
                trainer.restore(saved.progress, saved.tensors)
            except (KeyError, RuntimeError) as error:
                raise damaged(folder / CHECKPOINT, error) from error
            if not _holds_model_of(saved, folder):
                _save_model(trainer, plan, folder, saved.hardware, seen)
            del saved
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
            write_tensors(folder / CHECKPOINT, CHECKPOINT_FORMAT, header, tensors)
            _save_model(trainer, plan, folder, hardware, seen)

        started, validation = started + trainer.waited, Validation()
        usual = [Compilation(budget), LossCurves(), validation, EarlyStopping(), StepSelection()]
        usual += [SpeckleFitting(validation)] * plan.recipe.speckle + [Checkpoints(save, started)]
        fit(trainer, budget, started, [*usual, *callbacks], stop or Event())
    return trainer.progress


def _holds_model_of(saved: Checkpoint, folder: Path) -> bool:
    """Before checksums, the two files' agreement is the only check of either."""
    try:
        header, weights = read_tensors(folder / model.FILE, model.FORMAT)
    except BridgecoreError:
        return False
    if header.get("lineage", {}).get("steps") != saved.progress.step:
        return False
    for name, tensor in saved.part("best").items():
        if name not in weights or not tensor.nan_to_num().equal(weights[name].nan_to_num()):
            raise BridgecoreError(
                f"{folder}: {CHECKPOINT} and {model.FILE} disagree, so one is damaged; neither was"
                " changed"
            )
    return True


def _save_model(trainer: Trainer, plan: Plan, folder: Path, hardware: str, seen: Tensor) -> None:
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
    model.Model(trainer.best, lineage, seen).save(folder / model.FILE)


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
    # The command gives text where Python gives numbers.
    keys = [key for key in keys if str(old.get(key)) != str(new.get(key))]
    changes = [f"{key} {old.get(key, 'unset')}, not {new.get(key, 'unset')}" for key in keys]
    if stored.data_digest != asked.data_digest:
        changes.append("other data")
    if changes:
        raise BridgecoreError(f"{folder}: holds a run with {'; '.join(changes)}; use another --out")
    if not (folder / CHECKPOINT).exists():
        raise BridgecoreError(f"{folder}: holds a model but no {CHECKPOINT}; use another --out")
