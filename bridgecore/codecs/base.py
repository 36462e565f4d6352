"""What every codec offers: stored samples ↔ data ↔ latents.

`read` and `write` never change in training, so batches are drawn, matched and validated as data.
`encode` and `decode` may be learnt.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.codecs.familiarity import Familiarity
from bridgecore.codecs.scaling import Scaling
from bridgecore.codecs.speckle import Speckle
from bridgecore.modalities.base import Modality
from bridgecore.modalities.domains import Domain
from bridgecore.settings import Choice

Size = tuple[int, ...]


class Space(NamedTuple):
    """The shape of one sample's latent."""

    channels: int
    size: Size


class Side(NamedTuple):
    """What a codec is built for."""

    domain: Domain
    #: The size of its samples in training.
    window: Size
    #: For pictures, the enlargement that brings this side to the finer side's scale.
    zoom: tuple[Fraction, ...]
    #: The other side's latent, for a codec that takes its shape from there.
    partner: Space | None = None

    def zoomed(self, size: Size) -> Size:
        return tuple(round(n * k) for n, k in zip(size, self.zoom, strict=True))


class Codec(nn.Module):
    """The base class is the identity: latents are the scaled data."""

    #: Whether `read` runs a frozen network, whose results are worth keeping.
    frozen: ClassVar[bool] = False

    def __init__(self, design: "CodecDesign", side: Side) -> None:
        super().__init__()
        self.side, self.domain, self.space = side, side.domain, design.space(side)
        self.learnt = design.learnt
        self.scaling, self.familiarity = Scaling(side.domain), Familiarity(side.domain.channels)
        self.speckle = Speckle() if side.domain.sensor else None

    @property
    def lossy(self) -> bool:
        return self.learnt or self.frozen

    @property
    def bounded(self) -> bool:
        """Whether latents are known to lie in [−1, 1]."""
        return self.scaling.bounded and not self.lossy

    def read(self, samples: np.ndarray | Tensor) -> Tensor:
        return self.scaling.read(samples)

    def encode(self, data: Tensor) -> Tensor:
        """Scaled (B, C, *size) data → latents of (B, `space.channels`, *`space.size`)."""
        return data

    def encode_gaps(self, gaps: Tensor, latents: Tensor) -> Tensor:
        """Which latent values are missing: a picture's cells, if most of their area is."""
        if not self.domain.modality.windowed or latents.ndim != gaps.ndim:  # no cell has a place
            return torch.zeros_like(latents, dtype=torch.bool)
        shares = F.interpolate(gaps.float().mean(1, keepdim=True), latents.shape[2:], mode="area")
        return (shares > 0.5).expand_as(latents)

    def decode(self, latents: Tensor, size: Size) -> Tensor:
        """Latents → scaled data of (B, C, *size)."""
        return latents

    def clip(self, data: Tensor) -> Tensor:
        """Data within the range that stored samples can have."""
        return data.clamp(-1, 1) if self.scaling.bounded and not self.frozen else data

    def finish(self, data: Tensor, size: Size) -> Tensor:
        """Data as scaled samples, of the stored `size`."""
        return data

    def write(self, data: Tensor, size: Size) -> np.ndarray:
        return self.scaling.write(self.finish(data, size))

    def render(self, latents: Tensor, size: Size) -> Tensor:
        """Pictures in about [−1, 1], with gradients."""
        return self.decode(latents, size)

    def features(self, pictures: Tensor) -> list[Tensor]:
        """Maps to compare pictures by. Without a network, they are steps at three scales."""
        levels = (F.avg_pool2d(pictures, side, ceil_mode=True) for side in (1, 2, 4))
        return [torch.cat([x - x.roll(1, 2), x - x.roll(1, 3)], 1) for x in levels]


@dataclass(frozen=True)
class CodecDesign(Choice, module="codecs"):
    """A codec's settings."""

    #: The modalities that it takes. None stands for all.
    takes: ClassVar[tuple[str, ...] | None] = None
    #: Whether it takes its latent's shape from the other side.
    follows: ClassVar[bool] = False
    #: Whether `encode` and `decode` have weights to train.
    learnt: ClassVar[bool] = False

    def accepts(self, modality: Modality) -> bool:
        return modality.is_among(self.takes)

    def pinned(self) -> "CodecDesign":
        """These settings, with whatever they name outside the run looked up and recorded."""
        return self

    def space(self, side: Side) -> Space:
        """The shape of a latent, for a sample of the training size."""
        raise NotImplementedError

    def create(self, side: Side) -> Codec:
        raise NotImplementedError


@dataclass(frozen=True)
class Identity(CodecDesign, name="identity"):
    def accepts(self, modality: Modality) -> bool:
        return not modality.unordered

    def space(self, side: Side) -> Space:
        return Space(side.domain.channels, side.window)

    def create(self, side: Side) -> Codec:
        return Codec(self, side)
