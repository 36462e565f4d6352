"""Translates files: a folder, a table, a `.npy` or one picture, each into its like."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor
from tqdm import tqdm

from bridgecore.data.names import fold, stem
from bridgecore.data.pairing import partners
from bridgecore.data.readers import Collection, list_notes, open_collection, refuse_problems
from bridgecore.data.resizing import holes
from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic_folder, plain_name
from bridgecore.formats import by_suffix, suffixes_for, write_sample
from bridgecore.formats.metadata import Area, Metadata, Sample
from bridgecore.formats.png import Png
from bridgecore.formats.tables import table_format
from bridgecore.formats.tables.base import Dialect
from bridgecore.missing import coded, stacked, with_gaps
from bridgecore.modalities.domains import Domain, cast
from bridgecore.model.inputs import InputCheck, Translation
from bridgecore.model.model import Model
from bridgecore.outputs import Outputs

SUMMARIES = ("mean", "uncertainty")


class FileTranslation:
    """The translation of a user's files, which are checked before any is translated."""

    def __init__(self, model: Model, asked: Translation, source: Path, guide: Path | None) -> None:
        model.check_guide(asked.direction, guide is not None)
        self.model, self.asked = model, asked
        self.sides = model.task.inputs(asked.direction)
        self.inputs = [
            open_collection(path, model.preprocessing(side, asked))
            for side, path in zip(self.sides, (source, guide), strict=False)
            if path
        ]
        self.source, self.notes = self.inputs[0], list_notes(*self.inputs)

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Rows, their sources, and their outputs with every gap predicted."""
        source, asked = self.source, self.asked
        matched = [partners(source, guide) for guide in self.inputs[1:]]
        source.metadata = {} if len(source) == 1 else None
        read = list(source.read()) if len(source) == 1 else None
        for at, rows in enumerate([None, *matched]):
            self._screen(
                at, iter(read) if read is not None and not at else self.inputs[at].read(rows)
            )
        source.metadata = source.metadata or {}
        with tqdm(desc="translating", total=len(source), leave=False, disable=None, delay=1) as bar:
            for rows, batch in read or source.read():
                guides = [
                    [self.model.checked(part, "guide") for _, part in guide.read(own[rows])]
                    for guide, own in zip(self.inputs[1:], matched, strict=True)
                ]
                try:
                    inputs = [batch, *(stacked([s for part in g for s in part]) for g in guides)]
                    made = self.model.run(
                        inputs, asked.direction, asked.steps, asked.seed, asked.samples
                    )
                except (BridgecoreError, ValueError) as error:
                    raise BridgecoreError(f"{_where(source, rows)}: {error}") from error
                yield rows, batch, made
                bar.update(len(rows))
        refuse_problems(*self.inputs)  # files may have changed meanwhile

    def pictures(self) -> Iterator[tuple[int, dict[str, Sample]]]:
        """Per row, its outputs by the ending of their names."""
        for rows, sources, outputs in self.batches():
            for at, row in enumerate(rows.tolist()):
                made = {"": outputs[at]}
                if self.asked.samples:
                    labels = [*range(self.asked.samples), *SUMMARIES]
                    results = zip(labels, [*outputs[at], *summarised(outputs[at])], strict=True)
                    made = {f"_{label}": output for label, output in results}
                found = (self.source.metadata or {}).pop(row, None)
                yield (
                    row,
                    {
                        k: self._dressed(v, sources[at : at + 1], row, found)
                        for k, v in made.items()
                    },
                )

    def suffixes(self, output: np.ndarray, row: int) -> list[str]:
        """Those that can hold a row's output, the default first."""
        kind = self.model.task.domains[self.asked.direction.end].kind
        return suffixes_for(Domain.of(output[None], kind), self.source.file(row).suffix)

    def _dressed(
        self, output: np.ndarray, source: np.ndarray, row: int, found: tuple[Metadata, Area] | None
    ) -> Sample:
        """With its input's metadata, and missing where its input is."""
        if not self.model.task.modality.windowed:
            return Sample(output)
        metadata = found[0].following(found[1], output) if found else Metadata()
        codec = self.model.translator.codec(self.asked.direction.end)
        code = next(iter(codec.scaling.nodata), None)
        if not self.asked.fill and (gaps := holes(source, output.shape[:2])[0]).any():
            marked = by_suffix()[self.suffixes(output, row)[0]].marks_gaps
            if output.dtype.kind == "f" or (code is None and marked):
                code = _spare(output.dtype, codec.familiarity.ends) if code is None else code
                code = code if marked else np.nan
            if code is not None:
                output = coded(
                    with_gaps(output, gaps if output.ndim == 2 else gaps[..., None]), code
                )
        return Sample(output, replace(metadata, nodata=code))

    def _screen(self, at: int, batches: Iterator[tuple[np.ndarray, np.ndarray]]) -> None:
        collection, side = self.inputs[at], self.sides[at]
        screen = InputCheck(self.model.translator.codec(side), collection.label)
        domain, usual = self.model.task.domains[side], True
        for rows, batch in batches:
            try:
                screen.add(rows, self.model.checked(batch, side))
            except BridgecoreError as error:
                raise BridgecoreError(f"{_where(collection, rows)}: {error}") from error
            sizes = collection.original_sizes(rows) if domain.modality.windowed else np.empty(0)
            usual &= not domain.resized or bool((sizes == domain.size).all())
        refuse_problems(collection)
        self.notes += filter(None, [screen.verdict(self.asked.allow_unlike)])
        if not (usual or at or self.asked.size or self.asked.own_size):
            size = f"{domain.size[0]}²"
            self.notes.append(
                f"inputs were {'' if domain.whole else 'cropped and '}resized to {size}, as in"
                " training; --size none keeps their size"
                if domain.square
                else f"it was trained on pictures of {size}; --size {domain.size[0]} makes them so"
            )


