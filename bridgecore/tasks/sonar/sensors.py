"""A sonar picture's geometry: which bearing and range each pixel shows."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.modalities.sensors import Sensor
from bridgecore.settings import Positive, Range, Weight

#: Compression leaves values up to this outside a fan.
BLACK = 8
FEWEST_FRAMES = 8
#: Frames show a fan if they fill this share of a sector that is neither a strip nor the frame.
FILLED, NARROWEST, WIDEST, LARGEST = 0.94, 15, 170, 0.9


@dataclass(frozen=True)
class Fan(Sensor, name="fan"):
    options = ("sonar", "fan")
    not_found = (
        "the frames do not show one fan on black; give --fan polar, or --fan X,Y,APERTURE,NEAR,FAR"
    )
    metrics = ("histogram",)

    #: Where the beams meet, in widths from the left and heights from the top.
    apex: tuple[float, ...] = (0.5, 1.0)
    #: In degrees, centred on the vertical.
    aperture: Annotated[float, Range(1, 180)] = 60.0
    #: The nearest and the farthest range, in heights.
    range: tuple[Weight, ...] = (0.0, 1.0)
    #: The frame's width over its height, before any resizing.
    aspect: Positive = 1.0
    #: Columns are beams and rows are ranges, growing away from the apex's edge.
    polar: bool = False

    def __post_init__(self) -> None:
        if len(self.apex) != 2 or len(self.range) != 2 or self.range[0] >= self.range[1]:
            raise BridgecoreError("a fan needs an apex (x, y) and a range (near, far)")

    def __str__(self) -> str:
        if self.polar:
            return "polar"
        return ",".join(f"{value:.4g}" for value in (*self.apex, self.aperture, *self.range))

    @classmethod
    def parse(cls, text: str) -> "Fan":
        try:
            if text == "polar":
                return cls(polar=True)
            x, y, aperture, near, far = np.asarray_chkfinite(text.split(","), float).tolist()
        except ValueError:
            raise BridgecoreError(
                f"--fan {text}: expected 'polar' or X,Y,APERTURE,NEAR,FAR"
            ) from None
        return cls((x, y), aperture, (near, far))

    @classmethod
    def find(cls, frames: np.ndarray, aspect: float) -> "Fan | None":
        return find_fan(frames, aspect)

    def framed(self, aspect: float) -> "Fan":
        fan = replace(self, aspect=aspect)
        if not fan.inside((64, 64)).any():
            raise BridgecoreError(f"fan {fan}: lies outside the frame; its lengths are not pixels")
        return fan

    @property
    def _ahead(self) -> int:
        """Beams point up the picture, unless the apex is in its top half."""
        return -1 if self.apex[1] >= 0.5 else 1

    def coordinates(self, size: tuple[int, ...]) -> np.ndarray:
        """(2, H, W): each pixel's range and bearing, both from 0 to 1 inside the fan."""
        y, x = _centres(size)
        if self.polar:
            return np.stack([0.5 + self._ahead * (y - 0.5), x])
        across, along = (x - self.apex[0]) * self.aspect, (y - self.apex[1]) * self._ahead
        (near, far), bearing = self.range, np.degrees(np.arctan2(across, along))
        return np.stack(
            [(np.hypot(across, along) - near) / (far - near), bearing / self.aperture + 0.5]
        )

    def positions(self, size: tuple[int, ...]) -> np.ndarray:
        """(2, R, B): the y and x, from 0 to 1, of each cell of a polar grid. Row 0 is nearest."""
        reach, beam = _centres(size)
        if self.polar:
            return np.stack([0.5 + self._ahead * (reach - 0.5), beam])
        distance = self.range[0] + reach * (self.range[1] - self.range[0])
        angle = np.radians((beam - 0.5) * self.aperture)
        y = self.apex[1] + self._ahead * distance * np.cos(angle)
        return np.stack([y, self.apex[0] + distance * np.sin(angle) / self.aspect])

    def inside(self, size: tuple[int, ...]) -> np.ndarray:
        return (np.abs(self.coordinates(size) - 0.5) <= 0.5).all(0)


def _centres(size: tuple[int, ...]) -> np.ndarray:
    return (np.indices(size) + 0.5) / np.reshape(size, (2, 1, 1))


def find_fan(frames: np.ndarray, aspect: float) -> Fan | None:
    """The smallest sector that holds all that these 8-bit frames show, if they fill it."""
    lit = frames.reshape(*frames.shape[:3], -1).max((0, 3)) > BLACK
    if len(frames) < FEWEST_FRAMES or not 0.05 < lit.mean() < LARGEST:
        return None
    y, x = _centres(lit.shape)
    # A sector's bounds are set by the outline alone.
    padded = np.pad(lit, 1)
    edge = lit & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:])
    centre, coarse = float(x[lit].mean()), tuple(min(n, 128) for n in lit.shape)

    def enclosing(height: float) -> Fan:
        along = (y[edge] - height) * (-1 if height >= 0.5 else 1)
        across = (x[edge] - centre) * aspect
        distances, half = np.hypot(across, along), np.degrees(np.arctan2(across, along))
        reach = (max(float(distances.min()) - 1e-6, 0), float(distances.max()) + 1e-6)
        aperture = float(np.clip(2 * np.abs(half).max() + 1e-4, 1, 180))
        return Fan((centre, height), aperture, reach, aspect)

    gaps = np.geomspace(0.002, 4, 120)
    heights = np.concatenate([y[lit].max() + gaps, y[lit].min() - gaps]).tolist()
    fan = min(map(enclosing, heights), key=lambda fan: fan.inside(coarse).sum())
    inside = fan.inside(lit.shape)
    fits = not (lit & ~inside).any() and lit.sum() >= FILLED * inside.sum()
    return fan if fits and NARROWEST <= fan.aperture <= WIDEST else None
