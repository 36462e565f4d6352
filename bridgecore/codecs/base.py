"""What every codec offers: stored samples ↔ data ↔ latents.

`read` and `write` never change in training, so batches are drawn, matched and validated as data.
`encode` and `decode` may be learnt.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from bridgecore.codecs.scaling import Scaling
from bridgecore.data.domains import Domain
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
        self.scaling = Scaling(side.domain)

    @property
    def lossy(self) -> bool:
        return self.learnt or self.frozen

    @property
    def bounded(self) -> bool:
        """Whether latents are known to lie in [−1, 1]."""
        return self.scaling.bounded and not self.lossy

    def read(self, samples: np.ndarray) -> Tensor:
        return self.scaling.read(samples)

    def encode(self, data: Tensor) -> Tensor:
        return data

    def decode(self, latents: Tensor, size: Size) -> Tensor:
        """`size` is that of the data."""
        return latents

    def write(self, data: Tensor, size: Size) -> np.ndarray:
        """`size` is that of the stored samples."""
        return self.scaling.write(data)


@dataclass(frozen=True)
class CodecDesign(Choice):
    """A codec's settings."""

    #: The kinds of sample that it takes.
    takes: ClassVar[tuple[str, ...]] = ("vector", "image", "views", "voxels")
    #: Whether it takes its latent's shape from the other side.
    follows: ClassVar[bool] = False
    #: Whether `encode` and `decode` have weights to train.
    learnt: ClassVar[bool] = False

    def pinned(self) -> "CodecDesign":
        """These settings, with whatever they name outside the run looked up and recorded."""
        return self

    def space(self, side: Side) -> Space:
        raise NotImplementedError

    def create(self, side: Side) -> Codec:
        raise NotImplementedError


@dataclass(frozen=True)
class Identity(CodecDesign, name="identity"):
    takes = ("vector", "image", "voxels")

    def space(self, side: Side) -> Space:
        return Space(side.domain.channels, side.window)

    def create(self, side: Side) -> Codec:
        return Codec(self, side)
