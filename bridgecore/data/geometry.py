"""How the sizes of the two sides relate, and the refusal of pairs that cannot be registered."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bridgecore.data.domains import MOST_UNREGISTERED, SIDES, Task
from bridgecore.data.samples import Samples
from bridgecore.errors import BridgecoreError

#: Sizes this close, yet unequal, betray a stray crop or resize rather than a change of scale.
NEAR_MISS = 0.1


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

    def refuse(source: int, side: str, row: int, why: str) -> BridgecoreError:
        (h, w), (other_h, other_w) = sizes["source"][source], sizes[side][row]
        return BridgecoreError(
            f"{label('source', source)} is {w}×{h} but {label(side, row)} is"
            f" {other_w}×{other_h}: {why}"
        )

    if "guide" in sizes:
        for row in np.flatnonzero((sizes["guide"] != sizes["source"]).any(1)).tolist():
            raise refuse(row, "guide", row, "a guide must have its source's size")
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
    for source, target in pairs[odd[: len(pairs)]]:
        why = "every pair must show one area at one scale; crop them alike, or use --size"
        raise refuse(source, "target", target, why)
    return Task(domains, tuple(usual[0].tolist()), tuple(usual[1].tolist()))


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