def translate_files(
    job: FileTranslation, out: Path, shapes: str | None = None, overwrite: bool = False
) -> None:
    """Write all outputs or none. `shapes` is the format of voxels: `npy`, `binvox` or `obj`."""
    source, asked, suffix, own = job.source, job.asked, out.suffix.lower(), Outputs(overwrite)
    if shapes and not (end := job.model.task.domains[asked.direction.end]).modality.binary:
        raise BridgecoreError(f"--format is for voxels, but this model writes {end}")
    if shapes and suffix in by_suffix().keys() - {f".{shapes}"}:
        raise BridgecoreError(f"{out}: its suffix contradicts --format {shapes}")
    for each in job.inputs:
        if out.resolve().is_relative_to(each.path.resolve()):
            raise BridgecoreError(f"{out}: would write into the input {each.path}")
    one_file = suffix in by_suffix() and not out.is_dir()
    one_file &= not source.path.is_dir() or (len(source) == 1 and source.preprocessing.views)
    to_table = table_format(out) and not out.is_dir()
    to_array = source.array is not None and (suffix == ".npy" or not (shapes or source.table))
    if source.table and job.model.task.domains[asked.direction.end].modality.tabular:
        to_table = not to_array
    if to_table or to_array:
        paths = [out, *(out.with_stem(f"{out.stem}_{name}") for name in SUMMARIES if asked.samples)]
        for path in paths:
            if path.resolve() in {each.path.resolve() for each in job.inputs}:
                raise BridgecoreError(f"{path}: would overwrite an input")
        (_write_tables if to_table else _write_arrays)(job, paths, own)
    elif one_file and asked.samples is None and len(source) == 1:
        with own.file(out) as draft:
            ((row, made),) = job.pictures()
            if suffix not in (fitting := job.suffixes(made[""].values, row)):
                raise BridgecoreError(f"{out}: name this output {out.stem}{fitting[0]}")
            write_sample(draft, for_file(job, made[""], suffix), suffix)
    elif one_file:
        raise BridgecoreError(f"{out}: several samples need a folder")
    else:
        _write_folder(job, out, shapes, own)


def summarised(draws: np.ndarray) -> list[np.ndarray]:
    """One sample's mean over its draws, and their standard deviation, in the draws' units."""
    working = np.float32 if draws.dtype.itemsize <= 2 else np.float64
    mean = draws.mean(0, dtype=working)
    deviation = np.sqrt(sum(np.square(draw - mean) for draw in draws) / max(len(draws) - 1, 1))
    dtype = draws.dtype.name
    return [cast(mean, dtype), cast(deviation, "float32" if dtype == "bool" else dtype)]


def _spare(dtype: np.dtype, seen: Tensor) -> float:
    """A value to stand for gaps: an end of the type that training did not see, if there is one."""
    if dtype.kind == "f":
        return np.nan
    limits = np.iinfo(dtype)
    return limits.max if seen.min() <= limits.min and seen.max() < limits.max else limits.min


