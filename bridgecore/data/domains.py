"""What one side's samples are, and the two directions between the sides."""

from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from typing import Literal

import numpy as np

from bridgecore.data.fan import Fan
from bridgecore.data.missing import NO_READING, holdable
from bridgecore.errors import BridgecoreError

SIDES = ("source", "target")
MOST_FEATURES = 16_384
MOST_CHANNELS = 256
MOST_PIXELS = 64_000_000
MOST_VOXELS = 128
MOST_VIEWS = 256
#: The longest side of a view, or of a picture whose other side is no picture.
MOST_UNREGISTERED = 512

Kind = Literal["vector", "image", "views", "voxels"]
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
    dtype: str
    #: A vector's (D,) or (), a picture's (H, W, C) or (H, W), views' (V, H, W, C), or boolean
    #: voxels' (R, R, R). Where samples differ, this has the smallest height and width, and the
    #: median count of views.
    shape: tuple[int, ...]
    #: How format 1 says that 0 and 65,535 are missing values.
    depth: bool = False
    #: For sonar pictures, their geometry.
    fan: Fan | None = None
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

    def __post_init__(self) -> None:
        if self.depth and not self.nodata:
            object.__setattr__(self, "nodata", holdable(NO_READING, np.dtype(self.dtype)))
            object.__setattr__(self, "gaps", True)

    @property
    def kind(self) -> Kind:
        if len(self.shape) == 3 and self.dtype == "bool" and self.shape[2] > 4:
            return "voxels"
        return "views" if len(self.shape) > 3 else "image" if len(self.shape) > 1 else "vector"

    @property
    def size(self) -> tuple[int, ...]:
        """Every axis but the channels."""
        return self.shape[: {"vector": 0, "image": 2, "views": 3, "voxels": 3}[self.kind]]

    @property
    def tail(self) -> tuple[int, ...]:
        """The channel axis, or () where samples have none."""
        return self.shape[len(self.size) :]

    @property
    def channels(self) -> int:
        return self.tail[0] if self.tail else 1

    def __str__(self) -> str:
        if self.kind == "vector":
            return f"{self.dtype} vectors of length {self.channels}"
        if self.kind == "voxels":
            return f"grids of {self.shape[0]}³ voxels"
        noun = "pictures" if self.kind == "image" else "sets of views"
        return f"{self.dtype} {noun} with {self.channels} channel{'s' * (self.channels > 1)}"


@dataclass(frozen=True)
class Task:
    """The domains of `source`, `target` and perhaps `guide`, and how their sizes relate."""

    domains: dict[str, Domain]
    #: Per axis, `source_unit` source pixels cover what `target_unit` target pixels do. Both are
    #: empty unless the two sides are pictures.
    source_unit: tuple[int, ...] = ()
    target_unit: tuple[int, ...] = ()

    @property
    def kind(self) -> str:
        """`vector` or `image` if both sides are, and otherwise `mixed`."""
        kinds = {self.domains[side].kind for side in SIDES}
        return kinds.pop() if kinds in ({"vector"}, {"image"}) else "mixed"

    @property
    def sonar(self) -> bool:
        return any(domain.fan for domain in self.domains.values())

    def unit(self, side: str) -> tuple[int, ...]:
        return self.target_unit if side == "target" else self.source_unit

    def scale(self, direction: Direction) -> tuple[Fraction, ...]:
        return tuple(map(Fraction, self.unit(direction.end), self.unit(direction.start)))

    def output_size(self, direction: Direction, size: tuple[int, ...]) -> tuple[int, ...]:
        """The size of the translation of a sample of this size."""
        if self.kind != "image":
            return self.domains[direction.end].size
        return tuple(max(1, round(n * k)) for n, k in zip(size, self.scale(direction), strict=True))

    def inputs(self, direction: Direction) -> list[str]:
        """The sides that a direction reads. A guide belongs to the source."""
        guided = direction is Direction.FORWARD and "guide" in self.domains
        return [direction.start, *["guide"] * guided]


def check_sample_type(dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """Refuse samples that no model here can take, before any of them is read."""
    problem = None
    if dtype.kind not in "biuf":
        problem = f"holds {dtype} values, not real numbers"
    elif 0 in shape:
        problem = f"samples of shape {shape} are empty"
    elif len(shape) > 4:
        problem = f"samples of shape {shape} have too many axes; views are (V, H, W, C)"
    elif len(shape) == 4 and shape[3] > 4:
        problem = f"samples of shape {shape} are not views (V, H, W, C) with up to 4 channels"
    elif len(shape) == 4 and shape[0] > MOST_VIEWS:
        problem = f"{shape[0]} views exceed the limit of {MOST_VIEWS}"
    elif len(shape) == 4 and dtype.kind == "b" and len(set(shape[:3])) == 1:
        problem = f"samples of shape {shape} look like voxels; save them without the last axis"
    elif Domain(dtype.name, shape).kind == "voxels":
        if len(set(shape)) > 1 or shape[0] > MOST_VOXELS:
            problem = f"voxels must fill a cube of at most {MOST_VOXELS}³, not {shape}"
    elif len(shape) == 3 and shape[2] > MOST_CHANNELS:
        problem = f"{shape[2]} channels exceed the limit of {MOST_CHANNELS}"
    elif len(shape) == 1 and shape[0] > MOST_FEATURES:
        problem = f"{shape[0]:,} features exceed the limit of {MOST_FEATURES:,}"
    elif len(shape) > 1 and shape[0] * shape[1] > MOST_PIXELS:
        problem = f"{shape[1]}×{shape[0]} pixels exceed the limit of {MOST_PIXELS:,}"
    if problem:
        raise BridgecoreError(problem)


def conform(samples: np.ndarray, domain: Domain) -> np.ndarray:
    """A batch as `domain` stores it, if that changes no meaning. Pictures keep their size."""
    found = Domain(samples.dtype.name, samples.shape[1:])
    kinds = {samples.dtype.kind, np.dtype(domain.dtype).kind}
    # A picture's dtype implies its range: uint8's 255 is float's 1.
    same_units = found.dtype == domain.dtype or domain.kind == "vector" or kinds == {"f"}
    if found.kind == domain.kind and same_units and kinds <= set("biuf"):
        samples = samples.reshape(len(samples), *found.size, found.channels)
        if domain.kind != "vector" and {found.channels, domain.channels} == {1, 3}:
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
