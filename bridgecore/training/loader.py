"""Turns stored rows into batches: the same window and flip on every side."""

import copy
import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.codecs.base import Codec
from bridgecore.codecs.pretrained import FrozenCodec
from bridgecore.data.simulations import Window
from bridgecore.data.supervision import Supervision
from bridgecore.devices import upload
from bridgecore.estimates.estimate import HeldOut
from bridgecore.estimates.pictures.ensemble import PRETRAINED, Ensemble
from bridgecore.modalities.domains import SIDES, Direction
from bridgecore.model.translator import Translator
from bridgecore.networks.base import Given
from bridgecore.scenes import boxes, corners_at, mirrored_boxes, survey, survey_step, within
from bridgecore.training.latent_cache import LatentCache

PROBE_MOST = 1024
#: A frozen codec is slow, so its probes are this many times smaller.
FROZEN_COST = 4


class Loader:
    """Reads the rows that a coupling picks, as scaled tensors on the device."""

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
        self.fresh = data.simulation is not None
        self.kept = {
            side: LatentCache(codec, data.samples[side], data.cache)
            for side, codec in codecs.items()
            if isinstance(codec, FrozenCodec)
        }
        self.resident: dict[str, Tensor] = {}
        #: By the side that an estimate ends at.
        self.held_out: dict[str, HeldOut] = {}
        self._surveys: dict[tuple[Direction, int], Tensor] = {}

    def with_crop(self, crop: int) -> "Loader":
        """One for other windows of the same data, which flips nothing."""
        return Loader(self.data, self.codecs, self.data.task.windows(crop), flip=False)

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
        pairs, and each source is simulated anew."""
        if "source" in rows and "guide" in self.data.samples:
            rows = rows | {"guide": rows["source"]}
        if not self.data.task.modality.windowed:
            batch = self._scaled({s: self._whole(s, each, rng) for s, each in rows.items()})
            return self._flipped(batch, rng) if rng and self.flip else batch
        count = len(next(iter(rows.values())))
        place = rng.random((count, 2)) if rng else np.full((count, 2), 0.5)
        flips = rng.random(count) < 0.5 if rng and self.flip else np.zeros(count, bool)
        corners = {side: self._corners(side, each, place) for side, each in rows.items()}
        device = self.codecs["target"].scaling.scale.device
        # A frozen codec would have to encode every fresh picture.
        if fresh and rng and not self.kept:
            cuts = self._simulated(rows, corners, rng)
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
        count = min(max(len(rows), task.modality.probe_size), max(4, values // size), most)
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
        return samples.domain.modality.draw(samples, rows, rng) if rng else samples.usual(rows)

    def _flipped(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """Half of these whole samples, if their modality may be flipped."""
        if (axis := self.data.task.modality.mirror_axis) is None:
            return batch
        values = next(iter(batch.sides.values()))
        flips = upload(rng.random(len(values)) < 0.5, values.device)
        chosen = flips.view(-1, *[1] * (values.ndim - 1))
        flipped = batch.mapped(lambda each: torch.where(chosen, each.flip(2 + axis), each))
        return flipped._replace(mirrored=flips.float())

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

    def _simulated(
        self, rows: dict[str, np.ndarray], corners: dict[str, np.ndarray], rng: np.random.Generator
    ) -> dict[str, list[np.ndarray]]:
        data, made = self.data, []
        assert data.simulation
        guides = self._cuts("guide", rows["guide"], corners["guide"])
        for row, corner, guide in zip(rows["target"], corners["target"], guides, strict=True):
            depth, area = data.depth[row] if data.depth else None, self._area("target", corner)
            made.append(data.simulation.draw(data.samples["target"][row], guide, depth, area, rng))
        return {side: [each[side] for each in made] for side in rows}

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