def _where(collection: Collection, rows: np.ndarray) -> object:
    return collection.label(rows[0]) if collection.array is None else collection.path


def for_file(job: FileTranslation, picture: Sample, suffix: str) -> Sample:
    if suffix != ".npy":
        return picture
    return Sample(job.model.laid_out(picture.values, job.asked.direction))


def _write_tables(job: FileTranslation, paths: list[Path], own: Outputs) -> None:
    from bridgecore.model.tables import write_tables  # needs the `tables` extra

    source, end = job.source, job.model.task.domains[job.asked.direction.end]
    if not end.modality.tabular:
        raise BridgecoreError(f"{paths[0]}: a table cannot hold {end}")
    if not table_format(paths[0]):
        raise BridgecoreError(f"{paths[0]}: name this output {paths[0].stem}{source.path.suffix}")
    with ExitStack() as stack:
        drafts = [stack.enter_context(own.file(path)) for path in paths]
        outputs = np.concatenate([made for _, _, made in job.batches()])
        summaries = summarised(outputs.swapaxes(0, 1)) if paths[1:] else []
        key = source.table.schema.id if source.table else None
        ids = (key or "id", source.names) if source.named else None
        write_tables(
            outputs,
            summaries,
            end,
            ids,
            source.table.dialect if source.table else Dialect(),
            drafts,
        )


def _write_arrays(job: FileTranslation, paths: list[Path], own: Outputs) -> None:
    """The outputs go to the first path, and their summaries to any others."""
    if paths[0].suffix.lower() != ".npy":
        raise BridgecoreError(f"{paths[0]}: a .npy input needs a .npy output")
    model, asked = job.model, job.asked
    with ExitStack() as stack:
        files = [stack.enter_context(stack.enter_context(own.file(p)).open("wb")) for p in paths]
        for _, sources, outputs in job.batches():
            extras = summarised(outputs.swapaxes(0, 1)) if files[1:] else []
            for file, made in zip(files, (outputs, *extras), strict=True):
                made = made if asked.fill else model.with_holes(made, sources, asked.direction)
                values = np.ascontiguousarray(model.laid_out(made, asked.direction))
                if not file.tell():
                    header = np.lib.format.header_data_from_array_1_0(values)
                    shape = (len(job.source), *values.shape[1:])
                    np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
                file.write(values.data)


def _files_for(
    job: FileTranslation, name: str, output: Sample, row: int, shapes: str | None
) -> dict[str, Sample]:
    """Views become a folder of pictures, as they are read."""
    values, end = output.values, job.model.task.domains[job.asked.direction.end]
    if end.modality.unordered and Png().holds(Domain.of(values)):
        return {f"{name}/{index:02}.png": Sample(view) for index, view in enumerate(values)}
    suffix = f".{shapes}" if shapes and values.dtype == bool else job.suffixes(values, row)[0]
    return {name + suffix: output}


def _write_folder(job: FileTranslation, out: Path, shapes: str | None, own: Outputs) -> None:
    source, owners = job.source, dict[str, int]()
    for row, name in enumerate(source.names):
        if source.table:
            plain_name(name, f"{source.label(row)}: the id")
        if (other := owners.setdefault(fold(stem(name)), row)) != row:
            raise BridgecoreError(
                f"{source.label(other)} and {source.label(row)}: share an output name"
            )
    # Beside a truth of another suffix, an output would pass for it.
    for parent in dict.fromkeys(Path(name).parent for name in source.names):
        for other_file in sorted((out / parent).glob("*")):
            if fold(stem(other_file.relative_to(out).as_posix())) in owners:
                own.check(other_file)
    protected = {each.file(row).resolve() for each in job.inputs for row in range(len(each))}
    with atomic_folder(out) as folder:
        for row, made in job.pictures():
            for ending, output in made.items():
                name = stem(source.names[row]) + ending
                for file, picture in _files_for(job, name, output, row, shapes).items():
                    if (out / file).resolve() in protected:
                        raise BridgecoreError(f"{out / file}: would overwrite an input")
                    (draft := folder / file).parent.mkdir(parents=True, exist_ok=True)
                    write_sample(draft, for_file(job, picture, draft.suffix))
                    own.claim(draft, out / file)
