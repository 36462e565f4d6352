"""SDB's marginal matching: each target trains with the best of K random sources."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from bridgecore.batch import Batch, Draw
from bridgecore.couplings.base import Coupling
from bridgecore.losses.denoising import Denoising
from bridgecore.modalities.domains import Direction
from bridgecore.settings import Count
from bridgecore.step import Step


@dataclass(frozen=True)
class WinnerTakesAll(Coupling, name="winner-takes-all"):
    candidates: Count = 8
    #: How often a source may win in one epoch. None is no limit.
    capacity: Count | None = 2
    #: Score at the time and noise that the winner then trains on, or at t = 1.
    scored_at: Literal["draw", "source"] = "draw"

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        start, end, rows = direction.start, direction.end, step.loader.data.train
        sources, targets = rows.marginal(start), rows.marginal(end)
        count = min(count, len(sources))
        wins = step.memory.setdefault(f"wins.{start}", torch.zeros(len(sources)).int()).numpy()
        free = np.flatnonzero(wins < (self.capacity or np.inf))
        # An epoch is as many draws as there are targets, or until too few sources are left.
        if wins.sum() >= len(targets) or len(free) < count:
            wins[:], free = 0, np.arange(len(sources))
        # No source is a candidate twice in a batch, so none can exceed its capacity.
        each = min(self.candidates, len(free) // count)
        candidates = step.rng.choice(free, (count, each), replace=False)
        drawn = step.loader.batch({end: step.rng.choice(targets, count)}, step.rng)
        target = drawn.sides[end]
        offered = step.loader.batch({start: sources[candidates.ravel()]}, step.rng).sides[start]
        bridge, best = step.translator.bridge(direction), np.zeros(count, np.int64)
        scoring = Denoising(at_source=float(self.scored_at == "source"))
        latents = step.encode(Batch({start: offered, end: target})).sides
        draw = scoring.draw(step, bridge, latents[end])
        if each > 1:
            with torch.no_grad():
                targets_again, *draws = (
                    x.repeat_interleave(each, 0) for x in (latents[end], *draw)
                )
                trial = Batch({start: latents[start], end: targets_again}, draw=Draw(*draws))
                best = (
                    scoring.attempt(step, direction, trial)[0]
                    .view(count, each)
                    .argmin(1)
                    .cpu()
                    .numpy()
                )
            # Older PyTorch would reuse the weights just cast without gradients.
            torch.clear_autocast_cache()
        winners = np.arange(count) * each + best
        wins[candidates.ravel()[winners]] += 1
        sides = {start: offered[winners], end: target}
        return Batch(sides, draw=draw if self.scored_at == "draw" else None, gaps=drawn.gaps)
