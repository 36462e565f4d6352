"""What one side's samples are, and the two directions between the sides."""

from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.missing import NO_READING, holdable
from bridgecore.modalities.base import Mixed, Modality
from bridgecore.modalities.columns import Schema
from bridgecore.modalities.sensors import Sensor

SIDES = ("source", "target")
#: The longest side of a view, or of a picture whose other side is no picture.
MOST_UNREGISTERED = 512

Half = Literal["left", "right"]


class Direction(Enum):
    FORWARD = ("source", "target")
    REVERSE = ("target", "source")

    def __init__(self, start: str, end: str) -> None:
        self.start, self.end = start, end

    @property
    def label(self) -> str:
        return self.name.lower()

    @property
    def opposite(self) -> "Direction":
        return Direction.REVERSE if self is Direction.FORWARD else Direction.FORWARD


@dataclass(frozen=True)
class Domain:
    """One side's samples, and how `prepare` read them."""

    dtype: str
    #: One sample's. Where they differ, it has the least of each axis, and a set's median count.
    shape: tuple[int, ...]
    #: Its modality's name. Unless that modality holds such samples, their shape decides.
    kind: str = ""
    #: How format 1 says that 0 and 65,535 are missing values.
    depth: bool = False
    #: The instrument that took these pictures, if it has a geometry of its own.
    sensor: Sensor | None = None
    #: Whether `prepare` resized these pictures.
    resized: bool = False
    #: Whether resizing keeps the whole frame, rather than its centre square.
    whole: bool = False
    #: For side-by-side files: this side's half, and their width over their height unless it varied.
    half: Half | None = None
    joined: float = 0.0
    #: Values that stand for a missing one, as NaN does; and whether any is missing.
    nodata: tuple[float, ...] = ()
    gaps: bool = False
    #: The side to which new pictures are cropped and resized, if they are.
    square: int = 0
    #: Whether pictures hold classes, and whether the user's arrays have their channels first.
    classes: bool = False
    channels_first: bool = False
    #: For rows of a table, its columns.
    schema: Schema | None = None

    def __post_init__(self) -> None:
        if not (self.kind and self.modality.holds(self.dtype, self.shape)):
            usual = (each() for each in Modality.table.values() if vars(each).get("automatic"))
            kind = next(each.name for each in usual if each.holds(self.dtype, self.shape))
            object.__setattr__(self, "kind", kind)
        if self.depth and not self.nodata:
            object.__setattr__(self, "nodata", holdable(NO_READING, np.dtype(self.dtype)))
            object.__setattr__(self, "gaps", True)

    @classmethod
    def of(cls, batch: np.ndarray, kind: str = "") -> "Domain":
        """That of a batch's samples."""
        return cls(batch.dtype.name, batch.shape[1:], kind)

    @property
    def modality(self) -> Modality:
        return Modality.named(self.kind)()

    @property
    def size(self) -> tuple[int, ...]:
        """Every axis but the channels."""
        return self.shape[: self.modality.axes]

    @property
    def tail(self) -> tuple[int, ...]:
        """The channel axis, or () where samples have none."""
        return self.shape[len(self.size) :]

    @property
    def channels(self) -> int:
        return self.tail[0] if self.tail else 1

    def __str__(self) -> str:
        return self.modality.describe(self)


@dataclass(frozen=True)
class Task:
    """The domains of `source`, `target` and perhaps `guide`, and how their sizes relate."""

    domains: dict[str, Domain]
    #: Per axis, `source_unit` source pixels cover what `target_unit` target pixels do. Both are
    #: empty unless the two sides are pictures.
    source_unit: tuple[int, ...] = ()
    target_unit: tuple[int, ...] = ()

    @cached_property
    def modality(self) -> Modality:
        """That of both sides, if a bridge can join them as they are; and otherwise `Mixed`."""
        source, target = (self.domains[side] for side in SIDES)
        own = source.modality
        alike = source.kind == target.kind and (own.windowed or source.size == target.size)
        return own if alike and own.direct else Mixed()

    @property
    def mixed(self) -> bool:
        return isinstance(self.modality, Mixed)

    @property
    def sensors(self) -> list[Sensor]:
        return [domain.sensor for domain in self.domains.values() if domain.sensor]

    def windows(self, crop: int | None) -> dict[str, tuple[int, ...]]:
        """Per side, the size of the samples that training sees. With no `crop`, they are whole."""
        if crop is None:
            return {side: domain.size for side, domain in self.domains.items()}
        return self.modality.windows(self, crop)

    def unit(self, side: str) -> tuple[int, ...]:
        return self.target_unit if side == "target" else self.source_unit

    def scale(self, direction: Direction) -> tuple[Fraction, ...]:
        return tuple(map(Fraction, self.unit(direction.end), self.unit(direction.start)))

    def output_size(self, direction: Direction, size: tuple[int, ...]) -> tuple[int, ...]:
        """The size of the translation of a sample of this size."""
        if not self.modality.windowed:
            return self.domains[direction.end].size
        return tuple(max(1, round(n * k)) for n, k in zip(size, self.scale(direction), strict=True))

    def inputs(self, direction: Direction) -> list[str]:
        """The sides that a direction reads. A guide belongs to the source."""
        guided = direction is Direction.FORWARD and "guide" in self.domains
        return [direction.start, *["guide"] * guided]


def check_sample_type(dtype: np.dtype, shape: tuple[int, ...], kind: str = "") -> None:
    """Refuse samples that no model here can take, before any of them is read."""
    if dtype.kind not in "biuf":
        raise BridgecoreError(f"holds {dtype} values, not real numbers")
    if 0 in shape:
        raise BridgecoreError(f"samples of shape {shape} are empty")
    Domain(dtype.name, shape, kind).modality.check(dtype.name, shape)


def conform(samples: np.ndarray, domain: Domain) -> np.ndarray:
    """A batch as `domain` stores it, if that changes no meaning. Pictures keep their size."""
    found = Domain.of(samples, domain.kind)
    kinds = {samples.dtype.kind, np.dtype(domain.dtype).kind}
    # A picture's dtype implies its range: uint8's 255 is float's 1.
    same_units = found.dtype == domain.dtype or domain.modality.tabular or kinds == {"f"}
    if found.kind == domain.kind and same_units and kinds <= set("biuf"):
        samples = samples.reshape(len(samples), *found.size, found.channels)
        if domain.modality.pictorial and {found.channels, domain.channels} == {1, 3}:
            if found.channels == 1:
                samples = samples.repeat(3, -1)
            elif (samples == samples[..., :1]).all():
                samples = samples[..., :1]
        if samples.shape[-1] == domain.channels:
            return samples.reshape(len(samples), *found.size, *domain.tail)
    raise BridgecoreError(f"expected {domain}, but found {found}")


def cast(values: np.ndarray, dtype: str) -> np.ndarray:
    """Real values as `dtype`, rounded and clipped to it."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return values > 0.5
    if kind in "iu":
        limits = np.iinfo(dtype)
        # The largest 64-bit integers round up to a float that no longer fits.
        high = min(limits.max, int(np.nextafter(float(limits.max + 1), 0)))
        wide = values.astype(np.float64, copy=False) if limits.bits > 16 else values
        values = np.rint(wide).clip(limits.min, high)
    elif values.dtype.itemsize > np.dtype(dtype).itemsize:
        values = values.clip(float(np.finfo(dtype).min), float(np.finfo(dtype).max))
    return values.astype(dtype, copy=False)
