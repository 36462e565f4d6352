"""Picture files, read as a viewer shows them and written without loss."""

import logging
import struct
import warnings
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from bridgecore.data import deep
from bridgecore.data.domains import cast, check_sample_type
from bridgecore.errors import BridgecoreError
from bridgecore.settings import Range

Size = Annotated[int, Range(1, 8000)]
TIFFS = (".tif", ".tiff")
SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".ppm", ".pgm", *TIFFS})
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM")


def read_picture(path: Path) -> np.ndarray:
    """(H, W) for grey or (H, W, C), at its own depth. Transparency is laid over white."""
    try:
        if path.suffix.lower() in TIFFS and (bands := deep.read_deep_tiff(path)) is not None:
            return bands
        with Image.open(path, formats=_FORMATS) as file:
            check_sample_type(np.dtype("uint8"), file.size[::-1])
            layout = str([tile.args for tile in file.tile])
            if file.mode in ("RGB", "RGBA") and (";16" in layout or "65535" in layout):
                if file.format != "PNG":  # Pillow would silently drop the low byte
                    raise BridgecoreError("16-bit colour must be PNG, TIFF or .npy")
                return deep.read_deep_png(path, file.getexif().get(ExifTags.Base.Orientation, 1))
            # A camera's JPEG may carry previews as further frames. Elsewhere, frames are data.
            if file.format != "MPO" and getattr(file, "n_frames", 1) > 1:
                raise BridgecoreError(deep.SEVERAL_FRAMES)
            picture = ImageOps.exif_transpose(file)
    except UnidentifiedImageError:
        raise BridgecoreError("not a readable picture") from None
    except (OSError, SyntaxError, ValueError, struct.error, Image.DecompressionBombError) as error:
        raise BridgecoreError(f"unreadable picture ({error})") from error
    if picture.mode.startswith(("I", "F")):
        values = np.asarray(picture)
        return values.astype(values.dtype.newbyteorder("="))
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return np.asarray(picture.convert(mode))


def square(
    picture: np.ndarray,
    size: int,
    kernel: Image.Resampling = Image.Resampling.BICUBIC,
    whole: bool = False,
) -> np.ndarray:
    """The centre square, or the whole frame, resampled to `size` with an antialiased filter."""
    height, width = picture.shape[:2]
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    centre = picture if whole else picture[top : top + side, left : left + side]
    if centre.shape[:2] == (size, size):
        return centre
    planes = np.atleast_3d(centre).transpose(2, 0, 1)
    planes = planes if picture.dtype == np.uint8 else planes.astype(np.float32)
    resized = [Image.fromarray(p).resize((size, size), kernel) for p in planes]
    values = np.dstack([np.asarray(plane) for plane in resized]).reshape(
        size, size, *picture.shape[2:]
    )
    return values if values.dtype == picture.dtype else cast(values, picture.dtype.name)


def readings(depth: np.ndarray) -> np.ndarray:
    """Depth with every missing reading as 0. Sensors also write 65,535 for one."""
    return np.where(depth == 65535, 0, depth) if depth.dtype == np.uint16 else depth


def square_depth(depth: np.ndarray, size: int) -> np.ndarray:
    """`square` for depth: an average of real readings, or 0 where most are missing."""
    depth = readings(depth)
    total, share = (
        square(each.astype(np.float32), size, Image.Resampling.BOX) for each in (depth, depth > 0)
    )
    return cast(np.where(share >= 0.5, total / share.clip(0.5), 0), depth.dtype.name)


def fits_png(sample: np.ndarray) -> bool:
    if sample.ndim not in (2, 3):
        return False
    channels = sample.shape[2] if sample.ndim == 3 else 1
    return (sample.dtype.name, channels) in {
        ("uint8", 1),
        ("uint8", 3),
        ("uint16", 1),
        ("uint16", 3),
    }


def write_png(path: Path, picture: np.ndarray) -> None:
    grey = picture.ndim == 3 and picture.shape[2] == 1
    if picture.ndim == 3 and not grey and picture.dtype == np.uint16:
        deep.write_deep_png(path, picture)
    else:
        Image.fromarray(picture[..., 0] if grey else picture).save(path, "PNG", compress_level=1)


# Our own, lower pixel limit refuses these files with a clear message.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger("tifffile").setLevel(logging.CRITICAL)
