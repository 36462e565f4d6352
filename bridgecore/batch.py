"""A batch of samples, as couplings draw it and losses read it."""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.metrics.image import patches
from bridgecore.modalities.domains import Direction
from bridgecore.networks.base import Given

_PER_SAMPLE = ("mirrored", "scene", "guess")


class Draw(NamedTuple):
    """The time and the noise of each sample's state."""

    t: Tensor
    noise: Tensor


class Batch(NamedTuple):
    """Samples by side, as data or as latents. A source brings its guide along."""

    sides: dict[str, Tensor]
    mirrored: Tensor | None = None
    #: Set by a coupling that chose its pairs for these very states.
    draw: Draw | None = None
    #: (B, 2) the stored rows, if these are revealed pairs.
    pairs: np.ndarray | None = None
    #: For windows of pictures, (B, 4) where each lies. An ensemble needs their whole scenes.
    boxes: np.ndarray | None = None
    scene: Tensor | None = None
    #: An ensemble's guess of each target.
    guess: Tensor | None = None
    #: For the sides that have missing values, where those are. `sides` has them filled in.
    gaps: Mapping[str, Tensor] = MappingProxyType({})

    @staticmethod
    def joined(parts: "list[Batch]") -> "Batch":
        if len(parts) == 1:
            return parts[0]
        sides = {side: torch.cat([part.sides[side] for part in parts]) for side in parts[0].sides}
        extras = {
            name: torch.cat(found)
            for name in _PER_SAMPLE
            if (found := [each for part in parts if (each := getattr(part, name)) is not None])
        }
        gaps = {
            side: torch.cat(
                [p.gaps.get(side, torch.zeros_like(p.sides[side]).bool()) for p in parts]
            )
            for side in {side for part in parts for side in part.gaps}
        }
        return Batch(sides, gaps=gaps)._replace(**extras)  # type: ignore[arg-type]

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """With every tensor changed, and without what names stored rows."""
        extras = {n: change(each) for n in _PER_SAMPLE if (each := getattr(self, n)) is not None}
        sides = {side: change(values) for side, values in self.sides.items()}
        draw = self.draw and Draw(*map(change, self.draw))
        gaps = {side: change(each) for side, each in self.gaps.items()}
        return Batch(sides, draw=draw, gaps=gaps)._replace(**extras)  # type: ignore[arg-type]

    def known(self, side: str, errors: Tensor, filler: float = 0.0) -> Tensor:
        """Errors against a side, without those against its missing values."""
        return errors.masked_fill(self.gaps[side], filler) if side in self.gaps else errors

    def excused(self, side: str, made: Tensor) -> Tensor:
        """Outputs that agree with a side wherever it is missing, so that no score sees those."""
        return self.sides[side].where(self.gaps[side], made) if side in self.gaps else made

    def given(self, direction: Direction) -> Given:
        guide = self.sides.get("guide") if direction is Direction.FORWARD else None
        return Given(self.sides[direction.start], guide, self.mirrored, self.guess, self.scene)


def as_points(latents: Tensor, count: int = 2048) -> Tensor:
    """A batch as rows to compare distributions by: vectors, or patches with their detail tripled,
    since brightness would otherwise drown out texture. Views and voxels count whole, coarsely."""
    if latents.ndim == 5:
        x, y, z = (min(n, 8) for n in latents.shape[2:])
        latents = F.adaptive_avg_pool3d(latents, (x, y, z)).flatten(1)
    if latents.ndim < 4:
        return latents.flatten(1).cpu()
    generator = torch.Generator().manual_seed(0)
    rows = patches(latents.cpu(), math.ceil(count / len(latents)), generator)
    planes = rows.unflatten(1, (latents.shape[1], -1))
    points: Tensor = (3 * planes - 2 * planes.mean(2, keepdim=True)).flatten(1)
    return points[torch.randperm(len(points), generator=generator)]
