"""The trainer, for a bridge that starts from an ensemble: it takes the `stages` in turn."""

import copy
import time
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from bridgecore import ranks
from bridgecore.couplings.ensemble import MATCHES, Estimated, Mixture
from bridgecore.couplings.teachers.degradation import TARGETS
from bridgecore.data.supervision import Supervision
from bridgecore.estimates.pictures.ensemble import (
    PAIRS,
    PRETRAINED,
    UNPAIRED,
)
from bridgecore.losses.regression import Regression
from bridgecore.losses.sharpness import CRITICS, FEATURES, create_critics
from bridgecore.modalities.domains import Direction
from bridgecore.model.translator import Translator
from bridgecore.networks.resnet import ResNet
from bridgecore.optimiser import Optimiser
from bridgecore.training.ensemble.candidates import fit_head, fit_simple, probe_pairs
from bridgecore.training.ensemble.matching import find_matches
from bridgecore.training.ensemble.pretrained import fetch_for
from bridgecore.training.ensemble.scoring import HeldOutScorer, hold_out, taken_in
from bridgecore.training.ensemble.stages import (
    VISITS,
    Ensembling,
    Stage,
    StageProgress,
    allot,
    plan_stages,
)
from bridgecore.training.estimating import Estimates
from bridgecore.training.loader import Loader
from bridgecore.training.recipe import Recipe
from bridgecore.training.terms import Term
from bridgecore.training.trainer import Progress, Trainer

FROZEN = "frozen"
OVERHANG = 0.25
#: A network is checked after this many steps, or once its stage's steps have grown by this share.
CHECK_STEPS, CHECK_GROWTH = 100, 0.25
#: It has gained once its log squared error has fallen by this much.
GAIN = 0.01
#: The second network starts from the first, if that had this share of their time.
WARM = 1 / 4
#: Invented inputs tell less of their outputs than real ones, which a network should learn last.
#: Beyond this many pairs, its last stage has ever fewer of them.
SCARCE = 16
#: The head is fitted to this many pictures for its trial, and to this many if it passes.
HEAD_PICTURES = (12, 48)
#: A bridge that has had fewer steps is not judged.
FEWEST_BRIDGE_STEPS = 30
#: What one validation costs, in steps.
VALIDATION_COST = 50


