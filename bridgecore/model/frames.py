"""Translates large pictures in overlapping tiles, so that memory stays bounded."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridgecore.bridges.noise import SampleNoise
from bridgecore.modalities.domains import Direction
from bridgecore.model.translator import Translator
from bridgecore.networks.base import Given
from bridgecore.pixels import resize
from bridgecore.scenes import boxes, survey_step, within

#: Output pixels a side. Codecs with networks need more memory for each.
TILE, LOSSY_TILE, OVERLAP = 1280, 512, 192
#: Tiles start on the networks' coarsest grid, and so compute what a whole frame would.
GRID = 32
#: An overview decides what is coarser than this many of its pixels.
OVERVIEW_CELL = 8
#: From data and noise to scaled pictures of the given size.
Sampler = Callable[[Given, SampleNoise, tuple[int, ...]], Tensor]


class _Span(NamedTuple):
    given: slice
    made: slice
    weight: Tensor


class Frames:
    """One batch of inputs, of which any number of draws may be taken."""

    def __init__(
        self,
        translator: Translator,
        direction: Direction,
        sample: Sampler,
        inputs: list[np.ndarray],
        precision: torch.autocast,
    ) -> None:
        self.translator, self.inputs, self.precision = translator, inputs, precision
        self.spec, self.direction, self.sample = translator.spec, direction, sample
        self.readers = [translator.codec(side).read for side in translator.task.inputs(direction)]
        self.lossy = translator.codec(direction.end).lossy

    def translate(self, noise: SampleNoise) -> Tensor:
        """Scaled outputs, on the CPU if there were several tiles."""
        given_size = self.inputs[0].shape[1:3]
        size = self.spec.task.output_size(self.direction, given_size)
        overview = self._overview(self.inputs, noise)
        spans, output = [self._spans(axis, given_size[axis], size[axis]) for axis in (0, 1)], None
        for rows, columns in product(*spans):
            part = (len(rows.weight), len(columns.weight))
            placed = noise.at((rows.made.start, columns.made.start), part)
            given = self._whole if part == size else self._tile(rows.given, columns.given)
            tile = resize(self.sample(given, placed, part), part)
            if part == size:
                output = tile
                break
            output = torch.zeros(*tile.shape[:2], *size) if output is None else output
            output[:, :, rows.made, columns.made] += tile.cpu() * rows.weight.outer(columns.weight)
        assert output is not None
        if overview is not None:
            coarse = tuple(max(1, n // OVERVIEW_CELL) for n in overview.shape[2:])
            for wanted, plane in zip(overview.split(1, 1), output.split(1, 1), strict=True):
                plane += resize(resize(wanted.to(plane), coarse) - resize(plane, coarse), size)
        return output

    @cached_property
    def _whole(self) -> Given:
        """Draws share its estimate."""
        given = self._read(*self.inputs)
        with self.precision, torch.no_grad():
            return self.translator.guessed(self.direction, given)

    @cached_property
    def _survey(self) -> tuple[Tensor, Tensor | None]:
        step = survey_step(self.inputs[0].shape[1:3])
        sparse = self._read(*(each[:, ::step, ::step] for each in self.inputs))
        return self.translator.ensemble(self.direction).surveyed(sparse.stacked())

    def _tile(self, rows: slice, columns: slice) -> Given:
        given = self._read(*(each[:, rows, columns] for each in self.inputs))
        if not self.translator.ensembles:
            return given
        (scene, prior), size = self._survey, self.inputs[0].shape[1:3]
        corner = np.array([[rows.start or 0, columns.start or 0]])
        box = scene.new_tensor(boxes(corner, given.source.shape[2:], np.array([size])))
        return given._replace(scene=within(scene, box), prior=prior)

    def _read(self, *parts: np.ndarray) -> Given:
        return Given(*(read(part) for read, part in zip(self.readers, parts, strict=True)))

    def _overview(self, inputs: list[np.ndarray], noise: SampleNoise) -> Tensor | None:
        """The translation of a copy that is little larger than a training window."""
        size = inputs[0].shape[1:3]
        ratio = self.spec.overview * min(self.spec.windows[self.direction.start]) / min(size)
        if not 0 < ratio < 1:
            return None
        small = tuple(round(n * ratio) for n in size)
        given = (resize(read(each), small) for read, each in zip(self.readers, inputs, strict=True))
        made = self.spec.task.output_size(self.direction, small)
        return self.sample(Given(*given), noise.at((0, 0), made), made)

    def _spans(self, axis: int, given: int, made: int) -> list[_Span]:
        """Their weights sum to 1. Each ignores its outer edge, where the network saw padding."""
        ours, theirs = (self.spec.task.unit(side)[axis] for side in self.direction.value)
        tile, overlap = (LOSSY_TILE if self.lossy else TILE), OVERLAP
        if not self.spec.network.local:
            tile = self.spec.windows[self.direction.end][axis]
            overlap = tile // 4
        if made <= tile or self.spec.whole:
            return [_Span(slice(given), slice(0, made), torch.ones(made))]
        grid = math.lcm(theirs, GRID)
        grid = grid if 2 * grid <= tile - overlap else theirs
        step, shared = max(1, (tile - overlap) // grid) * grid, math.ceil(overlap / theirs) * theirs
        starts, spans = range(0, max(1, made - shared), step), []
        for start in starts:
            stop = made if start == starts[-1] else start + step + shared
            place = torch.arange(stop - start) + 0.5
            rise, fall = ((2 * (place - at) / max(shared, 1) - 0.5).clamp(0, 1) for at in (0, step))
            weight = (rise if start else torch.ones_like(rise)) - fall * (start != starts[-1])
            source = slice(start // theirs * ours, given if stop == made else stop // theirs * ours)
            spans.append(_Span(source, slice(start, stop), weight))
        return spans
