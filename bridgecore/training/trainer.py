"""The one trainer. It sums a recipe's terms, and knows nothing of methods."""

import copy
import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from importlib import import_module
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from bridgecore import ranks
from bridgecore.data.supervision import Supervision
from bridgecore.devices import has_fast_bf16, room_for_data
from bridgecore.errors import BridgecoreError
from bridgecore.modalities.domains import Direction
from bridgecore.model.tensors import under
from bridgecore.model.translator import Translator
from bridgecore.optimiser import Optimiser
from bridgecore.step import Step
from bridgecore.training.collapse import diversity, warning
from bridgecore.training.ensemble.stages import StageProgress
from bridgecore.training.estimating import Estimates, fit_estimates
from bridgecore.training.loader import Loader
from bridgecore.training.recipe import PRETRAINING, Recipe
from bridgecore.training.setup import create_translator
from bridgecore.training.validation import (
    FEWEST_TO_JUDGE,
    RUINED,
    Validator,
    clearly_improves,
    improves,
    with_steps,
)

#: A loss this many times its first value has diverged, even while it is finite.
DIVERGED = 1e3
#: A validation score has gained once it has fallen by this share.
GAIN = 0.003
#: What validating a bridge around an estimate costs at most, in steps.
ESTIMATE_VALIDATION = 10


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
    #: Per direction, its estimate's held-out error over all pairs.
    cross_validated: dict[str, float] = field(default_factory=dict)
    #: The step at which validation last gained enough to go on, and each direction's level
    #: at its last such gain.
    gained_at: int = 0
    gained_levels: dict[str, float] = field(default_factory=dict)
    #: If training ended before its budget did, the step at which it began to wind down, and the
    #: share that was spent then.
    winding: tuple[float, ...] = ()
    #: For an ensemble, each stage that has begun.
    stages: list[StageProgress] = field(default_factory=list)
    #: The default sampling steps, if validation chose them.
    sampling_steps: int | None = None
    #: What the recipe decided from the data, and why.
    notes: dict[str, str] = field(default_factory=dict)
    #: The curves: each entry has a `step`, `seconds`, and losses or validation scores.
    history: list[dict[str, float]] = field(default_factory=list)


