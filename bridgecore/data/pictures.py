"""Picture files, read as a viewer shows them and written without loss."""

import io
import struct
import warnings
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from bridgecore.data.domains import check_sample_type
from bridgecore.data.metadata import Metadata, Picture, over_white, upright, with_alpha
from bridgecore.data.tiff import SEVERAL_FRAMES, read_tiff
from bridgecore.errors import BridgecoreError
from bridgecore.settings import Range

Size = Annotated[int, Range(1, 8000)]
TIFFS = (".tif", ".tiff")
SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".ppm", ".pgm", *TIFFS})
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
#: A PNG's signature and its first chunk, after which others may stand.
_PNG_HEADER = 33
#: What the decoders raise for a damaged file.
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, LookupError, ArithmeticError, RuntimeError)


def read_picture(path: Path) -> np.ndarray:
    return open_picture(path).values


def open_picture(path: Path, bands: int = 0, indices: bool = False) -> Picture:
    """(H, W) for grey or (H, W, C), at its own depth. Transparency is laid over white.

    `bands` is as for `read_tiff`. With `indices`, a palette's numbers stand for its colours.
    """
    with path.open("rb") as file:
        tiff = is_tiff(file.read(4))
    try:
        found = read_tiff(path, bands, indices) if tiff else None
        return found if isinstance(found, Picture) else _viewed(path, found, indices)
    except UnidentifiedImageError:
        raise BridgecoreError("not a readable picture") from None
    except (*_DAMAGE, struct.error, zlib.error, Image.DecompressionBombError) as error:
        raise BridgecoreError(f"unreadable picture ({error})") from error


def is_tiff(data: bytes) -> bool:
    return data.startswith(_TIFF_STARTS)


def _viewed(path: Path, metadata: Metadata | None, indices: bool) -> Picture:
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
        return Picture(values.astype(values.dtype.newbyteorder("=")), metadata)
    mode = (
        "L" if picture.mode in ("1", "L", "LA") else "RGB"
    ) + "A" * picture.has_transparency_data
    return _flattened(np.asarray(picture.convert(mode)), metadata)


def _flattened(values: np.ndarray, metadata: Metadata) -> Picture:
    if values.ndim == 2 or values.shape[2] == 3:
        return Picture(values, metadata)
    values, opacity = over_white(values)
    return Picture(values, replace(metadata, opacity=opacity))


def fits_png(sample: np.ndarray) -> bool:
    plain = sample.ndim == 2 or (sample.ndim == 3 and sample.shape[2] in (1, 3))
    return plain and sample.dtype.name in ("uint8", "uint16")


def write_png(path: Path, picture: Picture) -> None:
    values, metadata = picture
    values = values if metadata.opacity is None else with_alpha(values, metadata.opacity)
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.ndim == 3 and values.dtype == np.uint16:
        from imagecodecs import png_encode

        data = bytes(png_encode(np.ascontiguousarray(values), level=1))
    else:
        Image.fromarray(values).save(buffer := io.BytesIO(), "PNG", compress_level=1)
        data = buffer.getvalue()
    # Written here, since the encoder of 16-bit colour takes none.
    chunks = [b"iCCPICC\0\0" + zlib.compress(metadata.profile)] if metadata.profile else []
    if (dots := [round(100 * n) for n in metadata.per_centimetre]) and max(dots) < 2**31:
        chunks.append(b"pHYs" + struct.pack(">IIB", *dots, 1))
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"".join([data[:_PNG_HEADER], *framed, data[_PNG_HEADER:]]))


# Our own, lower pixel limit refuses these files with a clear message.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
