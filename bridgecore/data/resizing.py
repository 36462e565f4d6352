"""Resizing that invents nothing: no class, no value beyond the picture's, none from a gap."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from bridgecore.missing import is_missing, with_gaps
from bridgecore.modalities.domains import cast

#: So few values are classes. More are, up to the second count, if they lie in regions.
FEW_CLASSES, MOST_CLASSES = 16, 256
#: In regions, this share of neighbours is equal, the background aside.
REGIONS = 0.7


def resized(picture: np.ndarray, size: int, classes: bool = False) -> np.ndarray:
    """To `size`², with an antialiased bicubic filter. Classes take the nearest pixel's. Around
    gaps, a pixel is the mean of the real values that it covers, or missing if most are."""
    if picture.shape[:2] == (size, size):
        return picture
    if classes:
        rows, columns = (nearest(length, size) for length in picture.shape[:2])
        return picture[rows][:, columns]
    if picture.dtype == np.uint8 and not np.ma.isMaskedArray(picture):
        return _filtered(picture, size, Image.Resampling.BICUBIC)
    gaps, values = is_missing(picture), np.ma.getdata(picture).astype(np.float64)
    known = {"where": ~gaps, "axis": (0, 1)}
    low, high = values.min(initial=np.inf, **known), values.max(initial=-np.inf, **known)
    low, high = np.where(low <= high, [low, high], 0)
    # Pillow has single precision, so it gets halved distances from the value nearest to 0.
    origin, unit = np.clip(0, low, high), np.where(high > low, high / 2 - low / 2, 1)
    shares = np.where(gaps, 0, (values / 2 - origin / 2) / unit).astype(np.float32)
    holed = gaps.any() or np.ma.isMaskedArray(picture)
    shares = _filtered(shares, size, Image.Resampling.BOX if holed else Image.Resampling.BICUBIC)
    if holed:
        cover = _filtered((~gaps).astype(np.float32), size, Image.Resampling.BOX)
        shares = shares / cover.clip(0.5)
    halves = (origin / 2 + shares.astype(np.float64) * unit).clip(low / 2, high / 2)
    found = cast(2 * halves, picture.dtype.name)
    return with_gaps(np.where(cover < 0.5, 0, found), cover < 0.5) if holed else found


def nearest(length: int, size: int) -> np.ndarray:
    return ((np.arange(size) + 0.5) * length / size).astype(np.int64)


def weights(length: int, size: int, kernel: str) -> np.ndarray:
    """(size, length): how `resized` mixes the pixels along one axis. The kernel is `nearest`,
    `box` or `bicubic`."""
    if kernel == "nearest":
        return np.eye(length, dtype=np.float32)[nearest(length, size)]
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    return np.array(identity.resize((length, size), Image.Resampling[kernel.upper()]))


def holes(pictures: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """(B, *size): where a batch with its gaps marked has no value in any channel."""
    gaps = is_missing(pictures)
    rows, columns = map(nearest, pictures.shape[1:3], size)
    return (gaps.all(3) if gaps.ndim == 4 else gaps)[:, rows][:, :, columns]


def _filtered(picture: np.ndarray, size: int, kernel: Image.Resampling) -> np.ndarray:
    planes = map(Image.fromarray, np.atleast_3d(picture).transpose(2, 0, 1))
    found = np.dstack([np.asarray(plane.resize((size, size), kernel)) for plane in planes])
    return found.reshape(size, size, *picture.shape[2:])


def are_classes(pictures: Iterable[np.ndarray]) -> bool:
    """Whether these few pictures of a side hold class numbers or colours."""
    found, most, equal, edges = set[bytes](), 0, 0, 0
    for picture in pictures:
        rows = np.atleast_3d(np.ma.getdata(picture))[:: 1 + picture.size // 2**17]
        pixels = np.ascontiguousarray(rows).view(f"V{rows.shape[2] * rows.itemsize}")[..., 0]
        values, numbers, counts = np.unique(pixels, return_inverse=True, return_counts=True)
        found, most = found | set(values[: MOST_CLASSES + 1].tolist()), max(most, len(values))
        if len(found) > MOST_CLASSES:
            return False
        numbers = numbers.reshape(pixels.shape)
        same = numbers[:, 1:] == numbers[:, :-1]
        equal += int((same & (numbers[:, 1:] != counts.argmax())).sum())
        edges += int((~same).sum())
    recurring = len(found) <= 4 * most and equal >= REGIONS * (equal + edges)
    return bool(found) and (len(found) <= FEW_CLASSES or recurring)
