"""Turns stored rows into batches: the same window and flip on every side."""

import copy
import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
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
from bridgecore.devices import upload
from bridgecore.estimates.estimate import HeldOut
from bridgecore.estimates.pictures.ensemble import PRETRAINED, Ensemble
from bridgecore.metrics.image import patches
from bridgecore.model.translator import Translator
from bridgecore.networks.base import Given
from bridgecore.objectives.kept import KeptLatents
from bridgecore.scenes import boxes, survey, survey_step, within

#: A probe of few samples is repeated up to the least, with other windows and noise.
PROBE_LEAST = {"image": 16, "mixed": 16, "vector": 256}
PROBE_MOST = 1024
#: A frozen codec is slow, so its probes are this many times smaller.
FROZEN_COST = 4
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
    if latents.ndim == 2:
        return latents.cpu()
    generator = torch.Generator().manual_seed(0)
    rows = patches(latents.cpu(), math.ceil(count / len(latents)), generator)
    planes = rows.unflatten(1, (latents.shape[1], -1))
    points: Tensor = (3 * planes - 2 * planes.mean(2, keepdim=True)).flatten(1)
    return points[torch.randperm(len(points), generator=generator)]


def plan_windows(task: Task, crop: int | None) -> dict[str, tuple[int, ...]]:
    """The largest windows within `crop` that fit every picture and show one area on all sides."""
    if task.kind != "image" or crop is None:
        return {side: domain.size for side, domain in task.domains.items()}
    counts = []
    for axis in range(len(task.source_unit)):
        fits = (min(task.domains[s].size[axis], crop) // task.unit(s)[axis] for s in SIDES)
        counts.append(max(1, min(fits)))
    return {side: tuple(np.multiply(counts, task.unit(side)).tolist()) for side in task.domains}


def corners_at(
    place: np.ndarray, sizes: np.ndarray, window: tuple[int, ...], unit: np.ndarray, overhang: float
) -> np.ndarray:
    """The top left corners of windows at `place`, which runs from 0 to 1 along each axis."""
    room, over = (sizes - window) // unit, (overhang * (window // unit)).astype(int)
    return ((place * (room + 2 * over + 1)).astype(int) - over).clip(0, room) * unit


def mirrored_boxes(places: np.ndarray, flips: np.ndarray) -> np.ndarray:
    """Where flipped windows lie in their flipped pictures."""
    signs = np.array([1, -1, 1, -1], np.float32)
    return np.where(flips[:, None], places[:, [0, 3, 2, 1]] * signs, places)


class Feed:
    def __init__(
        self,
        data: Supervision,
        codecs: Mapping[str, Codec],
        windows: dict[str, tuple[int, ...]],
        flip: bool,
        overhang: float = 0.0,
    ) -> None:
        """A window may be drawn with this share of it over an edge, and is then pushed back. Pixels
        at the edges are otherwise hardly seen."""
        self.overhang = overhang
        self.data, self.codecs, self.windows, self.flip = data, codecs, windows, flip
        self.fresh = data.haze is not None
        self.kept = {
            side: KeptLatents(codec, data.samples[side], data.cache)
            for side, codec in codecs.items()
            if isinstance(codec, FrozenCodec)
        }
        self.resident: dict[str, Tensor] = {}
        #: By the side that an estimate ends at.
        self.held_out: dict[str, HeldOut] = {}
        self._surveys: dict[tuple[Direction, int], Tensor] = {}

    def settle_on(self, device: torch.device, room: int) -> None:
        """Keep each side on the device, as stored, if it fits. The others stream from the store."""
        for side, samples in self.data.samples.items():
            plain = samples.domain.dtype in ("uint8", "bool", "float32") and not self.kept
            if plain and samples.uniform and samples.values.nbytes <= room:
                self.resident[side] = upload(samples.take(np.arange(len(samples))), device)

    def pairs(self, pairs: np.ndarray, rng: np.random.Generator | None = None) -> Batch:
        batch = self.batch(dict(zip(SIDES, pairs.T, strict=True)), rng, self.fresh)
        return batch._replace(pairs=pairs)

    def guessed(self, translator: Translator, direction: Direction, batch: Batch) -> Given:
        """A batch's inputs. Where an estimate has seen their pairs, held-out guesses come along."""
        given = batch.given(direction)
        if translator.ensembles and batch.pairs is not None:
            rows, ensemble = (
                batch.pairs[:, SIDES.index(direction.start)],
                translator.ensemble(direction),
            )
            given = self.placed(direction, batch, rows).given(direction)
            if PRETRAINED in ensemble.used:
                given = given._replace(prior=self.priors(ensemble, rows))
        if batch.pairs is None or not (held_out := self.held_out.get(direction.end)):
            return given
        starts = torch.from_numpy(batch.pairs[:, SIDES.index(direction.start)])
        estimate = translator.estimates[direction.end]
        return given._replace(guess=held_out.guess(estimate, starts, given.stacked()))

    def placed(self, direction: Direction, batch: Batch, rows: np.ndarray) -> Batch:
        """With the scenes of its inputs, which are of these rows."""
        for row in set(rows.tolist()):
            if (direction, row) not in self._surveys:
                wholes = [self.sparse(side, row) for side in self.data.task.inputs(direction)]
                self._surveys[direction, row] = survey(torch.cat(wholes, 1))
        scenes = torch.cat([self._surveys[direction, row] for row in rows.tolist()])
        return batch._replace(scene=within(scenes, upload(np.asarray(batch.boxes), scenes.device)))

    def priors(self, ensemble: Ensemble, rows: np.ndarray) -> Tensor:
        """Its head's estimate for each of these input rows. A repeated row is read once."""
        distinct, back = np.unique(rows, return_inverse=True)
        wholes = (self.sparse(ensemble.way.start, row) for row in distinct)
        return ensemble.head.each(map(ensemble.head.dino, wholes))[back]

    def sparse(self, side: str, row: int) -> Tensor:
        """A whole picture, as a survey reads it."""
        picture = self.data.samples[side][row]
        step = survey_step(picture.shape[:2])
        return self.codecs[side].read(picture[None, ::step, ::step])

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
            return self._scaled({side: self._whole(side, each, rng) for side, each in rows.items()})
        count = len(next(iter(rows.values())))
        place = rng.random((count, 2)) if rng else np.full((count, 2), 0.5)
        flips = rng.random(count) < 0.5 if rng and self.flip else np.zeros(count, bool)
        corners = {side: self._corners(side, each, place) for side, each in rows.items()}
        device = self.codecs["target"].scaling.scale.device
        # A frozen codec would have to encode every fresh picture.
        if fresh and rng and not self.kept:
            cuts = self._hazed(rows, corners, rng)
        else:
            cuts = {s: self._cuts(s, rows[s], corners[s]) for s in rows if s not in self.resident}
        stored = {
            side: np.stack([c[:, ::-1] if f else c for c, f in zip(cuts[side], flips, strict=True)])
            if side in cuts
            else self._gather(side, rows[side], corners[side], flips)
            for side in rows
        }
        side = next(iter(rows))
        sizes = self.data.samples[side].shapes[rows[side], :2]
        places = mirrored_boxes(boxes(corners[side], self._window(side), sizes), flips)
        return self._scaled(stored)._replace(mirrored=upload(flips, device).float(), boxes=places)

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

    def _whole(
        self, side: str, rows: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray | Tensor:
        samples = self.data.samples[side]
        if side in self.resident:
            return self.resident[side][upload(rows, self.resident[side].device)]
        if samples.uniform or not rng:
            return samples.usual(rows)
        count = self.windows[side][0]
        chosen = (np.sort(rng.permutation(len(samples[row]))[:count]) for row in rows)
        return np.stack(
            [samples[r][np.resize(c, count)] for r, c in zip(rows, chosen, strict=True)]
        )

    def _window(self, side: str) -> tuple[int, ...]:
        return self.codecs[side].space.size if self.kept else self.windows[side]

    def _corners(self, side: str, rows: np.ndarray, place: np.ndarray) -> np.ndarray:
        """They lie on whole units, so that both ends of a pair get the same area."""
        unit, sizes = np.array(self.data.task.unit(side)), self.data.samples[side].shapes[rows, :2]
        if self.kept:
            unit, sizes = np.ones(2, int), np.array([self.kept[side][r].shape[:2] for r in rows])
        return corners_at(place, sizes, self._window(side), unit, self.overhang)

    def _area(self, side: str, corner: np.ndarray) -> Window:
        (top, left), (height, width) = corner, self._window(side)
        return slice(top, top + height), slice(left, left + width)

    def _cuts(self, side: str, rows: np.ndarray, corners: np.ndarray) -> list[np.ndarray]:
        pictures = self.kept.get(side, self.data.samples[side])
        # Copies, so that the store's pages can be handed back on the way.
        return [pictures[r][self._area(side, c)].copy() for r, c in zip(rows, corners, strict=True)]

    def _gather(
        self, side: str, rows: np.ndarray, corners: np.ndarray, flips: np.ndarray
    ) -> Tensor:
        """Windows and flips as one lookup on the device."""
        down, across = (corners[:, [at]] + np.arange(n) for at, n in enumerate(self.windows[side]))
        across = np.where(flips[:, None], across[:, ::-1], across)
        index = (rows[:, None, None], down[:, :, None], across[:, None])
        return self.resident[side][*(upload(each, self.resident[side].device) for each in index)]

    def _hazed(
        self, rows: dict[str, np.ndarray], corners: dict[str, np.ndarray], rng: np.random.Generator
    ) -> dict[str, list[np.ndarray]]:
        haze, cuts = self.data.haze, {side: list[np.ndarray]() for side in rows}
        assert haze
        guides = self._cuts("guide", rows["guide"], corners["guide"])
        for row, corner, guide in zip(rows["target"], corners["target"], guides, strict=True):
            clean, area = (
                haze.retone(self.data.samples["target"][row], rng),
                self._area("target", corner),
            )
            depth = self.data.depth[row] if self.data.depth else None
            cuts["source"].append(haze.apply(clean, depth, rng, window=area))
            cuts["target"].append(clean[area])
            cuts["guide"].append(haze.retone(guide, rng))
        return cuts

    def _scaled(self, stored: Mapping[str, np.ndarray | Tensor]) -> Batch:
        scalings = {side: self.codecs[side].scaling for side in stored}
        if self.kept:
            device = self.codecs["target"].scaling.scale.device
            sides = {s: upload(np.asarray(v), device).movedim(-1, 1) for s, v in stored.items()}
            holed = {s: v for s, v in sides.items() if scalings[s].domain.gaps}
            sides |= {side: values[:, :-1] for side, values in holed.items()}
            return Batch(
                sides, gaps={s: (v[:, -1:] > 0).expand_as(sides[s]) for s, v in holed.items()}
            )
        gaps = {s: each.gaps(stored[s]) for s, each in scalings.items() if each.domain.gaps}
        return Batch({side: self.codecs[side].read(v) for side, v in stored.items()}, gaps=gaps)
