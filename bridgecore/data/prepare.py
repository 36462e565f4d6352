"""From a user's files to a store."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bridgecore.data.geometry import cut_to_one_area, describe_task
from bridgecore.data.groups import Groups, find_groups
from bridgecore.data.holding_out import (
    Numbers,
    count_copies,
    count_overlap,
    find_splits,
    fingerprints,
    without_copies,
)
from bridgecore.data.names import fold
from bridgecore.data.options import FOLDERS, SIDE_BY_SIDE, Part, Preparation
from bridgecore.data.pairing import find_pairs, partners
from bridgecore.data.patterns import wildcards
from bridgecore.data.preprocessing import Preprocessing
from bridgecore.data.readers import (
    Collection,
    list_notes,
    list_problems,
    open_collection,
    refuse_problems,
)
from bridgecore.data.resizing import are_classes
from bridgecore.data.samples import Samples
from bridgecore.data.sensing import with_sensor
from bridgecore.data.side_reader import SideReader
from bridgecore.data.splits import LEFT_OUT, Split
from bridgecore.data.store import About, Store, check_replaceable, write_store
from bridgecore.errors import BridgecoreError, listed
from bridgecore.files import scratch
from bridgecore.missing import NO_READING, holdable, is_missing
from bridgecore.modalities.base import Modality
from bridgecore.modalities.columns import Schema
from bridgecore.modalities.domains import SIDES, Domain, Half


def prepare(asked: Preparation, out: Path) -> tuple[Store, list[str]]:
    """Write the store. Also returns a note on all that was left out."""
    options = asked.arranged()
    parts, readers = options.parts, _open(options)
    check_replaceable(out)
    sides = [[readers[side].collections[at] for side in SIDES] for at in range(len(parts))]
    found = [
        find_pairs(part.pairs or "none", source, target, options.tolerance)
        for part, (source, target) in zip(parts, sides, strict=True)
    ]
    # Frames that pair by time have near copies as neighbours.
    rule = options.group or ("sequence" if options.pairs == "time" else None)
    named = find_groups(rule, sides, found[0], options.partial_groups)
    notes = [f"left out the folder {folder}" for folder in asked.left_out()]
    if not all(part.pairs for part in parts):
        notes.append("the held-out samples are unpaired; --test-pairs says how they match")

    def label(side: str, row: int) -> str:
        return readers[side].label(row)

    with scratch(out) as folder:
        notes += _read(readers, folder, options.skip_bad)
        ends = [
            [readers[side].positions(part, rows[:, at]) for at, side in enumerate(SIDES)]
            for part, rows in enumerate(found)
        ]
        pairs = np.concatenate(ends, 1).T
        pairs = pairs[(pairs >= 0).all(1)]
        registered = not (options.sensor or options.unregistered)
        for side in cut_to_one_area(readers, pairs, label) if registered else ():
            readers[side].write(folder / side)
        samples = {side: reader.samples(folder / side) for side, reader in readers.items()}
        domains = {side: _described(samples[side], side, readers, options) for side in samples}
        task = describe_task(domains, samples, pairs, label, registered)
        if options.size and not any(each.modality.pictorial for each in domains.values()):
            raise BridgecoreError(
                f"{options.source}: a size applies to pictures, and there are none"
            )
        prints = {side: fingerprints(samples[side]) for side in SIDES}
        groups, given = _numbered(named, readers), _given_splits(parts, readers)
        splits = find_splits(pairs, given, groups, prints, options.seed, label)
        # Vectors may be equal on one side by nature.
        lone = [side for side in SIDES if not domains[side].modality.tabular]
        splits = without_copies(pairs, splits, prints, lone)
        if gone := [label(s, int(r)) for s in SIDES for r in np.flatnonzero(splits[s] == LEFT_OUT)]:
            notes.append(
                f"left out as copies of held-out samples, or their partners: {listed(gone)}"
            )
        about = About(
            with_sensor(task, samples, splits, readers, options.sensor),
            options.seed,
            options.origin,
            test_overlap=count_overlap(pairs, prints, splits),
            copies={side: count_copies(prints[side], splits[side]) for side in SIDES},
        )
        names = {side: readers[side].names() for side in SIDES}
        store = Store(about, samples, pairs, splits, names, groups=groups if rule else {})
        store = write_store(out, store)
        del samples  # Windows deletes no file that is mapped
    return store, notes


def _open(options: Preparation) -> dict[str, SideReader]:
    patterns = {"source": options.source_files, "target": options.target_files}
    halves: dict[str, Half] = {}
    if options.pairs == SIDE_BY_SIDE:
        other: Half = "right" if options.source_half == "left" else "left"
        halves = {"source": options.source_half, "target": other}

    def collection(side: str, path: Path, schema: Schema | None) -> Collection:
        code, own = _declared(options, side), patterns.get(side, "")
        preprocessing = Preprocessing(
            options.size if side == "target" else options.source_size or options.size,
            whole=bool(options.sensor and options.sensor.side == side),
            half=halves.get(side),
            kind=options.kind_of(side),
            nodata=code + NO_READING * (options.depth == side),
            channels=options.channels,
            table=replace(options.table_of(side), schema=schema),
        )
        found = open_collection(path, preprocessing, own)
        found.empty = set() if side in SIDES else None
        if halves and found.array is not None:
            raise BridgecoreError(f"{path}: --pairs {SIDE_BY_SIDE} needs a folder of pictures")
        # Beside `*_mask.png`, `*.png` means the other files.
        narrower = max(patterns.values(), key=len)
        if options.source == options.target and side in SIDES and len(narrower) > len(own):
            rest = [name for name in found.names if wildcards(narrower, name) is None]
            found.names = rest or found.names
        return found

    def collections(side: str) -> list[Collection]:
        found = list[Collection]()
        for path in (part.paths[side] for part in options.parts if side in part.paths):
            # Held-out tables are read by the training table's columns.
            first = found[0].table if found else None
            found.append(collection(side, path, first.schema if first else None))
        if found and found[0].preprocessing.size:
            said = options.classes in (side, "both")
            classes = said if options.classes else holds_classes(found[0])
            for each in found:
                each.preprocessing = replace(each.preprocessing, classes=classes)
        return found

    readers = {side: SideReader(collections(side)) for side in SIDES}
    if guides := collections("guide"):
        readers["guide"] = SideReader(
            guides, list(map(partners, readers["source"].collections, guides))
        )
    return readers


def _declared(options: Preparation, side: str) -> tuple[float, ...]:
    """NaN needs no saying."""
    code = {"source": options.source_nodata, "target": options.target_nodata}.get(side)
    return () if code is None or np.isnan(code) else (code,)


def holds_classes(collection: Collection) -> bool:
    """By up to 16 of its pictures, as they are stored."""
    preprocessing = replace(collection.preprocessing, size=None)
    raw = replace(collection, preprocessing=preprocessing, problems={}, empty=None, metadata=None)
    rows = np.unique(np.linspace(0, len(raw) - 1, 16).astype(int))
    batches = (b for _, b in raw.read(rows) if preprocessing.domain(b).modality.windowed)
    return are_classes(picture for batch in batches for picture in batch)


def _described(
    samples: Samples, side: str, readers: dict[str, SideReader], options: Preparation
) -> Domain:
    """With how its samples were taken in, so that a model can do the same."""
    reader, domain, dtype = readers[side], samples.domain, samples.values.dtype
    files, preprocessing = reader.collections[0], reader.collections[0].preprocessing
    if (code := _declared(options, side)) and not holdable(code, dtype):
        raise BridgecoreError(f"--{side}-nodata {code[0]:g}: {files.path} holds {dtype} values")
    if preprocessing.kind not in ("", domain.kind):
        wanted = Modality.named(preprocessing.kind).noun
        raise BridgecoreError(f"{files.path}: samples of shape {domain.shape} are not {wanted}")
    if options.depth == side and not (domain.modality.windowed and domain.channels == 1):
        raise BridgecoreError(f"{reader.label(0)}: a depth map is a picture with one channel")
    sized = bool(preprocessing.size) and domain.modality.pictorial
    # A source that was shrunk from its target is simulated. Real ones come small already.
    targets = readers["target"].collections[0]
    shrunk = (files.path, files.names) == (targets.path, targets.names) and not preprocessing.half
    shrunk &= side == "source" and preprocessing.size != targets.preprocessing.size
    joined = 0.0
    if preprocessing.half:
        heights, widths = reader.original_sizes().T
        joined = 2 * widths[0] / heights[0] * (widths * heights[0] == heights * widths[0]).all()
    nodata, batches = (
        reader.nodata(dtype),
        map(samples.take, samples.batches(np.arange(len(samples)))),
    )
    return replace(
        domain,
        nodata=nodata,
        gaps=bool(nodata or dtype.kind == "f")
        and any(is_missing(b, nodata).any() for b in batches),
        resized=sized and domain.modality.windowed,
        square=(preprocessing.size or 0) * (sized and not shrunk),
        classes=preprocessing.classes,
        channels_first=files.channels_first,
        schema=files.table.schema if files.table else None,
        half=preprocessing.half,
        joined=float(joined),
    )


def _numbered(named: list[list[Groups]], readers: dict[str, SideReader]) -> Numbers:
    """Groups as numbers that both sides share, or −1."""
    numbers: dict[str | None, int] = {None: -1}
    found = {}
    for at, side in enumerate(SIDES):
        names = (
            p[at][row] for p, rows in zip(named, readers[side].rows, strict=True) for row in rows
        )
        found[side] = np.array([numbers.setdefault(name, len(numbers) - 1) for name in names])
    return found


def _given_splits(parts: list[Part], readers: dict[str, SideReader]) -> Numbers:
    """Each sample's set. With a pairs file, the sets' folders lie within one collection."""
    found = {}
    for side in SIDES:
        counts = list(map(len, readers[side].rows))
        found[side] = np.repeat([part.split for part in parts], counts).astype(np.uint8)
    if len(parts) > 1 or any(readers[side].collections[0].array is not None for side in SIDES):
        return found
    known = {name: split for split, names in FOLDERS.items() for name in names}
    tops = {s: [known.get(fold(name).split("/")[0]) for name in readers[s].names()] for s in SIDES}
    if not (sets := set(tops["source"]) & set(tops["target"]) - {None}) > {Split.TRAIN}:
        return found
    roles = {split: split for split in sets} | {max(sets): Split.TEST}  # type: ignore[type-var]
    return {s: np.array([roles.get(top, Split.TRAIN) for top in tops[s]], np.uint8) for s in SIDES}


def _read(readers: dict[str, SideReader], folder: Path, skip_bad: bool) -> list[str]:
    collections = [collection for reader in readers.values() for collection in reader.collections]
    for side, reader in readers.items():
        reader.write(folder / side)
        # A band that is tagged as alpha is data, if it is in any file.
        widths = {domain.channels for domain in reader.domains if domain.modality.windowed}
        if widths == {3, 4}:
            for each in reader.collections:
                each.preprocessing = replace(each.preprocessing, bands=4)
            reader.write(folder / side)
    if not skip_bad:
        refuse_problems(*collections, advice=" (--skip-bad leaves these out)")
    readable = {side: reader.readable() for side, reader in readers.items()}
    if "guide" in readers:  # row i of the guide belongs to row i of the source
        both = list(map(np.logical_and, readable["source"], readable["guide"]))
        readable |= {"source": both, "guide": both}
    for side, reader in readers.items():
        for collection, mask in zip(reader.collections, readable[side], strict=True):
            if not mask.any():
                refuse_problems(*collections, advice=f" (no {side} is left without these)")
                raise BridgecoreError(f"{collection.path}: all of its values are missing")
        stale = any(map(np.any, map(np.not_equal, readable[side], reader.readable())))
        reader.keep(readable[side])
        if stale:
            reader.write(folder / side)
    notes = [f"skipped {problem}" for problem in list_problems(*collections)]
    notes += list_notes(*collections)
    if empty := [each.label(row) for each in collections for row in sorted(each.empty or ())]:
        notes.append(f"left out, since all of their values are missing: {listed(empty)}")
    return notes
