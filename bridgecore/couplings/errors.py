"""The coupling of a bridge that starts from an estimate."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.couplings.base import Coupling
from bridgecore.modalities.domains import SIDES, Direction
from bridgecore.step import Step


@dataclass(frozen=True)
class HeldOutErrors(Coupling, name="errors"):
    """Each pair's context, with the latent of the error of a fit that did not see it. The errors
    on pairs that an estimate has memorised are too small, and would give overconfident draws."""

    paired = True

    def draw(self, step: Step, direction: Direction, count: int) -> Batch:
        known, others = step.cached(("errors", direction), lambda: _sorted(step, direction))
        drawn = step.rng.integers(len(known[0]) + len(others), size=count)
        new = drawn >= len(known[0])
        parts = [[each[torch.from_numpy(drawn[~new])] for each in known]]
        if new.any():
            parts.append(_encoded(step, direction, others[drawn[new] - len(known[0])]))
        return Batch(
            dict(zip(direction.value, map(torch.cat, zip(*parts, strict=True)), strict=True))
        )


def _sorted(step: Step, direction: Direction) -> tuple[list[Tensor], np.ndarray]:
    """The training pairs that the estimate was fitted to, encoded; and the others, unless they are
    related to those."""
    data, at = step.loader.data, SIDES.index(direction.start)
    pairs = data.train.pairs
    fitted = np.isin(pairs[:, at], step.loader.held_out[direction.end].rows.numpy())
    related = fitted.copy()
    if not fitted.all() and data.groups:
        groups = data.groups[direction.start][pairs[:, at]]
        related |= np.isin(groups, groups[fitted & (groups >= 0)])
    blocks = np.array_split(pairs[fitted], 1 + fitted.sum() // 512)
    parts = [_encoded(step, direction, block) for block in blocks]
    return list(map(torch.cat, zip(*parts, strict=True))), pairs[~related]


@torch.no_grad()
def _encoded(step: Step, direction: Direction, pairs: np.ndarray) -> list[Tensor]:
    estimate, batch = step.translator.estimates[direction.end], step.loader.pairs(pairs)
    with torch.autocast(step.device.type, enabled=False):
        given = step.loader.guessed(step.translator, direction, batch)
        assert given.guess is not None
        latents = estimate.errors.encode(
            given.guess, batch.known(direction.end, batch.sides[direction.end], torch.nan)
        )
        return [estimate.context(given.stacked()), latents]