class Trainer:
    """Holds a run's state, and takes one step at a time. `loop.fit` drives it."""

    def __init__(
        self,
        recipe: Recipe,
        data: Supervision,
        seed: int,
        device: torch.device,
        estimates: Estimates | None = None,
    ) -> None:
        self.recipe, self.data, self.seed, self.device = recipe, data, seed, device
        #: Seconds spent on fetching weights, which the budget does not count.
        self.waited = 0.0
        self.estimates = estimates or fit_estimates(recipe, data, seed)
        self.translator = create_translator(recipe, data, seed, device, self.estimates)
        self.average = copy.deepcopy(self.translator).eval().requires_grad_(False)
        #: Per direction, the average as it stood at its best validation.
        self.best = copy.deepcopy(self.average)
        codecs = {side: self.translator.codec(side) for side in data.task.domains}
        self.loader = Loader(data, codecs, self.translator.spec.windows, recipe.flip)
        self.loader.held_out = self.estimates.held_out
        self.loader.settle_on(device, room_for_data(device))
        self.validator = Validator(self.loader, self.translator)
        self.bf16 = recipe.precision == "auto" and has_fast_bf16(device)
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        self.optimiser = Optimiser(self.translator, recipe.optimiser, dtype)
        self.memory: dict[str, Tensor] = {}
        self._cache: dict[Hashable, Any] = {}
        self.progress = Progress(
            notes=dict(self.estimates.notes), cross_validated=self.estimates.errors
        )
        self._weights = [list[Tensor](m.parameters()) for m in (self.average, self.translator)]
        self._losses: dict[str, list[Tensor]] = {}
        self._terms = {phase: recipe.terms_in(phase) for phase in (PRETRAINING, *recipe.phases)}

    @property
    def unbiased(self) -> Translator:
        """The best model whose networks have not trained on the validation pairs."""
        return self.best

    @property
    def validation_cost(self) -> float:
        """In steps. Around an estimate, a small batch takes about as long as a large one."""
        cost = self.in_steps(self.validator.evaluations)
        return min(cost, ESTIMATE_VALIDATION) if self.recipe.estimate else cost

    @property
    def exhausted(self) -> bool:
        """Whether more training would gain nothing, as far as validation can tell."""
        progress, patience = self.progress, self.recipe.patience
        if self.recipe.estimate and len(self.loader.data.validation.pairs) < FEWEST_TO_JUDGE:
            return bool(patience)  # no trained bridge could be shown to beat the untrained one
        stale = progress.step - progress.gained_at >= max(patience, progress.step / 2)
        return bool(patience and stale and progress.validated_at == progress.step)

    def in_steps(self, evaluations: int) -> float:
        """What so many evaluations cost in steps. A training sample costs about three."""
        batch = fmean(
            sum(term.batch * (1 + term.reverse) / 2 for term in self._terms[phase].values())
            for phase in self.recipe.phases
        )
        return evaluations / (3 * batch)

    def context(self) -> Step:
        return Step(
            self.translator,
            self.average,
            self.loader,
            self.memory,
            self._cache,
            self.progress.notes,
            self.device,
            self.seed,
            self.progress.step,
            self.progress.share,
            self._losses,
        )

    def step(self) -> None:
        """One update."""
        step = self.context()
        phase, share = self.recipe.phase_at(step.index, step.progress)
        with self.autocast():
            losses = [term.loss(step, name) for name, term in self._terms[phase].items()]
        self._update(step, torch.stack(losses).sum(), step.index, share)

    def _update(self, step: Step, total: Tensor, index: int, share: float) -> None:
        """`index` and `share` say how far the weights in training have come."""
        if total.requires_grad:  # not so for a reconstruction term on lossless codecs
            total.backward()
        ranks.average([w.grad for w in self.optimiser.parameters.values() if w.grad is not None])
        step.record("loss", total)
        self.optimiser.step(index, share)
        with torch.no_grad():
            keep = (index / (index + 1)) ** (self.recipe.averaging + 1)
            torch._foreach_lerp_(self._weights[0], self._weights[1], 1 - keep)
        self.progress.step += 1

    def record_losses(self) -> None:
        """Add the mean losses since the last call to the curves, unless they diverged."""
        if not self._losses:
            return
        found = [torch.stack(values).mean().cpu() for values in self._losses.values()]
        found.append(self._losses["loss"][0].cpu().clone())
        ranks.average(found)
        means = dict(zip(self._losses, map(float, found), strict=False))
        first = self.progress.first_loss = self.progress.first_loss or float(found[-1])
        self._losses.clear()
        sane = torch.stack(torch._foreach_norm(self._weights[0])).isfinite().all()
        if not (sane and means["loss"] < DIVERGED * max(first, 1)):
            raise self._diverged(f"the loss went from {first:.3g} to {means['loss']:.3g}")
        self._record(means)

    def validate(self) -> None:
        for way in self.recipe.ways if self.recipe.estimate else ():
            self.average.bridge(way).get_buffer("trained").fill_(self.progress.step > 0)
        with self.autocast():
            scores = criteria = self.validator(self.average)
            diversities = diversity(self.average, self.loader)
            if self.recipe.estimate:
                criteria = {way: self.validator.denoising(self.average, way) for way in scores}
        better = self._improved(criteria)
        for way in better:
            self.memory[f"validation.{way.end}"] = criteria[way]
            self.progress.best_scores[way.label] = float(scores[way].mean())
            self._keep(way)
            marks, level = self.progress.gained_levels, float(criteria[way].mean())
            if level < (1 - GAIN) * marks.get(way.label, math.inf):
                self.progress.gained_at, marks[way.label] = self.progress.step, level
        if better or not scores:
            self.progress.notes.pop("collapse", None)
            self.progress.notes |= warning(diversities)
        values = {f"validation/{way.label}": float(each.mean()) for way, each in scores.items()}
        if values := values | {f"diversity/{side}": share for side, share in diversities.items()}:
            self._record(values)

    def _improved(self, scores: dict[Direction, Tensor]) -> list[Direction]:
        """Bridges that share weights are kept together: on both scores if they share a trunk, and
        on the first if only codecs, where the way back is mostly a means to an end."""

        def improved(*ways: Direction) -> bool:
            new = torch.cat([scores[way] for way in ways])
            old = [self.memory[key] for w in ways if (key := f"validation.{w.end}") in self.memory]
            # Around an estimate the untrained bridge is sound, and luck must not replace it.
            untrained = self.recipe.estimate and not self.progress.best_steps.get(ways[0].label)
            judge = clearly_improves if untrained else improves
            if not new.isfinite().all():
                return False
            return judge(new, torch.cat(old)) if old else all(map(self._sound, ways))

        ways = list(scores)
        if ways and (self.recipe.network.joint or self.recipe.codecs.learnt):
            return ways * improved(*ways[: 1 + self.recipe.network.joint])
        return [way for way in ways if improved(way)]

    def compile(self) -> None:
        """Fuse the kernels of the networks in training. Where that fails, they run as they are."""
        import_module("torch._dynamo").config.suppress_errors = True
        # Realism probes gradients before the backward pass, which must thus keep its buffers.
        import_module("torch._functorch.config").donated_buffer = False  # type: ignore[attr-defined]
        parts = [
            (self.translator.bridge(way).network, "forward") for way in self.translator.directions
        ]
        parts += [(codec, "decode") for codec in self.translator.codecs.values() if codec.learnt]  # type: ignore[misc]
        for module, method in parts:
            for name in ("encode", method):
                setattr(module, name, torch.compile(getattr(module, name), dynamic=False))

    def settle(self) -> None:
        """Make `best` ready to save. Where nothing was validated, it is the latest average
        that was not ruined, or around an estimate the untrained bridge."""
        self._set_steps()
        for way in self.translator.directions:
            validated = way.label in self.progress.best_scores or self.recipe.estimate
            if not validated and self._sound(way):
                self._keep(way)

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors that, with `progress`, make up the whole state."""
        parts = {part: translator.state_dict() for part, translator in self._translators().items()}
        parts |= {"optimiser": self.optimiser.state, "memory": self.memory}
        return {f"{part}.{key}": t for part, tensors in parts.items() for key, t in tensors.items()}

    def restore(self, progress: Progress, saved: dict[str, Tensor]) -> None:
        self.progress = progress
        for part, translator in self._translators().items():
            translator.load_state_dict(under(part, saved))
        for name, tensor in self.optimiser.state.items():
            tensor.copy_(saved[f"optimiser.{name}"])
        self.memory |= under("memory", saved)
        self._set_steps()

    def _translators(self) -> dict[str, Translator]:
        return {"weights": self.translator, "average": self.average, "best": self.best}

    def _sound(self, direction: Direction) -> bool:
        """Whether the average may replace a best model that no validation has validated for. One
        that is ruined when the budget ends has diverged."""
        progress = self.progress
        if self.recipe.prediction.latest < 1:  # it has no mean, so its loss must tell
            if progress.step < 2:
                return progress.share == 1
            losses = [entry["loss"] for entry in progress.history if "loss" in entry]
            error, usual = max(losses[-1:], default=0), RUINED * (progress.first_loss or math.inf)
        else:
            if (key := f"misfit.{direction.end}") not in self.memory:
                self.memory[key] = self.validator.misfit(self.best, direction)
            error, usual = (
                float(self.validator.misfit(self.average, direction)),
                float(self.memory[key]),
            )
        if error <= RUINED * usual:
            return True
        if self.progress.share == 1:
            raise self._diverged("it is far worse than it was untrained")
        return False

    def _diverged(self, sign: str) -> BridgecoreError:
        return BridgecoreError(
            f"training diverged by step {self.progress.step}: {sign}; lower optimiser.lr from"
            f" {self.recipe.optimiser.lr:g}"
        )

    def _set_steps(self) -> None:
        if steps := self.progress.sampling_steps:
            solver = with_steps(self.recipe.solver, steps)
            self.best.spec = replace(self.best.spec, solver=solver)

    def _keep(self, direction: Direction) -> None:
        self.best.bridge(direction).load_state_dict(self.average.bridge(direction).state_dict())
        self.best.codecs.load_state_dict(self.average.codecs.state_dict())
        self.progress.best_steps[direction.label] = self.progress.step
        if self.recipe.estimate and self.progress.step:
            share = self.validator.correction(self.best, direction)
            self.best.bridge(direction).get_buffer("correction").fill_(share)

    def _record(self, values: dict[str, float]) -> None:
        now = {"step": self.progress.step, "seconds": round(self.progress.seconds, 2)}
        self.progress.history.append(now | values)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)
