"""The trainer, for a bridge that starts from an ensemble: it takes the `stages` in turn."""

import copy
import time
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from bridgecore import ranks
from bridgecore.data.domains import Direction
from bridgecore.data.supervision import Supervision
from bridgecore.estimates.pictures.ensemble import (
    CANDIDATES,
    PAIRS,
    PRETRAINED,
    TITLES,
    UNPAIRED,
)
from bridgecore.metrics.weights import UnavailableError
from bridgecore.model.translator import Translator
from bridgecore.networks.dino import Dino
from bridgecore.networks.resnet import ResNet
from bridgecore.objectives import Term
from bridgecore.objectives.degradation import TARGETS
from bridgecore.objectives.feed import Feed, plan_windows
from bridgecore.objectives.lessons import MATCHES, Estimated, Lessons, Regression
from bridgecore.objectives.sharpness import CRITICS, FEATURES, create_critics
from bridgecore.optimiser import Optimiser
from bridgecore.training.estimating import Estimates
from bridgecore.training.judging import Judge, hold_out, taken_in
from bridgecore.training.matching import find_matches
from bridgecore.training.priors import fetch, fit_head, fit_simple, probe_pairs
from bridgecore.training.recipe import Recipe
from bridgecore.training.stages import VISITS, Ensembling, Stage, Stint, allot, plan_stages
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
        self._wide, self.feed.data = self.feed, self._splits[0]
        self.judges = {}
        for way in recipe.ways:
            ensemble = self.translator.ensemble(way)
            given, targets = probe_pairs(self.feed, ensemble)
            for name in ensemble.members:
                ensemble.member(name).fit(given, targets)
            fit_simple(self.feed, ensemble, settings.unpaired)
            self.judges[way] = Judge(
                self.feed, ensemble, len(data.validation.pairs), given, targets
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
        self._features = ResNet(self._fetch("perceptual"), device)
        if weights := self._fetch("features"):
            for stage in (stage for stage in self.stages if not stage.member):
                self.best.ensemble(stage.way).head.dino.adopt(weights)
        self.waited = time.monotonic() - before

    @property
    def unseeing(self) -> Translator:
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
        while len(progress.stints) < len(self.stages) and self._between:
            self._open()
        stage, stint = self._current
        step = replace(self.context(), average=self.frozen)
        with self._autocast():
            loss = self._term.loss(step, stage.member or "bridge", stage.way)
        done = min(1.0, (progress.share - stint.start) / max(stint.end - stint.start, 1e-9))
        share = stage.span[0] + done * (stage.span[1] - stage.span[0])
        self._update(step, loss, progress.step - stint.step, share)
        steps, since = progress.step - stint.step, progress.step - stint.checked
        if done == 1 and not stint.closed:
            if not self._prolonged():
                self._close()
        elif (
            stage.member and not stage.finishing and since >= max(CHECK_STEPS, CHECK_GROWTH * steps)
        ):
            self._check()
            stale = progress.step - stint.gained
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
            for w in self.judges
        ):
            self._fetch("features", needed=True)
        self._enter()

    @property
    def _current(self) -> tuple[Stage, Stint]:
        return self.stages[len(self.progress.stints) - 1], self.progress.stints[-1]

    @property
    def _between(self) -> bool:
        return not self.progress.stints or self.progress.stints[-1].closed

    @property
    def _finishing(self) -> bool:
        return any(stint.finishing for stint in self.progress.stints)

    @property
    def _young(self) -> bool:
        """Whether the stage's network has seen its pictures too seldom to have memorised them."""
        stage, data = self._current[0], self.feed.data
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
        stage, stint = self._current
        theirs = sum(s.claim for s in self.stages if s.trains == (stage.way, UNPAIRED))
        if stage.member != PAIRS or stage.finishing or not theirs or self._starved(stage.way):
            return False
        factor = 1 + theirs / stage.claim
        windows = factor * (self.progress.step - stint.step) * self._term.batch
        if windows >= self.settings.fewest_windows * len(self.feed.data.train.pairs):
            return False
        self.memory[f"starved.{stage.way.end}"] = torch.ones(())
        stint.end = stint.start + factor * (stint.end - stint.start)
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
            with self._autocast():
                ruined = self.judges[way].is_ruined(self.average.ensemble(way), member)
            if ruined:
                raise self._diverged("its outputs are far worse than the mean's")
        self._part(self.best).load_state_dict(self._part(self.average).state_dict())

    def _course(self, way: Direction, member: str | None) -> list[tuple[Stage, Stint]]:
        """The stages that one network has begun."""
        begun = zip(self.stages, self.progress.stints, strict=False)
        return [(stage, stint) for stage, stint in begun if stage.trains == (way, member)]

    def _open(self) -> None:
        progress = self.progress
        stage, step = self.stages[len(progress.stints)], progress.step
        begun = {each.trains for each in self.stages[: len(progress.stints)]}
        unused = {(w, m) for w, m in begun if m not in self.best.ensemble(w).used}
        share = allot(
            self.stages,
            progress.stints,
            progress.share,
            set() if stage.member and not stage.finishing else unused,
        )
        if stage.member == UNPAIRED and self._starved(stage.way):
            share = 0.0
        if not self._finishing:
            self.frozen.load_state_dict(self.best.state_dict())
        first = stage.finishing and not self._finishing
        stint = Stint(
            step,
            progress.share,
            progress.share + share,
            stage.finishing,
            share <= 0,
            step,
            step,
            step,
        )
        progress.stints.append(stint)
        if stage.member == UNPAIRED and stage.trains not in begun and not stint.closed:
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
        for way in self.judges if first else ():
            with torch.no_grad():
                fit_simple(self._wide, self.best.ensemble(way), self.settings.unpaired)
                if PRETRAINED in self.best.ensemble(way).used:
                    with self._autocast():
                        fit_head(self._wide, self.best.ensemble(way), HEAD_PICTURES[1])

    def _match(self, way: Direction) -> None:
        count, lone = self.settings.matching, self._wide.data.revealed.unpaired
        if count and all(map(len, lone.values())):
            with self._autocast():
                found = find_matches(self._wide, self.best.ensemble(way), self._features, count)
            self.memory[f"{MATCHES}.{way.end}"] = torch.from_numpy(found).contiguous()

    def _enter(self) -> None:
        """All that follows from the current stage, and is no part of a checkpoint."""
        stage, settings = self._current[0], self.settings
        data = self._wide.data = self._splits[stage.finishing]
        side = min(
            settings.window if stage.member else settings.bridge_window, self.recipe.crop or 0
        )
        self.feed = Feed(
            data, self._wide.codecs, plan_windows(data.task, side), self.recipe.flip, OVERHANG
        )
        self.feed.resident, lasting = self._wide.resident, (TARGETS, stage.way)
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
            most = cast(Lessons, self._term.coupling)
            labelled = min(most.labelled, inputs) * stage.labels * (not stage.finishing or helped)
            invented = min(most.invented, outputs) * stage.invents * (1 - labelled)
            # Matches take the place of invented pairs.
            found = len(self.memory.get(f"{MATCHES}.{stage.way.end}", ()))
            each = (1 - invented - labelled) / len(data.train.pairs)
            matched = min(most.matched, invented, found * each)
            invented -= matched
            if stage.finishing:
                invented *= min(1, SCARCE / len(self.data.revealed.pairs)) ** 4
            lessons = replace(most, invented=invented, labelled=labelled, matched=matched)
            self._term = replace(self._term, objective=Regression(stage.member), coupling=lessons)
        else:
            taught = UNPAIRED in self.frozen.ensemble(stage.way).used
            invented = min(cast(Estimated, self._term.coupling).invented, outputs) * taught
            self._term = replace(self._term, coupling=Estimated(invented))

    @torch.no_grad()
    def _check(self) -> None:
        """Keep the network's average, unless held-out pairs show it to be clearly past its best."""
        (stage, stint), progress = self._current, self.progress
        judge, name = self.judges[stage.way], cast(str, stage.member)
        with self._autocast():
            outputs = judge.outputs(self.average.ensemble(stage.way), name)
        errors, key = judge.log_errors(outputs[0]), f"least.{stage.way.end}.{name}"
        if self._young:  # any loss is luck, and a lucky start must not set the bar
            self.memory[key], self.memory[f"{key}.level"] = errors, errors.mean() + 2 * GAIN
        least, stint.checked = self.memory.setdefault(key, errors), progress.step
        level = self.memory.setdefault(f"{key}.level", errors.mean() + 2 * GAIN)
        if not judge.clearly_worse(errors, least):
            self._keep_average()
            judge.known[name], stint.kept = outputs, progress.step
            stint.useful = progress.share - stint.start
        if errors.mean() < least.mean():
            self.memory[key] = errors
        if errors.mean() < level - GAIN:
            stint.gained, self.memory[f"{key}.level"] = progress.step, errors.mean()

    @torch.no_grad()
    def _close(self) -> None:
        (stage, stint), progress = self._current, self.progress
        way, ensemble = stage.way, self.best.ensemble(stage.way)
        stint.closed = True
        if not stage.member or stage.finishing:
            self._keep_average()
        if stage.finishing:
            with self._autocast():
                self.judges[way].keep_spread(ensemble, self.frozen.ensemble(way))
            return
        if stage.member:
            if stint.checked < progress.step:
                self._check()
            last = self._starved(way) or not any(
                s.way is way and s.member and not s.finishing
                for s in self.stages[len(progress.stints) :]
            )
            self._weigh(way, trying_head=last and bool(ensemble.head.dino.weights))
        judged = not stage.member and progress.step - stint.step >= FEWEST_BRIDGE_STEPS
        with self._autocast():
            self.judges[way].calibrate(self.best, self._features if judged else None)
        self._describe(way)

    def _weigh(self, way: Direction, trying_head: bool = False) -> None:
        ensemble, progress = self.best.ensemble(way), self.progress
        taught = any(t.kept > t.step for _, t in self._course(way, UNPAIRED))
        with self._autocast():
            if trying_head:
                fit_head(self._wide, ensemble, HEAD_PICTURES[0])
            self.judges[way].weigh(ensemble, [PAIRS, *[UNPAIRED] * taught], trying_head)
            ranks.average([ensemble.weights])
            for each, judge in self.judges.items():
                score = judge.score(self.best.ensemble(each), self.validator.units[each.end])
                progress.best_scores[each.label] = score
                progress.best_steps.setdefault(each.label, 0)
        progress.best_steps[way.label] = progress.step
        self._record({f"validation/{label}": s for label, s in progress.best_scores.items()})

    def _describe(self, way: Direction) -> None:
        ensemble, judge = self.best.ensemble(way), self.judges[way]
        weights = dict(zip(CANDIDATES, ensemble.weights.mean(0).tolist(), strict=True))
        used = sorted(ensemble.used, key=lambda name: -weights[name])
        note = ", ".join(f"{weights[name]:.0%} {TITLES[name]}" for name in used)
        note = f"{way.label}: the estimate is {note}."
        if used != [PAIRS]:
            with self._autocast():
                gain = judge.gain_over(ensemble, PAIRS)
            note += (
                f" On the {judge.count} held-out pair{'s' * (judge.count > 1)} that set these"
                f" weights, it is {gain:+.2f} dB from {TITLES[PAIRS]}."
            )
        if self._starved(way):
            note += " No network used the unpaired pictures: the pairs needed all of the time."
        if found := len(self.memory.get(f"{MATCHES}.{way.end}", ())):
            note += f" {found:,} unpaired input{'s' * (found > 1)} matched an unpaired output."
        if not self._current[0].member:
            note += f" Draws take {float(ensemble.detail):.0%} of the bridge's detail."
        self.progress.notes[way.label] = note

    def _fetch(self, key: str, needed: bool = False) -> dict[str, Tensor] | None:
        fits, kind, lack = {
            "features": (
                Dino.fits,
                "DINOv2's small model",
                "No head on pretrained features was tried",
            ),
            "perceptual": (
                ResNet.fits,
                "ResNet-18",
                "The bridge compared pictures by random features",
            ),
        }[key]
        try:
            return fetch(name, fits, kind) if (name := getattr(self.settings, key)) else None
        except UnavailableError as error:
            if needed:
                raise
            self.progress.notes[key] = f"{lack}: {error}."
            return None
