"""The one trainer. It sums a recipe's terms, and knows nothing of methods."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from bridgecore.data.domains import Direction
from bridgecore.data.supervision import Supervision
from bridgecore.devices import has_fast_bf16
from bridgecore.errors import BridgecoreError
from bridgecore.objectives.context import Step
from bridgecore.objectives.feed import Feed
from bridgecore.training.collapse import diversity, warning
from bridgecore.training.optimiser import Optimiser
from bridgecore.training.recipe import PRETRAINING, Recipe
from bridgecore.training.setup import create_translator
from bridgecore.training.validation import Validator, improves

#: A loss this many times its first value has diverged, even while it is finite.
DIVERGED = 1e3


@dataclass
class Progress:
    """The trainer's state apart from tensors."""

    step: int = 0
    seconds: float = 0.0
    #: The share of the budget that is spent.
    share: float = 0.0
    validated_at: int = 0
    first_loss: float | None = None
    #: Per direction, the validation score of the best model so far, and its step.
    best_scores: dict[str, float] = field(default_factory=dict)
    best_steps: dict[str, int] = field(default_factory=dict)
    #: What the recipe decided from the data, and why.
    notes: dict[str, str] = field(default_factory=dict)
    #: The curves: each entry has a `step`, `seconds`, and losses or validation scores.
    history: list[dict[str, float]] = field(default_factory=list)


class Trainer:
    def __init__(self, recipe: Recipe, data: Supervision, seed: int, device: torch.device) -> None:
        self.recipe, self.seed, self.device = recipe, seed, device
        self.translator = create_translator(recipe, data, seed, device)
        self.average = copy.deepcopy(self.translator).eval().requires_grad_(False)
        #: Per direction, the average as it stood at its best validation. Bridges that share
        #: learnt codecs are kept together, by the forward score.
        self.best = copy.deepcopy(self.average)
        codecs = {side: self.translator.codec(side) for side in data.task.domains}
        self.feed = Feed(data, codecs, self.translator.blueprint.windows, recipe.flip)
        self.validator = Validator(self.feed, self.translator)
        self.bf16 = recipe.precision == "auto" and has_fast_bf16(device)
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        self.optimiser = Optimiser(self.translator, recipe.optimiser, dtype)
        self.memory: dict[str, Tensor] = {}
        self._cache: dict[Hashable, Any] = {}
        self.progress = Progress()
        self._weights = [list[Tensor](m.parameters()) for m in (self.average, self.translator)]
        self._losses: dict[str, list[Tensor]] = {}
        self._terms = {phase: recipe.terms_in(phase) for phase in (PRETRAINING, *recipe.phases)}

    @property
    def validation_cost(self) -> float:
        """A validation's cost, in steps. A training sample costs about three evaluations."""
        batch = fmean(
            sum(term.batch * (1 + term.reverse) / 2 for term in self._terms[phase].values())
            for phase in self.recipe.phases
        )
        return self.validator.evaluations / (3 * batch)

    def context(self) -> Step:
        return Step(
            self.translator,
            self.average,
            self.feed,
            self.memory,
            self._cache,
            self.progress.notes,
            self.device,
            self.seed,
            self.progress.step,
            self.progress.share,
        )

    def step(self) -> None:
        """One update."""
        step = self.context()
        phase, share = self.recipe.phase_at(step.index, step.progress)
        weighted = []
        with self._autocast():
            for name, term in self._terms[phase].items():
                for way, loss in term.losses(step).items():
                    weighted.append(term.weight * loss)
                    self._losses.setdefault(f"loss/{name}/{way.label}", []).append(loss.detach())
        total = torch.stack(weighted).sum()
        if total.requires_grad:  # not so for a reconstruction term on lossless codecs
            total.backward()
        self._losses.setdefault("loss", []).append(total.detach())
        self.optimiser.step(step.index, share)
        with torch.no_grad():
            keep = (step.index / (step.index + 1)) ** (self.recipe.averaging + 1)
            torch._foreach_lerp_(self._weights[0], self._weights[1], 1 - keep)
        self.progress.step += 1

    def record_losses(self) -> None:
        """Add the mean losses since the last call to the curves, unless they diverged."""
        if not self._losses:
            return
        means = {name: float(torch.stack(values).mean()) for name, values in self._losses.items()}
        first = self.progress.first_loss = self.progress.first_loss or float(
            self._losses["loss"][0]
        )
        self._losses.clear()
        sane = torch.stack(torch._foreach_norm(self._weights[0])).isfinite().all()
        if not (sane and means["loss"] < DIVERGED * max(first, 1)):
            raise BridgecoreError(
                f"training diverged by step {self.progress.step}: the loss went from {first:.3g}"
                f" to {means['loss']:.3g}; lower optimiser.lr from {self.recipe.optimiser.lr:g}"
            )
        self._record(means)

    def validate(self) -> None:
        with self._autocast():
            scores = self.validator(self.average)
            diversities = diversity(self.average, self.feed)
        better = [way for way, each in scores.items() if self._improves(way, each)]
        if self.recipe.codecs.learnt:
            better = list(scores) if Direction.FORWARD in better else []
        for way in better:
            self.memory[f"validation.{way.end}"] = scores[way]
            self.progress.best_scores[way.label] = float(scores[way].mean())
            self._keep(way)
        if better or not scores:
            self.progress.notes.pop("collapse", None)
            self.progress.notes |= warning(diversities)
        values = {f"validation/{way.label}": float(each.mean()) for way, each in scores.items()}
        if values := values | {f"diversity/{side}": share for side, share in diversities.items()}:
            self._record(values)

    def _improves(self, direction: Direction, scores: Tensor) -> bool:
        best = self.memory.get(f"validation.{direction.end}")
        return bool(scores.isfinite().all()) and (best is None or improves(scores, best))

    def settle(self) -> None:
        """Where nothing has been validated, the latest average is the best there is."""
        for way in self.translator.directions:
            if way.label not in self.progress.best_scores:
                self._keep(way)

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors that, with `progress`, make up the whole state."""
        parts = {
            "weights": self.translator.state_dict(),
            "average": self.average.state_dict(),
            "best": self.best.state_dict(),
            "optimiser": self.optimiser.state,
            "memory": self.memory,
        }
        return {f"{part}.{key}": t for part, tensors in parts.items() for key, t in tensors.items()}

    def restore(self, progress: Progress, saved: dict[str, Tensor]) -> None:
        self.progress = progress
        for name, tensor in self.tensors().items():
            tensor.copy_(saved[name])
        for name, tensor in saved.items():
            if name.startswith("memory."):
                self.memory[name.removeprefix("memory.")] = tensor

    def _keep(self, direction: Direction) -> None:
        self.best.bridge(direction).load_state_dict(self.average.bridge(direction).state_dict())
        self.best.codecs.load_state_dict(self.average.codecs.state_dict())
        self.progress.best_steps[direction.label] = self.progress.step

    def _record(self, values: dict[str, float]) -> None:
        now = {"step": self.progress.step, "seconds": round(self.progress.seconds, 2)}
        self.progress.history.append(now | values)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)
