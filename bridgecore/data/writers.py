"""The formats that a sample can be written in."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bridgecore.data.domains import Domain
from bridgecore.data.metadata import Picture
from bridgecore.data.pictures import TIFFS, fits_png, write_png
from bridgecore.data.shapes import write_binvox, write_obj
from bridgecore.data.tiff import write_tiff


def _write_npy(path: Path, sample: Picture) -> None:
    with path.open("wb") as file:  # given a path, NumPy would append `.npy` to `.NPY`
        np.save(file, sample.values)


WRITERS: dict[str, Callable[[Path, Picture], None]] = {
    ".png": write_png,
    **dict.fromkeys(TIFFS, write_tiff),
    ".npy": _write_npy,
    ".binvox": lambda path, grid: write_binvox(path, grid.values),
    ".obj": lambda path, grid: write_obj(path, grid.values),
}


def suffixes_for(sample: np.ndarray, tiff: bool = False) -> tuple[str, ...]:
    """Those that can hold a sample, the default first. `tiff` says that its input was one."""
    if Domain(sample.dtype.name, sample.shape).kind == "voxels":
        return ".npy", ".binvox", ".obj"
    if sample.ndim not in (2, 3) or sample.dtype == bool:
        return (".npy",)
    others = (*[".png"] * fits_png(sample), ".npy")
    return (*TIFFS, *others) if tiff else (*others, *TIFFS)


def files_for(name: str, sample: Picture, shapes: str | None, tiff: bool) -> dict[str, Picture]:
    """Views become a folder of pictures, as they are read. `shapes` is the format of voxels."""
    values = sample.values
    if values.ndim == 4 and fits_png(values[0]):
        return {f"{name}/{index:02}.png": Picture(view) for index, view in enumerate(values)}
    suffix = f".{shapes}" if shapes and values.dtype == bool else suffixes_for(values, tiff)[0]
    return {name + suffix: sample}
