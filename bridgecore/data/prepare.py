"""From a user's files to a store."""

import hashlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from bridgecore.data.domains import SIDES, Half, Task
from bridgecore.data.geometry import describe_task, with_fan
from bridgecore.data.groups import find_groups
from bridgecore.data.options import SIDE_BY_SIDE, Preparation
from bridgecore.data.pairing import find_pairs, natural_kind, partners
from bridgecore.data.patterns import wildcards
from bridgecore.data.readers import Collection, list_problems, open_collection, refuse_problems
from bridgecore.data.samples import Samples
from bridgecore.data.splits import Split, assign_splits, components, links_between_equals
from bridgecore.data.spool import Spool
from bridgecore.data.store import About, Store, check_replaceable, open_store, write_store
from bridgecore.errors import BridgecoreError
from bridgecore.files import scratch


def prepare(options: Preparation, out: Path) -> tuple[Store, list[str]]:
    """Write the store. Also returns the problems that `skip_bad` skipped."""
    options = options.arranged()
    spools = _open(options)
    check_replaceable(out)
    source, target = spools["source"], spools["target"]
    training = source.collections[0], target.collections[0]
    found = [find_pairs(options.pairs, *training, options.tolerance)]
    if options.test_source:
        found.append(_test_pairs(options, source.collections[1], target.collections[1]))
    # Frames that pair by time have near copies as neighbours.
    rule = options.group or ("sequence" if options.pairs == "time" else None)
    groups = dict(zip(SIDES, find_groups(rule, *training, found[0]), strict=True))
    with scratch(out) as folder:
        skipped = _read(spools, folder, options.skip_bad)
        samples = {side: spool.samples(folder / side) for side, spool in spools.items()}
        ends = [
            [source.positions(i, p[:, 0]), target.positions(i, p[:, 1])]
            for i, p in enumerate(found)
        ]
        pairs = np.concatenate(ends, 1).T
        pairs = pairs[(pairs >= 0).all(1)]
        task = describe_task(
            samples, pairs, lambda side, row: spools[side].label(row), options.depth
        )
        if options.size and not any(
            each.domain.kind in ("image", "views") for each in samples.values()
        ):
            raise BridgecoreError(
                f"{options.source}: a size applies to pictures, and there are none"
            )
        prints = {side: fingerprints(samples[side]) for side in SIDES}
        kept = {side: [groups[side][row] for row in spools[side].rows[0]] for side in SIDES}
        splits = _splits(pairs, kept, prints, options)
        task = with_fan(task, samples, splits, spools, options.sonar, options.fan)
        about = About(
            _with_layout(task, spools),
            options.seed,
            options.origin,
            test_overlap=_overlap(pairs, prints, splits),
            copies={side: _copies(prints[side], splits[side]) for side in SIDES},
        )
        names = {side: spools[side].names() for side in SIDES}
        numbers = _numbered(kept, splits) if rule else {}
        write_store(out, Store(about, samples, pairs, splits, names, groups=numbers))
    return open_store(out), skipped


def _open(options: Preparation) -> dict[str, Spool]:
    patterns = {"source": options.source_files, "target": options.target_files}
    halves: dict[str, Half] = {}
    if options.pairs == SIDE_BY_SIDE:
        other: Half = "right" if options.source_half == "left" else "left"
        halves = {"source": options.source_half, "target": other}

    def collection(side: str, path: Path) -> Collection:
        size = options.size if side == "target" else options.source_size or options.size
        views, depth, own = options.views == side, options.depth == side, patterns.get(side, "")
        found = open_collection(path, size, views=views, depth=depth, only=own)
        if halves and found.array is not None:
            raise BridgecoreError(f"{path}: --pairs {SIDE_BY_SIDE} needs a folder of pictures")
        # Beside `*_mask.png`, `*.png` means the other files.
        narrower = max(patterns.values(), key=len)
        if options.source == options.target and side in SIDES and len(narrower) > len(own):
            rest = [name for name in found.names if wildcards(narrower, name) is None]
            found.names = rest or found.names
        return replace(found, whole=options.sonar == side, half=halves.get(side))

    def collections(side: str, *paths: Path | None) -> list[Collection]:
        return [collection(side, path) for path in paths if path]

    sources = collections("source", options.source, options.test_source)
    targets = collections("target", options.target, options.test_target)
    spools = {"source": Spool(sources), "target": Spool(targets)}
    if guides := collections("guide", options.guide, options.test_guide):
        spools["guide"] = Spool(guides, list(map(partners, sources, guides)))
    return spools


