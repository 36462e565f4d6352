"""Pictures that Pillow would cut to 8 bits or cannot open: 16-bit colour, floats, many bands."""

from pathlib import Path

import numpy as np

from bridgecore.data.domains import cast, check_sample_type
from bridgecore.errors import BridgecoreError

SEVERAL_FRAMES = "holds several frames; save each as a file of its own"
#: An unlabelled last axis this short is taken for bands.
MOST_BANDS = 32


def read_deep_png(path: Path, orientation: int) -> np.ndarray:
    from imagecodecs import PngError, png_decode

    try:
        values = png_decode(path.read_bytes())
    except PngError as error:
        raise ValueError(error) from error
    if values.shape[2] in (2, 4):
        opacity = values[..., -1:] / np.float32(65535)
        values = cast(65535 + opacity * (values[..., :-1] - np.float32(65535)), "uint16")
    return _upright(values[..., 0] if values.shape[2] == 1 else values, orientation)


def read_deep_tiff(path: Path) -> np.ndarray | None:
    """Every band is kept. None for an ordinary 8-bit picture, which Pillow shows as viewers do."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        if not file.series:
            raise ValueError("it holds no picture")
        series, page = file.series[0], file.series[0].keyframe
        axes, shape = series.get_axes(squeeze=True), series.get_shape(squeeze=True)
        bands_first = axes in ("SYX", "CYX")
        bands_last = axes == "YXS" or (axes == "QYX" and shape[2] <= MOST_BANDS < shape[0])
        if len(file.series) > 1 or not (len(shape) <= 2 or bands_first or bands_last):
            raise BridgecoreError(SEVERAL_FRAMES)
        shown = page.photometric != tifffile.PHOTOMETRIC.MINISBLACK and all(page.extrasamples)
        if series.dtype in (np.uint8, bool) and len(series) == 1 and (shown or len(shape) <= 2):
            return None
        check_sample_type(series.dtype, (*shape[1:], shape[0]) if bands_first else shape)
        try:
            values = np.atleast_2d(series.asarray().reshape(shape))
        except RuntimeError as error:  # from a decompressor
            raise ValueError(error) from error
        values = np.moveaxis(values, 0, 2) if bands_first else values
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
            values = ~values
        return _upright(values, int(page.tags.valueof("Orientation", 1)))


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """By EXIF's numbering."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values


def write_deep_png(path: Path, picture: np.ndarray) -> None:
    from imagecodecs import png_encode

    path.write_bytes(png_encode(np.ascontiguousarray(picture), level=1))


def write_tiff(path: Path, picture: np.ndarray) -> None:
    import tifffile

    bands = picture.shape[2] if picture.ndim == 3 else 1
    tifffile.imwrite(
        path,
        picture if bands > 1 else picture.reshape(picture.shape[:2]),
        photometric="rgb" if bands == 3 else "minisblack",
        planarconfig="contig" if bands > 1 else None,
    )