class EnsembleTrainer(Trainer):
    def __init__(
        self,
        recipe: Recipe,
        data: Supervision,
        seed: int,
        device: torch.device,
        estimates: Estimates | None = None,
    ) -> None:
        super().__init__(recipe, data, seed, device, estimates)
        self.settings = settings = cast(Ensembling, recipe.ensemble)
        self.stages = plan_stages(settings, recipe.ways, data)
        #: With pairs held out, and with all of them in training.
        self._splits = [held := hold_out(data), taken_in(held)]
        self._wide, self.loader.data = self.loader, self._splits[0]
        self.scorers = {}
        for way in recipe.ways:
            ensemble = self.translator.ensemble(way)
            given, targets = probe_pairs(self.loader, ensemble)
            for name in ensemble.members:
                ensemble.member(name).fit(given, targets)
            fit_simple(self.loader, ensemble, settings.unpaired)
            self.scorers[way] = HeldOutScorer(
                self.loader, ensemble, len(data.validation.pairs), given, targets
            )
        for each in (self.average, self.best):
            each.load_state_dict(self.translator.state_dict())
        #: The best model when the stage began, which teaches; or when finishing began.
        self.frozen = copy.deepcopy(self.best)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            critics = nn.ModuleDict(
                {s.way.end: create_critics() for s in self.stages if not s.member}
            )
        self.translator.add_module(CRITICS, critics.to(device))
        self.optimiser = Optimiser(self.translator, recipe.optimiser, self.optimiser.dtype)
        before = time.monotonic()
        self._features = ResNet(fetch_for(settings, "perceptual", self.progress.notes), device)
        if weights := fetch_for(settings, "features", self.progress.notes):
            for stage in (stage for stage in self.stages if not stage.member):
                self.best.ensemble(stage.way).head.dino.adopt(weights)
        self.waited = time.monotonic() - before

    @property
    def unbiased(self) -> Translator:
        return self.frozen if self._finishing else self.best

    @property
    def validation_cost(self) -> float:
        return VALIDATION_COST

    @property
    def exhausted(self) -> bool:
        """Never: a stage that gains nothing leaves its time to the others."""
        return False

    def step(self) -> None:
        progress = self.progress
        while len(progress.stages) < len(self.stages) and self._between:
            self._open()
        stage, status = self._current
        step = replace(self.context(), average=self.frozen)
        with self.autocast():
            loss = self._term.loss(step, stage.member or "bridge", stage.way)
        done = min(1.0, (progress.share - status.start) / max(status.end - status.start, 1e-9))
        share = stage.span[0] + done * (stage.span[1] - stage.span[0])
        self._update(step, loss, progress.step - status.step, share)
        steps, since = progress.step - status.step, progress.step - status.checked
        if done == 1 and not status.closed:
            if not self._prolonged():
                self._close()
        elif (
            stage.member and not stage.finishing and since >= max(CHECK_STEPS, CHECK_GROWTH * steps)
        ):
            self._check()
            stale = progress.step - status.gained
            if self.recipe.patience and stale >= max(
                self.recipe.patience * (1 + 2 * stage.invents), 0.6 * steps
            ):
                self._close()

    @torch.no_grad()
    def validate(self) -> None:
        if self.progress.share == 1 and not self._current[1].closed:
            self._close()
        elif not self._finishing and self._current[0].member:
            self._weigh(self._current[0].way)

    def settle(self) -> None:
        if self._finishing and not self._between:
            self._keep_average()

    def _translators(self) -> dict[str, Translator]:
        return super()._translators() | {FROZEN: self.frozen}

    def restore(self, progress: Progress, saved: dict[str, Tensor]) -> None:
        super().restore(progress, saved)
        if any(
            PRETRAINED in (e := self.best.ensemble(w)).used and not e.head.dino.weights
            for w in self.scorers
        ):
            fetch_for(self.settings, "features", None)
        self._enter()

    @property
    def _current(self) -> tuple[Stage, StageProgress]:
        return self.stages[len(self.progress.stages) - 1], self.progress.stages[-1]

    @property
    def _between(self) -> bool:
        return not self.progress.stages or self.progress.stages[-1].closed

    @property
    def _finishing(self) -> bool:
        return any(status.finishing for status in self.progress.stages)

    @property
    def _young(self) -> bool:
        """Whether the stage's network has seen its pictures too seldom to have memorised them."""
        stage, data = self._current[0], self.loader.data
        pictures = (
            len(data.train.pairs) + len(data.revealed.unpaired[stage.way.end]) * stage.invents
        )
        steps = self.progress.step - min(t.step for _, t in self._course(*stage.trains))
        return steps * self._term.batch < VISITS * pictures

    def _starved(self, way: Direction) -> bool:
        return f"starved.{way.end}" in self.memory

    def _prolonged(self) -> bool:
        """While there is more to learn from the pairs than time for it, they are the best teacher.
        The pairs' network then takes the other one's time."""
        stage, status = self._current
        theirs = sum(s.claim for s in self.stages if s.trains == (stage.way, UNPAIRED))
        if stage.member != PAIRS or stage.finishing or not theirs or self._starved(stage.way):
            return False
        factor = 1 + theirs / stage.claim
        windows = factor * (self.progress.step - status.step) * self._term.batch
        if windows >= self.settings.fewest_windows * len(self.loader.data.train.pairs):
            return False
        self.memory[f"starved.{stage.way.end}"] = torch.ones(())
        status.end = status.start + factor * (status.end - status.start)
        return True

    def _part(self, translator: Translator) -> nn.Module:
        """What the current stage trains."""
        way, member = self._current[0].trains
        return translator.ensemble(way).member(member) if member else translator.bridge(way)

    @torch.no_grad()
    def _keep_average(self) -> None:
        """A ruined network ends the run. A ruined bridge only fails to be used."""
        way, member = self._current[0].trains
        if member:
            with self.autocast():
                ruined = self.scorers[way].is_ruined(self.average.ensemble(way), member)
            if ruined:
                raise self._diverged("its outputs are far worse than the mean's")
        self._part(self.best).load_state_dict(self._part(self.average).state_dict())

    def _course(self, way: Direction, member: str | None) -> list[tuple[Stage, StageProgress]]:
        """The stages that one network has begun."""
        begun = zip(self.stages, self.progress.stages, strict=False)
        return [(stage, status) for stage, status in begun if stage.trains == (way, member)]

    def _open(self) -> None:
        progress = self.progress
        stage, step = self.stages[len(progress.stages)], progress.step
        begun = {each.trains for each in self.stages[: len(progress.stages)]}
        unused = {(w, m) for w, m in begun if m not in self.best.ensemble(w).used}
        share = allot(
            self.stages,
            progress.stages,
            progress.share,
            set() if stage.member and not stage.finishing else unused,
        )
        if stage.member == UNPAIRED and self._starved(stage.way):
            share = 0.0
        if not self._finishing:
            self.frozen.load_state_dict(self.best.state_dict())
        first = stage.finishing and not self._finishing
        status = StageProgress(
            step,
            progress.share,
            progress.share + share,
            stage.finishing,
            share <= 0,
            step,
            step,
            step,
        )
        progress.stages.append(status)
        if stage.member == UNPAIRED and stage.trains not in begun and not status.closed:
            self._match(stage.way)
        self._enter()
        ensemble, start = self.best.ensemble(stage.way), self._part(self.best)
        if stage.member == UNPAIRED and stage.trains not in begun:
            claims = {
                m: sum(s.claim for s in self.stages if s.trains == (stage.way, m))
                for m in (PAIRS, UNPAIRED)
            }
            if claims[PAIRS] >= WARM * sum(claims.values()):
                start.load_state_dict(ensemble.member(PAIRS).state_dict())
        for each in (self.translator, self.average):
            self._part(each).load_state_dict(start.state_dict())
        for way in self.scorers if first else ():
            with torch.no_grad():
                fit_simple(self._wide, self.best.ensemble(way), self.settings.unpaired)
                if PRETRAINED in self.best.ensemble(way).used:
                    with self.autocast():
                        fit_head(self._wide, self.best.ensemble(way), HEAD_PICTURES[1])

    def _match(self, way: Direction) -> None:
        count, lone = self.settings.matching, self._wide.data.revealed.unpaired
        if count and all(map(len, lone.values())):
            with self.autocast():
                found = find_matches(self._wide, self.best.ensemble(way), self._features, count)
            self.memory[f"{MATCHES}.{way.end}"] = torch.from_numpy(found).contiguous()

    def _enter(self) -> None:
        """All that follows from the current stage, and is no part of a checkpoint."""
        stage, settings = self._current[0], self.settings
        data = self._wide.data = self._splits[stage.finishing]
        side = min(
            settings.window if stage.member else settings.bridge_window, self.recipe.crop or 0
        )
        self.loader = Loader(
            data, self._wide.codecs, data.task.windows(side), self.recipe.flip, OVERHANG
        )
        self.loader.resident, lasting = self._wide.resident, (TARGETS, stage.way)
        self._cache = {k: v for k, v in self._cache.items() if k == lasting}
        self._cache[FEATURES] = self._features
        self._weights = [
            list[Tensor](self._part(m).parameters()) for m in (self.average, self.translator)
        ]
        # An unpaired picture is never drawn more often than a known pair.
        outputs, inputs = (
            (lone := len(data.revealed.unpaired[side])) / (lone + len(data.train.pairs))
            for side in (stage.way.end, stage.way.start)
        )
        self._term: Term = self.recipe.active_terms["pairs" if stage.member else "draws"]
        if stage.member:
            helped = any(s.labels and t.useful for s, t in self._course(*stage.trains))
            most = cast(Mixture, self._term.coupling)
            labelled = min(most.labelled, inputs) * stage.labels * (not stage.finishing or helped)
            invented = min(most.invented, outputs) * stage.invents * (1 - labelled)
            # Matches take the place of invented pairs.
            found = len(self.memory.get(f"{MATCHES}.{stage.way.end}", ()))
            each = (1 - invented - labelled) / len(data.train.pairs)
            matched = min(most.matched, invented, found * each)
            invented -= matched
            if stage.finishing:
                invented *= min(1, SCARCE / len(self.data.revealed.pairs)) ** 4
            mixture = replace(most, invented=invented, labelled=labelled, matched=matched)
            self._term = replace(self._term, objective=Regression(stage.member), coupling=mixture)
        else:
            taught = UNPAIRED in self.frozen.ensemble(stage.way).used
            invented = min(cast(Estimated, self._term.coupling).invented, outputs) * taught
            self._term = replace(self._term, coupling=Estimated(invented))

    @torch.no_grad()
    def _check(self) -> None:
        """Keep the network's average, unless held-out pairs show it to be clearly past its best."""
        (stage, status), progress = self._current, self.progress
        scorer, name = self.scorers[stage.way], cast(str, stage.member)
        with self.autocast():
            outputs = scorer.outputs(self.average.ensemble(stage.way), name)
        errors, key = scorer.log_errors(outputs[0]), f"least.{stage.way.end}.{name}"
        if self._young:  # any loss is luck, and a lucky start must not set the bar
            self.memory[key], self.memory[f"{key}.level"] = errors, errors.mean() + 2 * GAIN
        least, status.checked = self.memory.setdefault(key, errors), progress.step
        level = self.memory.setdefault(f"{key}.level", errors.mean() + 2 * GAIN)
        if not scorer.clearly_worse(errors, least):
            self._keep_average()
            scorer.known[name], status.kept = outputs, progress.step
            status.useful = progress.share - status.start
        if errors.mean() < least.mean():
            self.memory[key] = errors
        if errors.mean() < level - GAIN:
            status.gained, self.memory[f"{key}.level"] = progress.step, errors.mean()

    @torch.no_grad()
    def _close(self) -> None:
        (stage, status), progress = self._current, self.progress
        way, ensemble = stage.way, self.best.ensemble(stage.way)
        status.closed = True
        if not stage.member or stage.finishing:
            self._keep_average()
        if stage.finishing:
            with self.autocast():
                self.scorers[way].keep_spread(ensemble, self.frozen.ensemble(way))
            return
        if stage.member:
            if status.checked < progress.step:
                self._check()
            last = self._starved(way) or not any(
                s.way is way and s.member and not s.finishing
                for s in self.stages[len(progress.stages) :]
            )
            self._weigh(way, trying_head=last and bool(ensemble.head.dino.weights))
        judged = not stage.member and progress.step - status.step >= FEWEST_BRIDGE_STEPS
        with self.autocast():
            self.scorers[way].calibrate(self.best, self._features if judged else None)
            note = self.scorers[way].summary(ensemble)
        matches = len(self.memory.get(f"{MATCHES}.{way.end}", ()))
        if self._starved(way):
            note += " No network used the unpaired pictures: the pairs needed all of the time."
        if matches:
            note += f" {matches:,} unpaired input{'s' * (matches > 1)} matched an unpaired output."
        if not stage.member:
            note += f" Draws take {float(ensemble.detail):.0%} of the bridge's detail."
        progress.notes[way.label] = note

    def _weigh(self, way: Direction, trying_head: bool = False) -> None:
        ensemble, progress = self.best.ensemble(way), self.progress
        taught = any(t.kept > t.step for _, t in self._course(way, UNPAIRED))
        with self.autocast():
            if trying_head:
                fit_head(self._wide, ensemble, HEAD_PICTURES[0])
            self.scorers[way].weigh(ensemble, [PAIRS, *[UNPAIRED] * taught], trying_head)
            ranks.average([ensemble.weights])
            for each, scorer in self.scorers.items():
                score = scorer.score(self.best.ensemble(each), self.validator.units[each.end])
                progress.best_scores[each.label] = score
                progress.best_steps.setdefault(each.label, 0)
        progress.best_steps[way.label] = progress.step
        self._record({f"validation/{label}": s for label, s in progress.best_scores.items()})
