"""Everyday picture files, read as a viewer shows them."""

import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from bridgecore.errors import BridgecoreError
from bridgecore.formats.base import FileFormat
from bridgecore.formats.metadata import Metadata, Sample, over_white, upright
from bridgecore.modalities.domains import check_sample_type

SEVERAL_FRAMES = "holds several frames; save each as a file of its own"
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM")
#: What the decoders raise for a damaged file.
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, LookupError, ArithmeticError, RuntimeError)


class Pillow(FileFormat, name="pillow"):
    """Read only. Values are (H, W) for grey or (H, W, C), with transparency laid over white."""

    suffixes: ClassVar[tuple[str, ...]] = (
        ".jpg",
        ".jpeg",
        ".jfif",
        ".bmp",
        ".webp",
        ".ppm",
        ".pgm",
    )

    def read(self, path: Path, bands: int = 0, indices: bool = False) -> Sample:
        with decoding():
            return read_as_viewed(path, None, indices)


@contextmanager
def decoding() -> Iterator[None]:
    """Turns the decoders' many errors into one."""
    try:
        yield
    except UnidentifiedImageError:
        raise BridgecoreError("not a readable picture") from None
    except (*_DAMAGE, struct.error, zlib.error, Image.DecompressionBombError) as error:
        raise BridgecoreError(f"unreadable picture ({error})") from error


def read_as_viewed(path: Path, metadata: Metadata | None, indices: bool) -> Sample:
    with Image.open(path, formats=_FORMATS) as file:
        check_sample_type(np.dtype("uint8"), file.size[::-1])
        layout, dots = str([tile.args for tile in file.tile]), file.info.get("dpi", ())
        metadata = metadata or Metadata(
            profile=file.info.get("icc_profile"),
            pixel=tuple(1 / float(n) for n in dots if min(dots) > 0),
        )
        if file.mode in ("RGB", "RGBA") and (";16" in layout or "65535" in layout):
            if file.format != "PNG":  # Pillow would silently drop the low byte
                raise BridgecoreError("16-bit colour must be PNG, TIFF or .npy")
            from imagecodecs import png_decode

            orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
            return _flattened(upright(png_decode(path.read_bytes()), orientation), metadata)
        # A camera's JPEG may carry previews as further frames. Elsewhere, frames are data.
        if file.format not in ("MPO", "TIFF") and getattr(file, "n_frames", 1) > 1:
            raise BridgecoreError(SEVERAL_FRAMES)
        picture = ImageOps.exif_transpose(file)
    if picture.mode.startswith(("I", "F")) or (indices and picture.mode == "P"):
        values = np.asarray(picture)
        return Sample(values.astype(values.dtype.newbyteorder("=")), metadata)
    mode = (
        "L" if picture.mode in ("1", "L", "LA") else "RGB"
    ) + "A" * picture.has_transparency_data
    return _flattened(np.asarray(picture.convert(mode)), metadata)


def _flattened(values: np.ndarray, metadata: Metadata) -> Sample:
    if values.ndim == 2 or values.shape[2] == 3:
        return Sample(values, metadata)
    values, opacity = over_white(values)
    return Sample(values, replace(metadata, opacity=opacity))


# Our own, lower pixel limit refuses these files with a clear message.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
