"""What a picture's file says beside its values, and how that follows it to an output."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from bridgecore.modalities.domains import cast

#: GeoTIFF's tags: the pixel's size, tie points, the affine map, and the coordinate system.
SCALE, TIEPOINTS, MATRIX, KEYS = 33550, 33922, 34264, 34735
GEO_TAGS = {SCALE: "d", TIEPOINTS: "d", MATRIX: "d", KEYS: "H", 34736: "d", 34737: "s"}
#: The key that says whether coordinates are those of a pixel's corner or, at 2, of its centre.
_RASTER_TYPE = 1025
CENTIMETRES = {"inch": 2.54, "m": 100, "cm": 1, "mm": 0.1, "nm": 1e-7} | dict.fromkeys(
    ("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1e-4
)
#: By channels, the colour space that an ICC profile must name at its 16th byte.
_SPACES = {1: b"GRAY", 3: b"RGB "}


class Area(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def of(self, picture: np.ndarray) -> np.ndarray:
        return picture[self.top : self.top + self.height, self.left : self.left + self.width]


@dataclass(frozen=True)
class Metadata:
    #: (H, W), from 0 to 1.
    opacity: np.ndarray | None = None
    profile: bytes | None = None
    #: A pixel's width and height in `unit`, and the dialect of TIFF that said so.
    pixel: tuple[float, ...] = ()
    unit: str = "inch"
    dialect: Literal["plain", "imagej", "ome"] = "plain"
    geo: dict[int, Any] = field(default_factory=dict)
    nodata: float | None = None

    @property
    def per_centimetre(self) -> tuple[float, ...]:
        known = self.unit in CENTIMETRES
        return tuple(1 / (side * CENTIMETRES[self.unit]) for side in self.pixel if known)

    def following(self, area: Area, output: np.ndarray) -> "Metadata":
        """For an output that shows this area of the picture."""
        height, width, channels = np.atleast_3d(output).shape
        steps, opacity = (area.width / width, area.height / height), self.opacity
        if opacity is not None:
            plane = Image.fromarray(area.of(opacity))
            opacity = np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR))
        fits = self.profile and self.profile[16:20] == _SPACES.get(channels)
        return replace(
            self,
            opacity=opacity,
            profile=self.profile if fits else None,
            pixel=tuple(side * step for side, step in zip(self.pixel, steps, strict=False)),
            geo=_moved(self.geo, np.array([area.left, area.top]), np.array(steps)),
            nodata=None,
        )


class Sample(NamedTuple):
    """What one file holds."""

    values: np.ndarray
    metadata: Metadata = Metadata()


def over_white(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """(H, W, C) integers whose last channel is alpha, as a viewer shows them; and any opacity."""
    white, colours = np.iinfo(values.dtype).max, values[..., :-1]
    opacity = values[..., -1:] / np.float32(white)
    if not (opaque := opacity.min() == 1):
        colours = cast(white + opacity * (colours - np.float32(white)), values.dtype.name)
    return colours[..., 0] if colours.shape[2] == 1 else colours, None if opaque else opacity[
        ..., 0
    ]


def with_alpha(values: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Undoes `over_white`."""
    white, alpha = np.float32(np.iinfo(values.dtype).max), opacity[..., None]
    colours = white + (np.atleast_3d(values) - white) / np.where(alpha > 0, alpha, 1)
    return cast(np.dstack([colours, white * alpha]), values.dtype.name)


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """By EXIF's numbering."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values


def _moved(geo: dict[int, Any], corner: np.ndarray, steps: np.ndarray) -> dict[int, Any]:
    """The same place on a grid that starts at `corner`, with pixels of `steps` old ones."""
    keys, moved = np.reshape(geo.get(KEYS, ()), (-1, 4)), dict(geo)
    centred = bool(((keys[:, 0] == _RASTER_TYPE) & (keys[:, 3] == 2)).any())
    origin = corner + centred * (steps - 1) / 2
    if SCALE in geo:
        moved[SCALE] = (*(geo[SCALE][:2] * steps), *geo[SCALE][2:])
    if TIEPOINTS in geo:
        points = np.reshape(geo[TIEPOINTS], (-1, 6)).astype(float)
        if SCALE in geo and len(points) == 1:  # readers expect it at the first pixel
            points[0, 3:5] += (origin - points[0, :2]) * geo[SCALE][:2] * (1, -1)
            points[0, :2] = 0
        else:
            points[:, :2] = (points[:, :2] - origin) / steps
        moved[TIEPOINTS] = tuple(points.ravel())
    if MATRIX in geo:
        change = np.diag([*steps, 1, 1])
        change[:2, 3] = origin
        moved[MATRIX] = tuple((np.reshape(geo[MATRIX], (4, 4)) @ change).ravel())
    return moved
