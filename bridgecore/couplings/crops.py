"""Large crops of pictures, kept for a while, from which many small windows are cut.

Whatever a teacher computes of a picture thus serves many steps.
"""

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
import torch

from bridgecore.batch import Batch
from bridgecore.devices import upload
from bridgecore.scenes import boxes, corners_at, mirrored_boxes, within
from bridgecore.step import Step

if TYPE_CHECKING:
    from bridgecore.training.loader import Loader

T = TypeVar("T")
SIDE = 160
#: The crops of one kind that are kept at once hold at most this many values a side.
VALUES = 3 * 2**21
#: Where there is more to see than that, they are replaced after this many steps.
RENEWAL = 1200


def crop_loader(step: Step) -> "Loader":
    side = max(SIDE, *(max(window) for window in step.loader.windows.values()))
    return step.cached("crops", lambda: step.loader.with_crop(side))


def pooled(
    step: Step,
    key: Hashable,
    rows: np.ndarray,
    create: Callable[[np.ndarray, np.random.Generator], T],
    most: float = math.inf,
) -> T:
    """What `create` makes of a random one of the rows. It follows from the seed and the step's
    index alone, so a resumed run finds the same."""
    loader = crop_loader(step)
    samples, windows = loader.data.samples, loader.windows
    values = max(math.prod(windows[s]) * samples[s].domain.channels for s in windows)
    room = int(min(max(VALUES // values, 8), most))
    whole = all(samples[s].uniform and samples[s].domain.size == windows[s] for s in windows)
    turn = 0 if whole and len(rows) <= room else step.index // RENEWAL
    kept, crops = step.cache.get(key, (None, {}))
    if kept != turn:
        step.cache[key] = turn, (crops := {})
    slot = int(step.rng.integers(min(room, len(rows)) if whole else room))
    if slot not in crops:
        at = (turn * room + slot) % len(rows)
        with torch.no_grad():
            crops[slot] = create(rows[at : at + 1], np.random.default_rng([step.seed, turn, slot]))
    return cast(T, crops[slot])


def cut(step: Step, crops: list[Batch], end: str) -> Batch:
    """A random window of each crop, flipped as the loader would. Guesses are of the side `end`."""
    loader, task, count = step.loader, step.loader.data.task, len(crops)
    place, flips = step.rng.random((count, 2)), (step.rng.random(count) < 0.5) & loader.flip
    sizes = {side: np.array(values.shape[2:]) for side, values in crops[0].sides.items()}
    corners = {
        side: corners_at(
            place, size, loader.windows[side], np.array(task.unit(side)), loader.overhang
        )
        for side, size in sizes.items()
    }

    def windows(side: str, pictures: list[torch.Tensor]) -> torch.Tensor:
        height, width = loader.windows[side]
        areas = zip(pictures, corners[side], flips, strict=True)
        parts = [(each[:, :, y : y + height, x : x + width], flip) for each, (y, x), flip in areas]
        return torch.cat([part.flip(3) if flip else part for part, flip in parts])

    sides = {side: windows(side, [crop.sides[side] for crop in crops]) for side in sizes}
    guesses = [crop.guess for crop in crops if crop.guess is not None]
    scenes = torch.cat([cast(torch.Tensor, crop.scene) for crop in crops])
    scenes = within(
        scenes, upload(boxes(corners[end], loader.windows[end], sizes[end]), step.device)
    )
    scenes[:, :4] = upload(mirrored_boxes(scenes[:, :4].cpu().numpy(), flips), step.device)
    mirrored = upload(flips, step.device).float()
    gaps = {}
    if any(end in crop.gaps for crop in crops):
        none = torch.zeros_like(crops[0].sides[end], dtype=torch.bool)
        gaps[end] = windows(end, [crop.gaps.get(end, none) for crop in crops])
    guess = windows(end, guesses) if guesses else None
    return Batch(sides, mirrored, scene=scenes, guess=guess, gaps=gaps)
