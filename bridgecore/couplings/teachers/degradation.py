"""Invents sources for unpaired targets, by how the pairs' sources came from their targets.

Nothing here knows the task. Pairs may differ in exposure, blur or cast, so each gets a map of its
own; what that map leaves unexplained is the pair's noise. An invented source is a target through a
random pair's map, under a colour cast like the pairs', plus another pair's noise. Without the
noise, it would be too clean. With the pair's own, a student would tell the map by it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.couplings.crops import crop_loader, pooled
from bridgecore.estimates.pictures.ensemble import PAIRS
from bridgecore.modalities.domains import Direction
from bridgecore.pixel_maps import fit_each, local_features, map_pixels
from bridgecore.pixels import resize
from bridgecore.scenes import BOX, survey
from bridgecore.step import Step

#: The step's cache holds unpaired targets under this and their direction. They outlast a stage.
TARGETS = "targets"
MOST_PAIRS = 32
#: A map is moved towards another pair's, or away from it, by up to this share.
MIXING = 0.4


class Degradations(NamedTuple):
    """Of three kinds for each pair: the reverse network's output; a map of the target's local
    features; and a map of both. Each errs in its own way, so a student cannot lean on one."""

    #: (3, pairs, features + 1, C) and (3, pairs, C, H, W).
    maps: Tensor
    noises: Tensor
    #: (pairs, C): the logarithm of each source's gains over the mean map's, less their mean.
    casts: Tensor


def invented(
    step: Step, direction: Direction, rng: np.random.Generator, crop: tuple[Batch, Tensor]
) -> Batch:
    """A pair for one of `target_crop`'s."""
    maps, noises, casts = step.cached(("degradations", direction), lambda: _fit(step, direction))
    (batch, features), kind = crop, rng.integers(len(maps))
    (one, other, noisy), mixing = rng.integers(len(casts), size=3), rng.uniform(-MIXING, MIXING)
    weights, noise = maps[kind, one].lerp(maps[kind, other], mixing), noises[kind, noisy]
    noise = noise.flip(2) if step.loader.flip and rng.random() < 0.5 else noise
    # A normal draw with the casts' mean and covariance takes the place of the map's own.
    shares = casts.new_tensor(rng.standard_normal(len(casts)) / len(casts) ** 0.5)
    cast = casts.mean(0) + (shares[:, None] * (casts - casts.mean(0))).sum(0)
    cast = cast - casts[one].lerp(casts[other], mixing) * bool(kind)
    source = (map_pixels(features, weights) + noise + 1) * cast.exp()[:, None, None] - 1
    source = step.loader.codecs[direction.start].clip(source)
    assert batch.scene is not None
    scene = torch.cat([batch.scene[:, :BOX], survey(source)[:, BOX:]], 1)
    return Batch(batch.sides | {direction.start: source}, scene=scene, gaps=batch.gaps)


def target_crop(
    step: Step, direction: Direction, rows: np.ndarray, rng: np.random.Generator
) -> tuple[Batch, Tensor]:
    """An unpaired target, and its features."""
    loader = crop_loader(step)
    batch = loader.placed(direction.opposite, loader.batch({direction.end: rows}, rng), rows)
    return batch, _features(step, direction, batch)


def draw_invented(step: Step, direction: Direction) -> Batch:
    rows = step.loader.data.revealed.unpaired[direction.end]
    crop = pooled(
        step, (TARGETS, direction), rows, lambda r, rng: target_crop(step, direction, r, rng)
    )
    return invented(step, direction, step.rng, crop)


def _features(step: Step, direction: Direction, batch: Batch) -> Tensor:
    """Of the targets, at their sources' size: the reverse network's output, then local features."""
    reverse = step.average.ensemble(direction.opposite)
    given = reverse.aligned(batch.given(direction.opposite))
    made, member = reverse.candidate(PAIRS, given)[0], reverse.member(PAIRS)
    targets = resize(member.values(given).chunk(2, 1)[0], tuple(made.shape[2:]))
    features = torch.cat([made, local_features(targets / 2)], 1)
    return features.contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def _fit(step: Step, direction: Direction) -> Degradations:
    loader, pairs = crop_loader(step), step.loader.data.train.pairs[:MOST_PAIRS]
    batch = loader.pairs(pairs, np.random.default_rng(step.seed))
    rows = loader.data.train.paired(direction.end)[:MOST_PAIRS]
    features = _features(step, direction, loader.placed(direction.opposite, batch, rows))
    sources = batch.sides[direction.start]
    both, channels = fit_each(features, sources), sources.shape[1]
    network, local = torch.zeros_like(both), torch.zeros_like(both)
    network[:, :channels] = torch.eye(channels)
    local[:, channels:] = fit_each(features[:, channels:], sources)
    maps = torch.stack([network, local, both])
    made = [torch.cat(list(map(map_pixels, features.split(1), kind))) for kind in maps]
    usual = map_pixels(features, local.mean(0))
    true, mapped = ((each + 1).mean((2, 3)).clamp(min=0.01).log() for each in (sources, usual))
    casts = true - mapped
    return Degradations(maps, sources - torch.stack(made), casts - casts.mean(1, keepdim=True))
