"""Objectives that train codecs.

A bridge's loss is least when both encoders give a constant. So it never reaches the encoder of
its own target unless asked to, and that encoder learns only from losses on decoded data.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.batch import Batch
from bridgecore.losses.base import Objective
from bridgecore.losses.denoising import Denoising
from bridgecore.metrics.errors import mse
from bridgecore.metrics.perceptual import load_lpips
from bridgecore.modalities.domains import Direction
from bridgecore.settings import Positive, Share, Weight
from bridgecore.step import Step

Distance = Literal["mse", "lpips"]


@dataclass(frozen=True)
class Reconstruction(Objective, name="reconstruction"):
    """The direction's output side through its own codec."""

    trains_codecs = True
    distance: Distance = "mse"

    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        total, translator = batch.sides[direction.end].new_zeros(1), step.translator
        # With one direction, nothing else would train the input's codec.
        both = len(translator.directions) == 2
        for side in translator.task.inputs(direction.opposite) if both else batch.sides:
            if (codec := step.translator.codec(side)).learnt:
                data = batch.sides[side]
                total = total + _decoded_error(step, side, codec.encode(data), batch, self.distance)
        return total


@dataclass(frozen=True)
class Predictive(Denoising, name="predictive"):
    """LDDBM's three losses on one draw: the bridge's, its estimate decoded, and InfoNCE."""

    trains_codecs = True
    predictive: Weight = 1.0
    contrastive: Weight = 0.0
    #: Ours: the target's own latent, decoded.
    reconstruction: Weight = 0.0
    distance: Distance = "mse"
    temperature: Positive = 0.07
    #: Let the bridge's loss move its target too, as LDDBM's code does. This invites collapse.
    moving_target: bool = False
    #: Ours: the share of samples that see only some of their views.
    fewer_views: Share = 0.0

    def loss(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        start, end = direction.value
        if self.fewer_views and step.translator.codec(start).domain.modality.unordered:
            batch = batch._replace(
                sides=batch.sides | {start: self._thin(step, batch.sides[start])}
            )
        still = not (self.moving_target or self.contrastive or self.reconstruction)
        latents = step.encode(batch, batch.sides.keys() - {end} if still else batch.sides)
        target = latents.sides[end]
        fixed = latents.sides | {end: target if self.moving_target else target.detach()}
        total, estimate = self.attempt(step, direction, latents._replace(sides=fixed))
        if step.translator.codec(end).learnt:
            for weight, latent in ((self.predictive, estimate), (self.reconstruction, target)):
                if weight:
                    total = total + weight * _decoded_error(step, end, latent, batch, self.distance)
        if self.contrastive:
            source = step.translator.bridge(direction).anchor(latents.sides[start])
            losses = info_nce(step.whole(source), step.whole(target), self.temperature)
            total = total + self.contrastive * losses.mean()
        return total

    def _thin(self, step: Step, views: Tensor) -> Tensor:
        """The kept views are repeated, which a mean over views does not notice."""
        count, _, most = views.shape[:3]

        def draw(total: int) -> np.ndarray:
            chosen = np.tile(np.arange(most), (total, 1))
            for row in np.flatnonzero(step.rng.random(total) < self.fewer_views):
                kept = step.rng.permutation(most)[: step.rng.integers(most) + 1]
                chosen[row] = np.resize(kept, most)
            return chosen

        chosen = step.each(count, draw)
        return views[np.arange(count)[:, None], :, chosen].transpose(1, 2)


def info_nce(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Per sample: each must pick its partner out of the batch by cosine, both ways."""
    with torch.autocast(first.device.type, enabled=False):
        logits = F.normalize(first.flatten(1)) @ F.normalize(second.flatten(1)).T / temperature
    return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal() / 2


def _decoded_error(step: Step, side: str, latents: Tensor, batch: Batch, how: Distance) -> Tensor:
    codec, data = step.translator.codec(side), batch.sides[side]
    decoded = batch.excused(side, codec.decode(latents, tuple(data.shape[2:])))
    if how == "lpips" and codec.domain.modality.windowed:
        return load_lpips(step.device)(decoded / 2 + 0.5, data / 2 + 0.5)
    return mse(decoded, data)
