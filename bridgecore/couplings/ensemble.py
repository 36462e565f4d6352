"""What the networks of an ensemble, and the bridge from it, train on."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.couplings.base import Coupling
from bridgecore.couplings.crops import crop_loader, cut, pooled
from bridgecore.couplings.teachers.degradation import draw_invented, invented, target_crop
from bridgecore.estimates.pictures.ensemble import PRETRAINED
from bridgecore.modalities.domains import SIDES, Direction
from bridgecore.scenes import BOX
from bridgecore.settings import Share
from bridgecore.step import Step

#: How many unpaired inputs are labelled at once. A pretrained head is slow, so it allows fewer
#: crops of any kind.
LABELLED_CROPS, PRETRAINED_CROPS = 64, 24
#: The step's memory holds matched rows under this and their direction's end.
MATCHES = "matches"


@dataclass(frozen=True)
class Mixture(Coupling, name="mixture"):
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
        loader, crops = step.loader, list[Batch]()
        for draw, share in ((_draw_labelled, self.labelled), (draw_invented, self.invented)):
            wanted = min(int(share * count + step.rng.random()), count - len(crops))
            crops += [draw(step, direction) for _ in range(wanted)]
        parts = [cut(step, crops, direction.end)] if crops else []
        if len(crops) < count:
            pairs = step.rng.choice(loader.data.train.pairs, count - len(crops))
            if self.matched:
                found = step.memory[f"{MATCHES}.{direction.end}"].numpy()
                chosen = step.rng.random(len(pairs)) * (1 - self.invented - self.labelled)
                pairs[chosen < self.matched] = step.rng.choice(found, (chosen < self.matched).sum())
            rows = pairs[:, SIDES.index(direction.start)]
            known = loader.placed(direction, loader.pairs(pairs, step.rng), rows)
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
        loader, translator = crop_loader(step), step.average

        def known(rows: np.ndarray, rng: np.random.Generator) -> Batch:
            batch = loader.pairs(rows, rng)
            given = translator.guessed(direction, loader.guessed(translator, direction, batch))
            return batch._replace(scene=given.scene, guess=given.guess)

        def made_up(rows: np.ndarray, rng: np.random.Generator) -> Batch:
            batch = invented(step, direction, rng, target_crop(step, direction, rows, rng))
            ensemble, given = translator.ensemble(direction), batch.given(direction)
            return batch._replace(
                guess=ensemble(given._replace(prior=ensemble.surveyed(given.source)[1]))
            )

        pools = [("known", loader.data.train.pairs, known)]
        pools += [("made up", loader.data.revealed.unpaired[direction.end], made_up)]
        chosen = (pools[int(step.rng.random() < self.invented)] for _ in range(count))
        return cut(
            step, [pooled(step, *pool, _most(step, direction)) for pool in chosen], direction.end
        )


def _draw_labelled(step: Step, direction: Direction) -> Batch:
    loader, ensemble = crop_loader(step), step.average.ensemble(direction)

    def create(rows: np.ndarray, rng: np.random.Generator) -> Batch:
        batch = loader.placed(direction, loader.batch({direction.start: rows}, rng), rows)
        prior = ensemble.surveyed(loader.sparse(direction.start, rows[0]))[1]
        label = step.average.mean(direction, batch.given(direction)._replace(prior=prior))
        return batch._replace(sides=batch.sides | {direction.end: label})

    rows = loader.data.revealed.unpaired[direction.start]
    return pooled(step, "sources", rows, create, min(LABELLED_CROPS, _most(step, direction)))


def _most(step: Step, direction: Direction) -> float:
    slow = step.cached("slow", lambda: PRETRAINED in step.average.ensemble(direction).used)
    return PRETRAINED_CROPS if slow else np.inf
