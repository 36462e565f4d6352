"""A perceptual loss on a term's decoded drafts, and the rules that meter it.

DARB names what its rule decides. The equations and constants are ours.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore import ranks
from bridgecore.metrics.errors import l1
from bridgecore.metrics.perceptual import SMALLEST_SIDE, load_lpips
from bridgecore.metrics.weights import UnavailableError
from bridgecore.modalities.domains import Direction
from bridgecore.settings import Choice, Count, Positive, Share, Weight
from bridgecore.step import Step


@dataclass(frozen=True)
class Realism(Choice):
    """A rule for when, and how strongly, a perceptual loss acts. A subclass gives `loss`."""

    #: `auto` is LPIPS, or the codec's own features where LPIPS cannot be had.
    features: Literal["auto", "lpips", "codec"] = "auto"
    #: It acts on one step in `every`, and on at most this share of the batch. Through LPIPS, a
    #: sample costs twenty of a small bridge's.
    share: Share = 0.125
    every: Count = 4

    def loss(self, step: Step, direction: Direction, losses: Tensor) -> Tensor | float:
        """The weighted addition to the mean of `losses`, whose drafts the step holds."""
        return 0.0

    def _distance(self, step: Step, direction: Direction, allowed: np.ndarray) -> Tensor:
        """The mean over some of the allowed samples, which are counted across all ranks."""
        most = max(1, round(self.share * len(allowed)))
        picked = step.rng.permutation(np.flatnonzero(allowed))[:most]
        chosen = np.flatnonzero(step.each(len(step.draft[0]), lambda n: np.isin(range(n), picked)))
        drafts, truths = (latents[chosen] for latents in step.draft)
        lpips = self._uses_lpips(step, direction)
        if not len(chosen):
            return drafts.sum()
        # The average's codec takes no gradients, so this loss cannot bend the latent space.
        codec = step.average.codec(direction.end)
        made, real = (codec.render(z, codec.side.window) for z in (drafts, truths.detach()))
        if lpips:
            distances = load_lpips(step.device)(made / 2 + 0.5, real / 2 + 0.5)
        else:
            layers = zip(codec.features(made), codec.features(real), strict=True)
            distances = torch.stack([_feature_distance(*each) for each in layers]).sum(0)
        return distances.sum() * step.parts / len(picked)

    def _uses_lpips(self, step: Step, direction: Direction) -> bool:
        """Decided once, so that a resumed run keeps its loss."""
        if (key := f"realism.lpips.{direction.end}") not in step.memory:
            codec, cause = step.average.codec(direction.end), ""
            if self.features == "auto":
                try:
                    if min(codec.side.window) < SMALLEST_SIDE or codec.domain.channels not in (
                        1,
                        3,
                    ):
                        raise UnavailableError("it does not take these pictures")
                    load_lpips(step.device)
                except UnavailableError as error:
                    cause = f"Realism uses the codec's features in place of LPIPS: {error}."
                    step.notes["realism features"] = cause
            step.memory[key] = torch.tensor(self.features != "codec" and not cause)
        return bool(step.memory[key])


def _feature_distance(one: Tensor, other: Tensor) -> Tensor:
    one, other = (F.normalize(each.float(), dim=1, eps=0.1) for each in (one, other))
    return (one - other).square().sum(1).mean((1, 2))


@dataclass(frozen=True)
class NoRealism(Realism, name="none"):
    pass


@dataclass(frozen=True)
class FixedRealism(Realism, name="fixed"):
    """One schedule for both directions, on any sample."""

    onset: Share = 0.65
    weight: Weight = 0.03

    def loss(self, step: Step, direction: Direction, losses: Tensor) -> Tensor | float:
        if step.progress < self.onset or step.index % self.every:
            return 0.0
        distance = self._distance(step, direction, np.ones(len(losses) * step.parts, bool))
        step.record(f"realism/distance/{direction.label}", distance)
        return self.weight * distance


@dataclass(frozen=True)
class AdaptiveRealism(Realism, name="adaptive"):
    """One rule, applied to each direction, decides when, where and how strongly."""

    #: Reconstruction has settled once a window of steps improves on the last by under `threshold`.
    window: Count = 100
    threshold: Share = 0.01
    #: It never starts within this share of the budget.
    deferral: Share = 0.6
    #: Its gradient at the last output weight, as a share of the reconstruction's.
    budget: Weight = 0.5
    #: The ratio of the two gradients is probed once in this many acts, clipped, and averaged.
    period: Count = 10
    least: Positive = 1e-3
    most: Positive = 10.0
    smoothing: Share = 0.8

    def loss(self, step: Step, direction: Direction, losses: Tensor) -> Tensor | float:
        def state(name: str) -> Tensor:
            return step.memory.setdefault(f"realism.{name}.{direction.end}", torch.zeros(()))

        if not state("onset"):
            step.record(f"realism/weight/{direction.label}", torch.zeros(()))
            if self._settled(step, direction, losses):
                state("onset").fill_(step.index + 1)
                note = f"{direction.label}: realism started at step {step.index + 1:,}."
                step.notes[f"realism {direction.label}"] = note
            return 0.0
        if step.index % self.every:
            return 0.0
        # A draft that is still wrong in its layout would only be given a wrong texture.
        errors = step.whole(l1(*step.draft).detach()).cpu()
        quality, ratio, acted = state("quality"), state("ratio"), state("acted")
        quality.lerp_(errors.mean(), 1 / min(float(acted) + 1, self.window))
        allowed = (errors <= torch.maximum(quality, errors.min())).numpy()
        distance = self._distance(step, direction, allowed)
        if int(acted) % self.period == 0:
            probed = self._ratio(step, direction, losses.mean(), distance)
            ratio.lerp_(probed, 1 - self.smoothing * bool(acted))
        acted += 1
        step.record(f"realism/weight/{direction.label}", self.budget * ratio)
        step.record(f"realism/distance/{direction.label}", distance)
        step.record(f"realism/admitted/{direction.label}", torch.tensor(allowed.mean()).float())
        return self.budget * float(ratio) * distance

    def _settled(self, step: Step, direction: Direction, losses: Tensor) -> bool:
        sums = step.memory.setdefault(f"realism.sums.{direction.end}", torch.zeros(3))
        sums[:2] += torch.tensor([1, float(step.whole(losses.detach()).mean())])
        count, total, before = sums.tolist()
        if count < self.window:
            return False
        sums.copy_(torch.tensor([0, 0, total]))
        return bool(step.progress >= self.deferral and 0 < (1 - self.threshold) * before < total)

    def _ratio(self, step: Step, direction: Direction, *losses: Tensor) -> Tensor:
        weight = step.translator.bridge(direction).network.last_weight
        forces = [torch.autograd.grad(loss, weight, retain_graph=True)[0] for loss in losses]
        ranks.average(forces)
        return (forces[0].norm() / (forces[1].norm() + 1e-12)).clamp(self.least, self.most).cpu()