def _with_layout(task: Task, spools: dict[str, Spool]) -> Task:
    """Notes how the files were cut and resized, for `translate`."""
    domains = dict(task.domains)
    for side in SIDES:
        files = spools[side].collections[0]
        if files.size and task.kind == "image":
            domains[side] = replace(domains[side], resized=True)
        if files.half:
            shape = replace(files, size=None, half=None).sample(spools[side].rows[0][0]).shape
            domains[side] = replace(domains[side], half=files.half, joined=shape[2] / shape[1])
    return replace(task, domains=domains)


def _numbered(
    groups: dict[str, list[str | None]], splits: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Groups as numbers that both sides share. Test files, which come last, have none."""
    numbers: dict[str | None, int] = {None: -1}
    found = {s: [numbers.setdefault(name, len(numbers) - 1) for name in groups[s]] for s in SIDES}
    return {s: np.array(found[s] + [-1] * (len(splits[s]) - len(found[s]))) for s in SIDES}


def _copies(prints: list[bytes], splits: np.ndarray) -> tuple[int, ...]:
    """How many samples repeat an earlier one, and how many values lie in more than one split."""
    places = Counter(key for key, _ in set(zip(prints, splits.tolist(), strict=True)))
    return len(prints) - len(places), sum(count > 1 for count in places.values())


def _test_pairs(options: Preparation, source: Collection, target: Collection) -> np.ndarray:
    """Test files pair as training files do. Where that says nothing, only if all of them match."""
    if options.test_pairs or options.pairs in (natural_kind(source), "time", SIDE_BY_SIDE):
        return find_pairs(options.test_pairs or options.pairs, source, target, options.tolerance)
    try:
        pairs = find_pairs(natural_kind(source), source, target)
    except BridgecoreError:
        return find_pairs("none", source, target)
    return pairs if len(pairs) == len(source) == len(target) else pairs[:0]


def _read(spools: dict[str, Spool], folder: Path, skip_bad: bool) -> list[str]:
    collections = [collection for spool in spools.values() for collection in spool.collections]
    for side, spool in spools.items():
        spool.write(folder / side)
    if not skip_bad:
        refuse_problems(*collections, advice=" (--skip-bad leaves these out)")
    readable = {side: spool.readable() for side, spool in spools.items()}
    if "guide" in spools:  # row i of the guide belongs to row i of the source
        both = list(map(np.logical_and, readable["source"], readable["guide"]))
        readable |= {"source": both, "guide": both}
    for side, spool in spools.items():
        if not all(mask.any() for mask in readable[side]):
            refuse_problems(*collections, advice=f" (no {side} is left without these)")
        stale = any(map(np.any, map(np.not_equal, readable[side], spool.readable())))
        spool.keep(readable[side])
        if stale:
            spool.write(folder / side)
    return list_problems(*collections)


def fingerprints(samples: Samples) -> list[bytes]:
    return [
        hashlib.blake2b(row, digest_size=12).digest()
        for rows in samples.batches(np.arange(len(samples)))
        for row in samples.take(rows).reshape(len(rows), -1)
    ]


def _splits(
    pairs: np.ndarray,
    groups: dict[str, list[str | None]],
    prints: dict[str, list[bytes]],
    options: Preparation,
) -> dict[str, np.ndarray]:
    """Pairs, groups and identical copies each stay in one split. `groups` omits test files."""
    sources, targets = len(groups["source"]), len(groups["target"])
    paired = pairs[pairs[:, 0] < sources] + [0, sources]
    keys = prints["source"][:sources] + prints["target"][:targets]
    # A value that recurs all over the data, such as a blank frame or a class code, is no copy.
    counts = Counter(keys)
    copies = [key if counts[key] <= max(4, len(keys) / 50) else None for key in keys]
    links = [
        paired,
        links_between_equals(groups["source"] + groups["target"]),
        links_between_equals(copies),
    ]
    strata = np.repeat([1, 2], [sources, targets])
    strata[paired] = 0
    units = components(sources + targets, np.concatenate(links))
    rng = np.random.default_rng(options.seed)
    parts = np.split(assign_splits(units, strata, options.test_source is None, rng), [sources])
    return {
        side: np.pad(part, (0, len(prints[side]) - len(part)), constant_values=Split.TEST)
        for side, part in zip(SIDES, parts, strict=True)
    }


def _overlap(
    pairs: np.ndarray, prints: dict[str, list[bytes]], splits: dict[str, np.ndarray]
) -> int:
    """How many test pairs have both ends, value for value, in another split too."""
    tested = pairs[splits["source"][pairs[:, 0]] == Split.TEST]
    leaked = np.ones(len(tested), bool)
    for side, rows in zip(SIDES, tested.T, strict=True):
        seen = {prints[side][row] for row in np.flatnonzero(splits[side] != Split.TEST)}
        leaked &= np.array([prints[side][row] in seen for row in rows], bool)
    return int(leaked.sum())
