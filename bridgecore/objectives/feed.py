"""Turns stored rows into batches: the same window and flip on every side."""

import copy
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.codecs.base import Codec
from bridgecore.codecs.pretrained import FrozenCodec
from bridgecore.data.domains import SIDES, Direction, Task
from bridgecore.data.haze import Window
from bridgecore.data.supervision import Supervision
from bridgecore.metrics.image import patches
from bridgecore.networks.base import Given
from bridgecore.objectives.kept import KeptLatents

#: A probe of few samples is repeated up to the least, with other windows and noise.
PROBE_LEAST = {"image": 16, "mixed": 16, "vector": 256}
PROBE_MOST = 1024
#: A frozen codec is slow, so its probes are this many times smaller.
FROZEN_COST = 4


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

    @staticmethod
    def joined(parts: "list[Batch]") -> "Batch":
        if len(parts) == 1:
            return parts[0]
        sides = {side: torch.cat([part.sides[side] for part in parts]) for side in parts[0].sides}
        flags = [part.mirrored for part in parts if part.mirrored is not None]
        return Batch(sides, torch.cat(flags) if flags else None)

    def given(self, direction: Direction) -> Given:
        guide = self.sides.get("guide") if direction is Direction.FORWARD else None
        return Given(self.sides[direction.start], guide, self.mirrored)


def as_points(latents: Tensor, count: int = 2048) -> Tensor:
    """A batch as rows to compare distributions by: vectors, or patches with their detail tripled,
    since brightness would otherwise drown out texture. Views and voxels count whole, coarsely."""
    if latents.ndim == 5:
        x, y, z = (min(n, 8) for n in latents.shape[2:])
        latents = F.adaptive_avg_pool3d(latents, (x, y, z)).flatten(1)
    if latents.ndim == 2:
        return latents.cpu()
    generator = torch.Generator().manual_seed(0)
    rows = patches(latents.cpu(), math.ceil(count / len(latents)), generator)
    planes = rows.unflatten(1, (latents.shape[1], -1))
    points: Tensor = (3 * planes - 2 * planes.mean(2, keepdim=True)).flatten(1)
    return points[torch.randperm(len(points), generator=generator)]


def plan_windows(task: Task, crop: int) -> dict[str, tuple[int, ...]]:
    """The largest windows within `crop` that fit every picture and show one area on all sides."""
    if task.kind != "image":
        return {side: domain.size for side, domain in task.domains.items()}
    counts = []
    for axis in range(len(task.source_unit)):
        fits = (min(task.domains[s].size[axis], crop) // task.unit(s)[axis] for s in SIDES)
        counts.append(max(1, min(fits)))
    return {side: tuple(np.multiply(counts, task.unit(side)).tolist()) for side in task.domains}


class Feed:
    def __init__(
        self,
        data: Supervision,
        codecs: Mapping[str, Codec],
        windows: dict[str, tuple[int, ...]],
        flip: bool,
    ) -> None:
        self.data, self.codecs, self.windows, self.flip = data, codecs, windows, flip
        self.fresh = data.haze is not None
        self.kept = {
            side: KeptLatents(codec, data.samples[side], data.cache)
            for side, codec in codecs.items()
            if isinstance(codec, FrozenCodec)
        }

    def pairs(self, pairs: np.ndarray, rng: np.random.Generator | None = None) -> Batch:
        return self.batch(dict(zip(SIDES, pairs.T, strict=True)), rng, self.fresh)

    def batch(
        self,
        rows: dict[str, np.ndarray],
        rng: np.random.Generator | None = None,
        fresh: bool = False,
    ) -> Batch:
        """Without `rng`, windows are central and nothing is flipped. With `fresh`, the rows are
        pairs, and each source is its target under new haze."""
        if "source" in rows and "guide" in self.data.samples:
            rows = rows | {"guide": rows["source"]}
        if self.data.task.kind != "image":
            return Batch({s: self.codecs[s].read(self._whole(s, r, rng)) for s, r in rows.items()})
        count = len(next(iter(rows.values())))
        place = rng.random((count, 2)) if rng else np.full((count, 2), 0.5)
        flips = rng.random(count) < 0.5 if rng and self.flip else np.zeros(count, bool)
        pictures = {
            s: [self.kept.get(s, self.data.samples[s])[row] for row in each]
            for s, each in rows.items()
        }
        areas = {side: self._areas(side, each, place) for side, each in pictures.items()}
        cuts = {
            s: [p[area] for p, area in zip(each, areas[s], strict=True)]
            for s, each in pictures.items()
        }
        # A frozen codec would have to encode every fresh picture.
        if fresh and rng and (haze := self.data.haze) and not self.kept:
            for at, (row, area) in enumerate(zip(rows["target"], areas["target"], strict=True)):
                clean, depth = (
                    haze.retone(pictures["target"][at], rng),
                    self.data.depth[row] if self.data.depth else None,
                )
                cuts["source"][at], cuts["target"][at] = (
                    haze.apply(clean, depth, rng, window=area),
                    clean[area],
                )
                cuts["guide"][at] = haze.retone(cuts["guide"][at], rng)
        sides = {side: self._read(side, each, flips) for side, each in cuts.items()}
        return Batch(sides, torch.from_numpy(flips).to(next(iter(sides.values()))))

    def probe(
        self, rows: np.ndarray, side: str | None, values: int, most: int = PROBE_MOST
    ) -> Batch:
        """A fixed, unflipped batch for measuring: the first rows of a side, or for None of pairs.

        Its largest side would hold about `values` values.
        """
        task = self.data.task
        size = max(math.prod(self.windows[s]) * task.domains[s].channels for s in SIDES)
        size *= FROZEN_COST if self.kept else 1
        count = min(max(len(rows), PROBE_LEAST[task.kind]), max(4, values // size), most)
        rows, rng = rows[np.arange(count) % len(rows)], np.random.default_rng(0)
        plain = copy.copy(self)
        plain.flip = plain.fresh = False
        return plain.pairs(rows, rng) if side is None else plain.batch({side: rows}, rng)

    def _whole(self, side: str, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        samples = self.data.samples[side]
        if samples.uniform or not rng:
            return samples.usual(rows)
        count = self.windows[side][0]
        chosen = (np.sort(rng.permutation(len(samples[row]))[:count]) for row in rows)
        return np.stack(
            [samples[r][np.resize(c, count)] for r, c in zip(rows, chosen, strict=True)]
        )

    def _areas(self, side: str, pictures: list[np.ndarray], place: np.ndarray) -> list[Window]:
        unit = np.array((1, 1) if self.kept else self.data.task.unit(side))
        height, width = self.codecs[side].space.size if self.kept else self.windows[side]
        # Corners lie on whole units, so that both ends of a pair get the same area.
        choices = (np.array([each.shape[:2] for each in pictures]) - (height, width)) // unit + 1
        corners = (place * choices).astype(int) * unit
        return [(slice(top, top + height), slice(left, left + width)) for top, left in corners]

    def _read(self, side: str, cuts: list[np.ndarray], flips: np.ndarray) -> Tensor:
        codec = self.codecs[side]
        batch = np.stack(
            [cut[:, ::-1] if flip else cut for cut, flip in zip(cuts, flips, strict=True)]
        )
        if self.kept:
            return torch.from_numpy(batch).to(codec.scaling.scale.device).movedim(-1, 1)
        return codec.read(batch)
