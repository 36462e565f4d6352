"""How the sizes of the two sides relate, and the refusal of pairs that cannot be registered."""

from collections.abc import Callable

import numpy as np

from bridgecore.data.readers import MOST_LISTED
from bridgecore.data.samples import Samples
from bridgecore.data.side_reader import SideReader
from bridgecore.errors import BridgecoreError
from bridgecore.modalities.domains import MOST_UNREGISTERED, SIDES, Domain, Task
from bridgecore.modalities.sensors import Sensor

#: Sizes this close, yet unequal, betray a stray crop or resize rather than a change of scale.
NEAR_MISS = 0.1
#: Up to this whole scale, a remainder is cut off, as super-resolution sets expect.
MOST_SCALE = 8
#: Names a side's sample in messages.
Label = Callable[[str, int], str]


def cut_to_one_area(readers: dict[str, SideReader], pairs: np.ndarray, label: Label) -> list[str]:
    """Refuse pairs whose own sizes say that they show different areas, since resizing would hide
    that. Cut the remainders off those at a whole scale, and return the sides to read again."""
    if not len(pairs) or any(
        not d.modality.windowed for each in readers.values() for d in each.domains
    ):
        return []
    sizes = {side: reader.original_sizes() for side, reader in readers.items()}
    squared = any(reader.collections[0].preprocessing.size for reader in readers.values())
    if "guide" in sizes:
        rows = np.flatnonzero(_unlike(sizes["source"], sizes["guide"], squared))
        _refuse(np.c_[rows, rows], "guide", sizes, label, "a guide must show its source's area")
    ends = np.stack([sizes[side][pairs[:, at]] for at, side in enumerate(SIDES)])
    finer = ends.prod(2).argmax(0)
    fine, coarse = (ends[at, np.arange(len(pairs))] for at in (finer, 1 - finer))
    scale = np.sqrt(fine.prod(1) / coarse.prod(1)).round().astype(np.int64)[:, None]
    whole = ((abs(fine - scale * coarse) < scale) & (scale <= MOST_SCALE) & (fine >= scale)).all(1)
    options = "".join(f"--{each.options[0]} or " for each in Sensor.entries().values())
    why = (
        f"a pair must show one area, so crop its pictures alike; {options}--unregistered says that"
        " they need not line up"
    )
    _refuse(pairs[~whole & _unlike(coarse, fine, squared)], "target", sizes, label, why)
    kept = np.minimum(coarse, fine // scale)
    if squared:  # the coarse side's centre square must start on a whole pixel
        kept -= (kept - kept.min(1, keepdims=True)) % 2 * (scale > 1)
    stale = set()
    for at in np.flatnonzero(whole & ((kept != coarse) | (kept * scale != fine)).any(1)).tolist():
        for side in readers:
            end = int(side == "target")
            size = kept[at] * (scale[at] if finer[at] == end else 1)
            collection, row = readers[side].origin(pairs[at, end])
            own = sizes[side][pairs[at, end]]
            if (own == ends[end, at]).all() and (size != own).any():
                collection.cuts[row] = tuple(size.tolist())
                stale.add(side)
    return sorted(stale)


def _unlike(one: np.ndarray, other: np.ndarray, squared: bool) -> np.ndarray:
    """Whether sizes (N, 2) are not those of one area, at scales that rounding can explain."""
    ratios = other / one
    near = (one != other).any(1) & (abs(ratios - 1).max(1) < NEAR_MISS)
    skew = abs(one[:, 0] * other[:, 1] - one[:, 1] * other[:, 0])
    stretched = 2 * skew > np.maximum(one, other).sum(1)
    if not squared:  # some instruments sample one axis more coarsely, by a whole factor
        stretched &= (np.maximum(one, other) % np.minimum(one, other)).any(1)
    margins = other - ratios.mean(1, keepdims=True).round() * one
    return near | stretched | ((skew > 0) & (margins[:, 0] == margins[:, 1]))


def _refuse(
    odd: np.ndarray, side: str, sizes: dict[str, np.ndarray], label: Label, why: str
) -> None:
    found = [
        "{} is {}×{} but {} is {}×{}".format(
            *(label("source", source), *sizes["source"][source, ::-1]),
            *(label(side, row), *sizes[side][row, ::-1]),
        )
        for source, row in odd[:MOST_LISTED].tolist()
    ]
    if found:
        raise BridgecoreError(f"{'; '.join(found)}: {why}")


def describe_task(
    domains: dict[str, Domain],
    samples: dict[str, Samples],
    pairs: np.ndarray,
    label: Label,
    registered: bool,
) -> Task:
    task = Task(domains)
    if "guide" in domains and domains["guide"].kind != task.modality.name:
        raise BridgecoreError(
            f"{label('guide', 0)}: with a guide, all three sides must be pictures, or all vectors"
        )
    if not task.modality.windowed:
        for side in SIDES:
            _check_one_size(samples[side], side, label)
        return task
    sizes = {side: each.shapes[:, :2] for side, each in samples.items()}
    if "guide" in sizes:
        rows = np.flatnonzero((sizes["guide"] != sizes["source"]).any(1))
        _refuse(np.c_[rows, rows], "guide", sizes, label, "a guide must have its source's size")
    if len(pairs):
        ends = np.stack([sizes[side][pairs[:, at]] for at, side in enumerate(SIDES)], 1)
    else:  # nothing says how the sides relate, unless each has one size, of the same proportions
        ends = np.stack([sizes[side][:1] for side in SIDES], 1)
        (height, width), other = ends[0]
        alike = (
            height * other[1] == width * other[0] and not _unlike(ends[:, 0], ends[:, 1], True)[0]
        )
        if not (all(samples[side].uniform for side in SIDES) and (alike or not registered)):
            ends = np.ones((1, 2, 2), np.int64)
    units = ends // np.gcd(ends[:, :1], ends[:, 1:])
    options, counts = np.unique(units, axis=0, return_counts=True)
    usual = options[counts.argmax()]
    odd = (units != usual).any((1, 2))
    if registered and domains["source"].resized != domains["target"].resized:
        odd |= (units[..., 0] != units[..., 1]).any(1)
    why = "every pair must have one scale; --size gives them one"
    _refuse(pairs[odd[: len(pairs)]], "target", sizes, label, why)
    return Task(domains, tuple(usual[0].tolist()), tuple(usual[1].tolist()))


def _check_one_size(samples: Samples, side: str, label: Label) -> None:
    """These samples are read whole. Only the count of views may vary."""
    sizes = samples.shapes[:, int(samples.domain.modality.unordered) : len(samples.domain.size)]
    advice = "; use --size" * samples.domain.modality.pictorial
    for row in np.flatnonzero((sizes != sizes[0]).any(1)).tolist():
        raise BridgecoreError(f"{label(side, row)} differs in size from {label(side, 0)}{advice}")
    if samples.domain.modality.pictorial and sizes.max() > MOST_UNREGISTERED:
        raise BridgecoreError(
            f"{label(side, 0)}: above {MOST_UNREGISTERED} pixels a side, the limit between"
            f" different kinds of data{advice}"
        )
