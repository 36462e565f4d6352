"""What the networks of an ensemble, and the bridge from it, train on."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.data.domains import SIDES, Direction
from bridgecore.estimates.pictures.ensemble import PAIRS, PRETRAINED
from bridgecore.metrics.errors import per_sample_mean
from bridgecore.objectives.context import Step
from bridgecore.objectives.couplings import Coupling
from bridgecore.objectives.degradation import draw_invented, invented, target_plate
from bridgecore.objectives.feed import Batch
from bridgecore.objectives.plates import cut, plate_feed, pooled
from bridgecore.objectives.terms import Objective
from bridgecore.scenes import BOX
from bridgecore.settings import Share

#: Errors count squared up to this share of an affine map's error, and plainly beyond it.
HUBER = 0.5
#: The weight of learning to expect the error. It must not distract from lowering it.
EXPECTING = 0.05
#: How many unpaired inputs are labelled at once. A pretrained head is slow, so it allows fewer
#: plates of any kind.
LABELLED_PLATES, PRETRAINED_PLATES = 64, 24
#: The step's memory holds matched rows under this and their direction's end.
MATCHES = "matches"


@dataclass(frozen=True)
class Lessons(Coupling, name="lessons"):
    """Known pairs, with their scenes, and unpaired pictures of each side."""

    #: The most of a batch that is outputs with an invented input, and inputs with the frozen
    #: ensemble's output.
    invented: Share = 0.75
    labelled: Share = 0.25
    #: The most of a batch that is unpaired pictures which were found to match.
    matched: Share = 0.4
    #: The share of known pairs whose channels are put in a random order. A few pictures' colours
    #: are otherwise soon memorised.
    shuffled: Share = 0.0

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        feed, plates = step.feed, list[Batch]()
        for draw, share in ((_draw_labelled, self.labelled), (draw_invented, self.invented)):
            wanted = min(int(share * count + step.rng.random()), count - len(plates))
            plates += [draw(step, direction) for _ in range(wanted)]
        parts = [cut(step, plates, direction.end)] if plates else []
        if len(plates) < count:
            pairs = step.rng.choice(feed.data.train.pairs, count - len(plates))
            if self.matched:
                found = step.memory[f"{MATCHES}.{direction.end}"].numpy()
                chosen = step.rng.random(len(pairs)) * (1 - self.invented - self.labelled)
                pairs[chosen < self.matched] = step.rng.choice(found, (chosen < self.matched).sum())
            rows = pairs[:, SIDES.index(direction.start)]
            known = feed.placed(direction, feed.pairs(pairs, step.rng), rows)
            parts.append(self._shuffle(step, known) if self.shuffled else known)
        return Batch.joined(parts)

    def _shuffle(self, step: Step, batch: Batch) -> Batch:
        count, channels = batch.sides["target"].shape[:2]
        usual, chosen = np.tile(np.arange(channels), (count, 1)), step.rng.random((count, 1))
        order = np.where(chosen < self.shuffled, step.rng.permuted(usual, axis=1), usual)
        at, scene = np.arange(count)[:, None], cast(Tensor, batch.scene)
        tones = scene[at, BOX + np.c_[order, order + channels]]
        return batch._replace(
            sides={side: values[at, order] for side, values in batch.sides.items()},
            gaps={side: gaps[at, order] for side, gaps in batch.gaps.items()},
            scene=torch.cat([scene[:, :BOX], tones], 1),
        )


@dataclass(frozen=True)
class Estimated(Coupling, name="estimated"):
    """Pairs with the frozen ensemble's guesses."""

    #: The most of them that is invented. The ensemble has not memorised those, so it errs there as
    #: it will on new pictures.
    invented: Share = 0.85

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        feed, translator = plate_feed(step), step.average

        def known(rows: np.ndarray, rng: np.random.Generator) -> Batch:
            batch = feed.pairs(rows, rng)
            given = translator.guessed(direction, feed.guessed(translator, direction, batch))
            return batch._replace(scene=given.scene, guess=given.guess)

        def made_up(rows: np.ndarray, rng: np.random.Generator) -> Batch:
            batch = invented(step, direction, rng, target_plate(step, direction, rows, rng))
            ensemble, given = translator.ensemble(direction), batch.given(direction)
            return batch._replace(
                guess=ensemble(given._replace(prior=ensemble.surveyed(given.source)[1]))
            )

        pools = [("known", feed.data.train.pairs, known)]
        pools += [("made up", feed.data.revealed.unpaired[direction.end], made_up)]
        chosen = (pools[int(step.rng.random() < self.invented)] for _ in range(count))
        return cut(
            step, [pooled(step, *pool, _most(step, direction)) for pool in chosen], direction.end
        )


def _draw_labelled(step: Step, direction: Direction) -> Batch:
    feed, ensemble = plate_feed(step), step.average.ensemble(direction)

    def create(rows: np.ndarray, rng: np.random.Generator) -> Batch:
        batch = feed.placed(direction, feed.batch({direction.start: rows}, rng), rows)
        prior = ensemble.surveyed(feed.sparse(direction.start, rows[0]))[1]
        label = step.average.mean(direction, batch.given(direction)._replace(prior=prior))
        return batch._replace(sides=batch.sides | {direction.end: label})

    rows = feed.data.revealed.unpaired[direction.start]
    return pooled(step, "sources", rows, create, min(LABELLED_PLATES, _most(step, direction)))


def _most(step: Step, direction: Direction) -> float:
    slow = step.cached("slow", lambda: PRETRAINED in step.average.ensemble(direction).used)
    return PRETRAINED_PLATES if slow else np.inf


@dataclass(frozen=True)
class Regression(Objective, name="regression"):
    """Huber's loss of one network's estimate, and Laplace's likelihood of the error it expects."""

    member: str = PAIRS

    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        ensemble, target = step.translator.ensemble(direction), batch.sides[direction.end]
        member = ensemble.member(self.member)
        jitter = step.noise(target.new_empty(len(target), sum(member.jitters)))
        made = member(ensemble.aligned(batch.given(direction)), jitter)
        error, expected = (each / member.unit for each in (made[0] - target, made[1]))
        huber = F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=HUBER)
        surprise = error.detach().abs() / expected + (expected / 0.01).log()
        return per_sample_mean(batch.known(direction.end, huber + EXPECTING * surprise))
