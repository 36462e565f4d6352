"""Translates files: a folder into a folder, a `.npy` into a `.npy`, one picture into one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bridgecore.data.deep import write_tiff
from bridgecore.data.domains import Direction, Domain, Half, cast, conform
from bridgecore.data.pairing import partners
from bridgecore.data.pictures import SUFFIXES, TIFFS, fits_png, write_png
from bridgecore.data.readers import Collection, fold, open_collection, refuse_problems, stem
from bridgecore.data.shapes import write_binvox, write_obj
from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic, atomic_folder
from bridgecore.model.model import Model
from bridgecore.settings import Count, Seed, Steps, convert

SUMMARIES = ("mean", "uncertainty")
Batches = Iterator[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Sampling:
    steps: Steps | None = None
    seed: Seed = 0
    reverse: bool = False
    samples: Count | None = None


def translate_files(
    model: Model,
    source: Path,
    out: Path,
    sampling: Sampling,
    guide: Path | None = None,
    size: int | None = None,
    shapes: str | None = None,
    half: str | None = None,
    say: Callable[[str], None] = print,
) -> int:
    """Write all outputs or none, and return how many inputs there were.

    `shapes` is the format of voxel grids: `npy`, `binvox` or `obj`. `half` is `left`, `right` or
    `none`. By default, a file shaped like side-by-side training files is halved as they were.
    """
    direction = Direction.REVERSE if sampling.reverse else Direction.FORWARD
    model.check_guide(direction, guide is not None)
    start, end = (model.task.domains[side] for side in direction.value)
    if shapes and end.kind != "voxels":
        raise BridgecoreError(f"--format is for voxels, but this model writes {end}")
    if shapes and out.suffix.lower() in set(_WRITERS) - {f".{shapes}"}:
        raise BridgecoreError(f"{out}: its suffix contradicts --format {shapes}")
    inputs = [open_collection(source, size, views=start.kind == "views", depth=start.depth)]
    inputs[0].whole, inputs[0].half, inputs[0].joined = start.whole, start.half, start.joined
    if half:
        inputs[0].half, inputs[0].joined = (
            convert(Half | None, half.replace("none", "null"), "half"),
            0,
        )
    inputs += [open_collection(guide, size)] if guide else []
    for each in inputs:
        if out.resolve().is_relative_to(each.path.resolve()):
            raise BridgecoreError(f"{out}: would write into the input {each.path}")
    first, batches = inputs[0], _outputs(model, direction, inputs, sampling)
    suffix = out.suffix.lower()
    one_file = suffix in SUFFIXES | set(_WRITERS) and not out.is_dir()
    one_file &= not source.is_dir() or (len(first) == 1 and start.kind == "views")
    if first.array is not None and (suffix == ".npy" or not shapes):
        names = [out, *(out.with_stem(f"{out.stem}_{name}") for name in SUMMARIES)]
        _write_arrays(names if sampling.samples else names[:1], inputs, batches)
    elif one_file and sampling.samples is None and len(first) == 1:
        ((_, outputs),) = batches
        fitting = _suffixes(outputs[0])
        if suffix not in fitting:
            raise BridgecoreError(f"{out}: name this output {out.stem}{fitting[0]}")
        with atomic(out) as draft:
            _WRITERS[suffix](draft, outputs[0])
    elif one_file:
        raise BridgecoreError(f"{out}: several samples need a folder")
    else:
        _write_folder(out, inputs, batches, sampling.samples is not None, shapes)
    if start.resized and not size and first.sample(0).shape[1:3] != start.size:
        side = start.size[0]
        say(f"note: it was trained on pictures resized to {side}²; --size {side} does that")
    return len(first)


def _outputs(
    model: Model, direction: Direction, inputs: list[Collection], sampling: Sampling
) -> Batches:
    source, *guides = inputs
    guide_rows = [partners(source, guide) for guide in guides]
    if source.array is None and len(source) > 1:  # reading is cheap beside translating
        for collection, rows in zip(inputs, (None, *guide_rows), strict=True):
            for _ in collection.read(rows):
                pass
        refuse_problems(*inputs)
    sides = [model.task.domains[side] for side in model.task.inputs(direction)]
    with tqdm(desc="translating", total=len(source), leave=False, disable=None, delay=1) as bar:
        for rows, batch in source.read():
            parts = [
                [part for _, part in guide.read(matched[rows])]
                for guide, matched in zip(guides, guide_rows, strict=True)
            ]
            if any(each.problems for each in inputs):
                continue
            try:
                hints = [np.concatenate([conform(p, sides[1]) for p in each]) for each in parts]
                given = batch[..., None] if batch.ndim in (1, 3) else batch
                outputs = model.translate(
                    given, guide=hints[0] if hints else None, **vars(sampling)
                )
            except (BridgecoreError, ValueError) as error:
                where = source.label(rows[0]) if source.array is None else source.path
                raise BridgecoreError(f"{where}: {error}") from error
            yield rows, outputs
            bar.update(len(rows))
    refuse_problems(*inputs)


def summarised(draws: np.ndarray) -> list[np.ndarray]:
    """One sample's mean over its draws, and their standard deviation, in the draws' units."""
    working = np.result_type(draws.dtype, np.float32)
    mean = draws.mean(0, dtype=working)
    deviation = np.sqrt(sum(np.square(draw - mean) for draw in draws) / max(len(draws) - 1, 1))
    dtype = draws.dtype.name
    return [cast(mean, dtype), cast(deviation, "float32" if dtype == "bool" else dtype)]


def _write_arrays(paths: list[Path], inputs: list[Collection], batches: Batches) -> None:
    """The outputs go to the first path, and their summaries to any others."""
    if paths[0].suffix.lower() != ".npy":
        raise BridgecoreError(f"{paths[0]}: a .npy input needs a .npy output")
    for path in paths:
        if path.resolve() in {each.path.resolve() for each in inputs}:
            raise BridgecoreError(f"{path}: would overwrite an input")
    with ExitStack() as stack:
        files = [stack.enter_context(stack.enter_context(atomic(p)).open("wb")) for p in paths]
        for _, outputs in batches:
            extras = summarised(outputs.swapaxes(0, 1)) if files[1:] else []
            for file, values in zip(
                files, map(np.ascontiguousarray, (outputs, *extras)), strict=True
            ):
                if not file.tell():
                    header = np.lib.format.header_data_from_array_1_0(values)
                    shape = (len(inputs[0]), *values.shape[1:])
                    np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
                file.write(values.data)


def _write_folder(
    out: Path, inputs: list[Collection], batches: Batches, several: bool, shapes: str | None
) -> None:
    source, owners = inputs[0], dict[str, int]()
    for row, name in enumerate(source.names):
        if (other := owners.setdefault(fold(stem(name)), row)) != row:
            raise BridgecoreError(
                f"{source.label(other)} and {source.label(row)}: share an output name"
            )
    protected = {each.file(row).resolve() for each in inputs for row in range(len(each))}
    with atomic_folder(out) as folder:
        for rows, outputs in batches:
            for row, made in zip(rows, outputs, strict=True):
                name, tiff = stem(source.names[row]), source.file(row).suffix.lower() in TIFFS
                named = {name: made}
                if several:
                    labels = [*range(len(made)), *SUMMARIES]
                    results = zip(labels, [*made, *summarised(made)], strict=True)
                    named = {f"{name}_{label}": output for label, output in results}
                for name, output in named.items():
                    for file, sample in _files(name, output, shapes, tiff).items():
                        if (out / file).resolve() in protected:
                            raise BridgecoreError(f"{out / file}: would overwrite an input")
                        (folder / file).parent.mkdir(parents=True, exist_ok=True)
                        _WRITERS[Path(file).suffix](folder / file, sample)


def _files(name: str, output: np.ndarray, shapes: str | None, tiff: bool) -> dict[str, np.ndarray]:
    """Views become a folder of pictures, as they are read."""
    if output.ndim == 4 and fits_png(output[0]):
        return {f"{name}/{index:02}.png": view for index, view in enumerate(output)}
    return {
        name
        + (f".{shapes}" if shapes and output.dtype == bool else _suffixes(output, tiff)[0]): output
    }


def _suffixes(sample: np.ndarray, tiff: bool = False) -> tuple[str, ...]:
    """The formats that can hold a sample, the default first."""
    if Domain(sample.dtype.name, sample.shape).kind == "voxels":
        return ".npy", ".binvox", ".obj"
    if sample.ndim not in (2, 3) or sample.dtype == bool:
        return (".npy",)
    return *[".png"] * fits_png(sample), *((*TIFFS, ".npy") if tiff else (".npy", *TIFFS))


def _write_npy(path: Path, sample: np.ndarray) -> None:
    with path.open("wb") as file:  # given a path, NumPy would append `.npy` to `.NPY`
        np.save(file, sample)


_WRITERS: dict[str, Callable[[Path, np.ndarray], None]] = {
    ".png": write_png,
    **dict.fromkeys(TIFFS, write_tiff),
    ".npy": _write_npy,
    ".binvox": write_binvox,
    ".obj": write_obj,
}
