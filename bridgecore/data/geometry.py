"""How the sizes of the two sides relate, and the refusal of pairs that cannot be registered."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bridgecore.data.domains import MOST_UNREGISTERED, SIDES, Task
from bridgecore.data.fan import Fan, find_fan
from bridgecore.data.readers import MOST_LISTED
from bridgecore.data.samples import Samples
from bridgecore.data.splits import Split
from bridgecore.data.spool import Spool
from bridgecore.errors import BridgecoreError

#: Sizes this close, yet unequal, betray a stray crop or resize rather than a change of scale.
NEAR_MISS = 0.1
#: A fan is fitted to this many values, of frames spread over the data.
FAN_VALUES = 2**26


def describe_task(
    samples: dict[str, Samples],
    pairs: np.ndarray,
    label: Callable[[str, int], str],
    depth: str | None = None,
) -> Task:
    """`label(side, row)` names a sample in messages. `depth` is the side of depth maps."""
    domains = {side: each.domain for side, each in samples.items()}
    if depth:
        if (domains[depth].kind, domains[depth].channels) != ("image", 1):
            raise BridgecoreError(f"{label(depth, 0)}: a depth map is a picture with one channel")
        domains[depth] = replace(domains[depth], depth=True)
    task = Task(domains)
    if "guide" in domains and domains["guide"].kind != task.kind:
        raise BridgecoreError(
            f"{label('guide', 0)}: with a guide, all three sides must be pictures, or all vectors"
        )
    if task.kind == "mixed":
        for side in SIDES:
            _check_one_size(samples[side], side, label)
    if task.kind != "image":
        return task
    sizes = {side: each.shapes[:, :2] for side, each in samples.items()}

    def refuse(odd: np.ndarray, side: str, why: str) -> None:
        found = [
            "{} is {}×{} but {} is {}×{}".format(
                *(label("source", source), *sizes["source"][source, ::-1]),
                *(label(side, row), *sizes[side][row, ::-1]),
            )
            for source, row in odd[:MOST_LISTED].tolist()
        ]
        if found:
            raise BridgecoreError(f"{'; '.join(found)}: {why}")

    if "guide" in sizes:
        rows = np.flatnonzero((sizes["guide"] != sizes["source"]).any(1))
        refuse(np.c_[rows, rows], "guide", "a guide must have its source's size")
    if len(pairs):
        ends = np.stack([sizes[side][pairs[:, at]] for at, side in enumerate(SIDES)], 1)
    elif all(samples[side].uniform for side in SIDES):
        ends = np.stack([sizes[side][:1] for side in SIDES], 1)
    else:
        ends = np.ones((1, 2, 2), np.int64)
    units = ends // np.gcd(ends[:, :1], ends[:, 1:])
    options, counts = np.unique(units, axis=0, return_counts=True)
    usual = options[counts.argmax()]
    gap = np.abs(units[:, 1] / units[:, 0] - 1).max(1)
    odd = (units != usual).any((1, 2)) | ((gap > 0) & (gap < NEAR_MISS))
    why = "every pair must show one area at one scale; crop them alike, or use --size"
    refuse(pairs[odd[: len(pairs)]], "target", why)
    return Task(domains, tuple(usual[0].tolist()), tuple(usual[1].tolist()))


def with_fan(
    task: Task,
    samples: dict[str, Samples],
    splits: dict[str, np.ndarray],
    spools: dict[str, Spool],
    side: str | None,
    fan: Fan | None,
) -> Task:
    """The task with its sonar's geometry. Unless told, it looks for one side that shows a fan."""

    def fitted(side: str, aspect: float) -> Fan | None:
        own, rows = samples[side], np.flatnonzero(splits[side] != Split.TEST)
        if task.kind != "image" or not own.uniform or own.domain.dtype != "uint8":
            return None
        step = 1 + len(rows) * own[0].size // FAN_VALUES
        return find_fan(own.take(rows[::step]), aspect)

    if side:
        collection = replace(spools[side].collections[0], size=None)
        if task.kind != "image":
            raise BridgecoreError(f"{collection.path}: --sonar needs pictures on both sides")
        height, width = collection.sample(spools[side].rows[0][0]).shape[1:3]
        fan = replace(fan, aspect=width / height) if fan else fitted(side, width / height)
        if not fan:
            raise BridgecoreError(
                f"{collection.path}: the frames do not show one fan on black; give --fan polar,"
                " or --fan X,Y,APERTURE,NEAR,FAR"
            )
        if not fan.inside((64, 64)).any():
            raise BridgecoreError(f"fan {fan}: lies outside the frame; its lengths are not pixels")
        domain = replace(task.domains[side], fan=fan, whole=True)
        return replace(task, domains=task.domains | {side: domain})
    sizes = {side: task.domains[side].size for side in SIDES if task.kind == "image"}
    fans = {side: fan for side, (h, w) in sizes.items() if (fan := fitted(side, w / h))}
    found = {side: replace(task.domains[side], fan=fan) for side, fan in fans.items()}
    return replace(task, domains=task.domains | found) if len(found) == 1 else task


def _check_one_size(samples: Samples, side: str, label: Callable[[str, int], str]) -> None:
    """Between kinds, a sample is read whole. Only the count of views may vary."""
    sizes = samples.shapes[:, int(samples.domain.kind == "views") : len(samples.domain.size)]
    advice = "" if samples.domain.kind == "voxels" else "; use --size"
    for row in np.flatnonzero((sizes != sizes[0]).any(1)).tolist():
        raise BridgecoreError(f"{label(side, row)} differs in size from {label(side, 0)}{advice}")
    if sizes.max(initial=0) > MOST_UNREGISTERED:
        raise BridgecoreError(
            f"{label(side, 0)}: above {MOST_UNREGISTERED} pixels a side, the limit between"
            f" different kinds of data{advice}"
        )
