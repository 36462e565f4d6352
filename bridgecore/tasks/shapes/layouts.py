"""Finds the shapes of a download, with their categories and their official split."""

import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from bridgecore.data.names import list_files
from bridgecore.data.splits import Split
from bridgecore.errors import BridgecoreError
from bridgecore.formats.lists import read_list, read_text
from bridgecore.formats.pillow import Pillow
from bridgecore.formats.png import Png
from bridgecore.formats.tiff import Tiff
from bridgecore.modalities.domains import check_sample_type
from bridgecore.modalities.voxels import is_occupancy
from bridgecore.tasks.shapes import meshes

PICTURES = frozenset((*Pillow.suffixes, *Png.suffixes, *Tiff.suffixes))

SPLITS = {
    "train": Split.TRAIN,
    "val": Split.VALIDATION,
    "validation": Split.VALIDATION,
    "test": Split.TEST,
}
#: Parts of a path that every shape of ShapeNet has.
_FILLER = ("ShapeNetVox32", "ShapeNetRendering", "rendering", "models", "model", "model_normalized")


@dataclass(frozen=True)
class Shape:
    name: str
    category: str
    split: Split | None
    #: A mesh, a binvox file, or the archive that `grid` came from.
    file: Path
    grid: np.ndarray | None = None
    renderings: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return str(self.file) if self.grid is None else f"{self.file} {self.name}"


def find_shapes(path: Path) -> list[Shape]:
    """Meshes if there are any, since ShapeNetCore ships binvox files too; else grids."""
    if not path.is_dir():
        return _arrays(path)
    files = list_files(path, meshes.SUFFIXES | PICTURES | {".binvox", ".npz", ".npy"})

    def ending(suffixes: frozenset[str]) -> list[str]:
        return [file for file in files if PurePosixPath(file).suffix.lower() in suffixes]

    if found := ending(meshes.SUFFIXES):
        return [_shape(path, file) for file in found]
    if found := ending(frozenset({".binvox"})):
        renderings: dict[str, list[Path]] = {}
        for file in ending(PICTURES):
            if file.split("/")[-2:-1] == ["rendering"]:
                renderings.setdefault(_name(file.rpartition("/")[0]), []).append(path / file)
        shapes = [_shape(path, file) for file in found]
        # A shape without renderings, among others that have them, is named as broken later.
        missing = (path / "ShapeNetRendering",) if renderings else ()
        return [replace(s, renderings=tuple(renderings.get(s.name, missing))) for s in shapes]
    if found := ending(frozenset({".npz", ".npy"})):
        return [shape for file in found for shape in _arrays(path / file, file)]
    raise BridgecoreError(f"{path}: holds no .obj, .off, .binvox, .npz or .npy file")


def with_official_split(shapes: list[Shape], path: Path) -> list[Shape]:
    """Only the listed shapes. The list is ShapeNet's CSV, or 3D-R2N2's JSON of categories."""
    if path.suffix.lower() == ".json":
        try:
            listed = {
                (str(entry["taxonomy_id"]), str(model)): split
                for entry in json.loads(read_text(path))
                for word, split in SPLITS.items()
                for model in entry.get(word, ())
            }
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise BridgecoreError(
                f"{path}: expected a JSON list of categories, with taxonomy_id, train, val and test"
            ) from error
    else:
        listed = {}
        for line, model, word in read_list(path, ("modelid", "split")):
            if word.lower() not in SPLITS:
                raise BridgecoreError(f"{path} line {line}: '{word}' is not train, val or test")
            listed["", model] = SPLITS[word.lower()]
    found = []
    for shape in shapes:
        model = shape.name.rpartition("/")[2]
        if (split := listed.get((shape.category, model), listed.get(("", model)))) is not None:
            found.append(replace(shape, split=split))
    if not found:
        raise BridgecoreError(f"{path}: lists none of the shapes, such as '{shapes[0].name}'")
    return found


def _name(file: str) -> str:
    return "/".join(part for part in file.split("/") if part not in _FILLER) or file


def _shape(root: Path, file: str) -> Shape:
    name = _name(file.rpartition(".")[0])
    folders = name.split("/")[:-1]
    split = next((SPLITS[part.lower()] for part in folders if part.lower() in SPLITS), None)
    category = next((part for part in reversed(folders) if part.lower() not in SPLITS), "")
    return Shape(name, category, split, root / file)


def _arrays(path: Path, relative: str = "") -> list[Shape]:
    """Every array of cubes. `X_test` is the test set, and `y_test` holds its categories."""
    if path.suffix.lower() not in (".npz", ".npy"):
        raise BridgecoreError(f"{path}: expected a folder of shapes, a .npz or a .npy")
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays = {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BridgecoreError(f"{path}: not a readable array of numbers ({error})") from error
    shapes = []
    for key, array in arrays.items():
        if array.ndim < 3:
            continue
        if array.ndim == 5 and 1 in (array.shape[1], array.shape[4]):
            array = array[:, 0] if array.shape[1] == 1 else array[..., 0]
        if not is_occupancy(grids := array[None] if array.ndim == 3 else array):
            raise BridgecoreError(f"{path}: '{key}' does not hold cubes of 0 and 1")
        check_sample_type(np.dtype(bool), grids.shape[1:])
        place = _shape(path.parent, relative or path.name)
        split = next((SPLITS[w] for w in key.lower().split("_") if w in SPLITS), place.split)
        labels = arrays.get(f"y{key[1:]}", np.empty(0)).ravel()
        for row, grid in enumerate(grids):
            category = str(labels[row]) if len(labels) == len(grids) else place.category
            shapes.append(Shape(f"{key}/{row}", category, split, path, np.asarray(grid, bool)))
    return shapes
