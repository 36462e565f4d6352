"""Judges one direction's ensemble on held-out pairs: its networks, its weights and its draws."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.bridges.noise import StreamNoise
from bridgecore.data.supervision import Rows, Supervision
from bridgecore.estimates.pictures.ensemble import (
    CANDIDATES,
    LOCAL,
    MEAN,
    PAIRS,
    PRETRAINED,
    SOURCE,
    TITLES,
    UNPAIRED,
    Ensemble,
)
from bridgecore.estimates.pictures.weighing import error_products, log_error, luck_of, weigh
from bridgecore.losses.sharpness import features_of
from bridgecore.metrics.errors import mse, rms
from bridgecore.modalities.domains import SIDES
from bridgecore.model.translator import Translator, beside
from bridgecore.networks.base import Given
from bridgecore.networks.resnet import ResNet
from bridgecore.training.loader import Loader
from bridgecore.training.validation import LEAST_VARIANCE, MOST_VALUES, RUINED

#: One picture says little. So a quarter of the pairs is held out, until there are this many.
ENOUGH_HELD_OUT = 6
#: What the network with unpaired pictures weighs, unless held-out pairs say otherwise.
TRUST = 0.7
#: The head makes a model large and slow, so it must lower the log squared error by this much. It
#: is tried on this many pictures.
HEAD_GAIN, HEAD_PICTURES = 0.08, 12
#: A single draw may have this many decibels more error than the estimate.
MOST_COST = 1.2
DETAILS = (0.4, 0.7, 1.0)
#: Pictures that pass through a network at once, and on which the draws are judged.
BLOCK, DRAWN = 8, 16
Candidates = dict[str, tuple[Tensor, Tensor | None]]


def hold_out(data: Supervision) -> Supervision:
    """With more of the pairs held out, if few are. Those of one group go together."""
    pairs, held = data.train.pairs, data.validation.pairs
    wanted = min(max(1, (len(pairs) + len(held)) // 4), ENOUGH_HELD_OUT) - len(held)
    units = -1 - np.arange(len(pairs))
    if data.groups:
        named = data.groups["source"][pairs[:, 0]]
        units = np.where(named < 0, units, named)
    moved = np.zeros(len(pairs), bool)
    for unit in list(dict.fromkeys(units[::-1].tolist()))[: 8 * ENOUGH_HELD_OUT]:
        if (more := moved | (units == unit)).sum() <= wanted:
            moved = more
    moved[-1] |= not len(held) and not moved.any()
    return replace(
        data,
        train=Rows(pairs[~moved], data.train.unpaired),
        validation=Rows(np.r_[held, pairs[moved]], data.validation.unpaired),
    )


def taken_in(data: Supervision) -> Supervision:
    """With nothing held out. The pairs that were have to catch up, so they count twice."""
    held, rows = data.validation.pairs, data.revealed
    nothing = Rows(held[:0], {side: each[:0] for side, each in rows.unpaired.items()})
    return replace(data, train=Rows(np.r_[held, rows.pairs], rows.unpaired), validation=nothing)


class HeldOutScorer:
    """Scores one direction's ensemble on held-out pairs, and sets its weights and spread."""

    def __init__(
        self, loader: Loader, ensemble: Ensemble, validating: int, given: Given, targets: Tensor
    ) -> None:
        """`loader.data` is `hold_out`'s, whose first `validating` held-out pairs are the store's.
        `given` and `targets` are aligned training pairs."""
        self.loader, self.way, held = loader, (way := ensemble.way), loader.data.validation.pairs
        parts = [self._probe(rows) for rows in np.split(held, [validating]) if len(rows)]
        self.rows = np.concatenate(
            [cast(np.ndarray, p.pairs)[:, SIDES.index(way.start)] for p in parts]
        )
        boxes = np.concatenate([cast(np.ndarray, part.boxes) for part in parts])
        self.batch = loader.placed(way, Batch.joined(parts)._replace(boxes=boxes), self.rows)
        self.truths, self.count = self.batch.sides[way.end], len(set(self.rows.tolist()))
        #: The first so many windows are those on which every method is validated.
        self.shared = len(parts[0].sides[way.end])
        #: The best ensemble's outputs, by candidate. Whoever changes one replaces its entry.
        self.known: Candidates = {}
        source, scene = given.source[:2].clone(), cast(Tensor, given.scene)[:2]
        self._seen = Given(source, scene=scene), targets[:2].clone()
        errors = ensemble.candidate(LOCAL, given)[0] - targets
        # A map that was fitted to one picture has no offset on it, so held-out ones count too.
        unseen = self.outputs(ensemble, LOCAL, len(errors))[0] - self.truths[: len(errors)]
        self.luck = luck_of(torch.cat([errors.nan_to_num(), unseen]))

    def _probe(self, pairs: np.ndarray) -> Batch:
        samples = self.loader.data.samples["target"]
        if samples.uniform and samples.domain.size == self.loader.windows["target"]:
            return self.loader.probe(
                pairs, None, MOST_VALUES, len(pairs)
            )  # no other windows to see
        return self.loader.probe(pairs, None, MOST_VALUES)

    def outputs(
        self, ensemble: Ensemble, name: str, count: int | None = None
    ) -> tuple[Tensor, Tensor | None]:
        parts, rows = [], self.rows[:count]
        for start in range(0, len(rows), BLOCK):
            block = slice(start, min(start + BLOCK, len(rows)))
            given = self._given(block)
            if name == PRETRAINED:
                given = given._replace(prior=self.loader.priors(ensemble, rows[block]))
            parts.append(ensemble.candidate(name, ensemble.aligned(given)))
        errors = [error for _, error in parts if error is not None]
        batch = self.batch.mapped(lambda each: each[:count])
        estimates = batch.excused(self.way.end, torch.cat([each for each, _ in parts]))
        return estimates, torch.cat(errors) if errors else None

    def log_errors(self, estimates: Tensor) -> Tensor:
        """Per held-out picture, on the CPU."""
        errors = mse(self.loader.codecs[self.way.end].clip(estimates), self.truths).cpu()
        owners = torch.from_numpy(np.unique(self.rows, return_inverse=True)[1])
        return (torch.bincount(owners, errors) / torch.bincount(owners) + 1e-6).log().float()

    def is_ruined(self, ensemble: Ensemble, name: str) -> bool:
        """Whether a network does far worse than their mean would, on some of its own pairs."""
        given, targets = self._seen
        error = (ensemble.candidate(name, given)[0] - targets).square()[~targets.isnan()].mean()
        variance = (targets - targets.nanmean()).square().nanmean().clamp(min=LEAST_VARIANCE)
        return bool(error > RUINED * variance or (error.isnan() and not variance.isnan()))

    def clearly_worse(self, new: Tensor, old: Tensor) -> bool:
        """More training usually helps, so a few pictures must show a large loss to stop it."""
        luck = min(self.luck, float((new - old).std())) if self.count >= 4 else self.luck
        return not float((new - old).mean()) <= luck / math.sqrt(self.count)

    def weigh(self, ensemble: Ensemble, trained: list[str], trying_head: bool = False) -> None:
        """Set the weights of the `trained` networks and of the simple candidates."""
        names = [*trained, *[SOURCE] * ensemble.alike, LOCAL, MEAN]
        prior = {PAIRS: 1 - TRUST, UNPAIRED: TRUST} if UNPAIRED in trained else {PAIRS: 1.0}
        found = {name: each for name, (each, _) in self._known(ensemble, names).items()}
        headed = PRETRAINED in ensemble.used
        if trying_head:
            few = {name: each[:HEAD_PICTURES] for name, each in found.items()}
            few[PRETRAINED] = self.outputs(ensemble, PRETRAINED, HEAD_PICTURES)[0]
            products = error_products(few, self.truths[:HEAD_PICTURES])
            luck = self.luck / math.sqrt(min(self.count, HEAD_PICTURES))
            without, with_it = (
                log_error(products, weigh(products, n, prior, luck)) for n in (names, list(few))
            )
            headed = without - with_it > max(HEAD_GAIN, luck / 2)
        if headed:
            found[PRETRAINED] = self._known(ensemble, [PRETRAINED])[PRETRAINED][0]
        luck = self.luck / math.sqrt(self.count)
        weights = weigh(error_products(found, self.truths), list(found), prior, luck)
        ensemble.weights.copy_(torch.from_numpy(weights))

    def guess(self, ensemble: Ensemble) -> Tensor:
        return ensemble.combined(self._known(ensemble, ensemble.used))

    def score(self, ensemble: Ensemble, unit: Tensor | float) -> float:
        """What `Validator` gives an estimate."""
        estimates = self.loader.codecs[self.way.end].clip(self.guess(ensemble).chunk(2, 1)[0])
        return float(rms(estimates * unit, self.truths * unit)[: self.shared].mean())

    def gain_over(self, ensemble: Ensemble, name: str) -> float:
        """The estimate's lead over one candidate, in decibels."""
        ours, theirs = self.guess(ensemble).chunk(2, 1)[0], self._known(ensemble, [name])[name][0]
        return float((self.log_errors(theirs) - self.log_errors(ours)).mean()) * 10 / math.log(10)

    def summary(self, ensemble: Ensemble) -> str:
        """Its weights in words, and its lead over the pairs' network."""
        weights = dict(zip(CANDIDATES, ensemble.weights.mean(0).tolist(), strict=True))
        used = sorted(ensemble.used, key=lambda name: -weights[name])
        shares = ", ".join(f"{weights[name]:.0%} {TITLES[name]}" for name in used)
        note = f"{self.way.label}: the estimate is {shares}."
        if used != [PAIRS]:
            note += (
                f" On the {self.count} held-out pair{'s' * (self.count > 1)} that set these"
                f" weights, it is {self.gain_over(ensemble, PAIRS):+.2f} dB from {TITLES[PAIRS]}."
            )
        return note

    def calibrate(self, translator: Translator, features: ResNet | None = None) -> None:
        """Set the spread. Given `features`, first choose how much of the bridge's detail draws
        take: the most that is affordable and brings them nearer to the truths in those."""
        ensemble, clip = translator.ensemble(self.way), translator.codec(self.way.end).clip
        estimates, expected = self.guess(ensemble)[:DRAWN].chunk(2, 1)
        truths, solver, detail = self.truths[:DRAWN], translator.spec.solver, torch.zeros(())
        drawn = self.batch.mapped(lambda each: each[:DRAWN])
        if features or ensemble.detail:
            given, noise = (
                beside(self._given(slice(DRAWN)), estimates),
                StreamNoise(0, truths.device),
            )
            detail = translator.bridge(self.way).sample(given, solver, solver.steps, noise)
            detail = drawn.known(self.way.end, detail)
        if features:
            real = features_of(features, truths, 1)

            def losses(share: float) -> tuple[float, float]:
                draws = clip(estimates + share * detail)
                gaps = [
                    mse(*each).mean()
                    for each in zip(features_of(features, draws, 1), real, strict=True)
                ]
                return 10 * float((mse(draws, truths) + 1e-9).log10().mean()), float(sum(gaps))

            (error, gap), tried = losses(0), {share: losses(share) for share in DETAILS}
            sound = [s for s, (e, g) in tried.items() if e <= error + MOST_COST and g < gap]
            ensemble.detail.fill_(max(sound, default=0))
        with torch.autocast(truths.device.type, enabled=False):
            errors = truths - clip(estimates + ensemble.detail * detail)
            doubt = 2 * self.luck / min(self.count, DRAWN) ** 0.75
            ensemble.spread.fit(drawn.known(self.way.end, errors, torch.nan), expected, doubt)

    def keep_spread(self, ensemble: Ensemble, calibrated: Ensemble) -> None:
        """Networks that train on expect ever less error, whether or not they make less on new
        pictures. So the spread keeps the mean size that it was `calibrated` to."""
        names = [name for name in ensemble.used if name in ensemble.members]
        before, after = (
            sum(float(cast(Tensor, self.outputs(each, name, BLOCK)[1]).mean()) for name in names)
            for each in (calibrated, ensemble)
        )
        ensemble.spread.scale[0] = calibrated.spread.scale[0] * (before / after if names else 1)

    def _known(self, ensemble: Ensemble, names: list[str]) -> Candidates:
        for name in set(names) - self.known.keys():
            self.known[name] = self.outputs(ensemble, name)
        return {name: self.known[name] for name in names}

    def _given(self, part: slice) -> Given:
        return self.batch.mapped(lambda each: each[part]).given(self.way)
