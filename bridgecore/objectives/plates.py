"""Plates: large windows of pictures, kept for a while, from which many small ones are cut.

Whatever a teacher computes of a picture thus serves many steps.
"""

import math
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

import numpy as np
import torch

from bridgecore.devices import upload
from bridgecore.objectives.context import Step
from bridgecore.objectives.feed import Batch, Feed, corners_at, mirrored_boxes, plan_windows
from bridgecore.scenes import boxes, within

T = TypeVar("T")
SIDE = 160
#: The plates of one kind that are kept at once hold at most this many values a side.
VALUES = 3 * 2**21
#: Where there is more to see than that, they are replaced after this many steps.
RENEWAL = 1200


def plate_feed(step: Step) -> Feed:
    def create() -> Feed:
        feed, task = step.feed, step.feed.data.task
        side = max(SIDE, *(max(window) for window in feed.windows.values()))
        return Feed(feed.data, feed.codecs, plan_windows(task, side), flip=False)

    return step.cached("plates", create)


def pooled(
    step: Step,
    key: Hashable,
    rows: np.ndarray,
    create: Callable[[np.ndarray, np.random.Generator], T],
    most: float = math.inf,
) -> T:
    """What `create` makes of a random one of the rows. It follows from the seed and the step's
    index alone, so a resumed run finds the same."""
    feed = plate_feed(step)
    samples, windows = feed.data.samples, feed.windows
    values = max(math.prod(windows[s]) * samples[s].domain.channels for s in windows)
    room = int(min(max(VALUES // values, 8), most))
    whole = all(samples[s].uniform and samples[s].domain.size == windows[s] for s in windows)
    turn = 0 if whole and len(rows) <= room else step.index // RENEWAL
    kept, plates = step.cache.get(key, (None, {}))
    if kept != turn:
        step.cache[key] = turn, (plates := {})
    slot = int(step.rng.integers(min(room, len(rows)) if whole else room))
    if slot not in plates:
        at = (turn * room + slot) % len(rows)
        with torch.no_grad():
            plates[slot] = create(rows[at : at + 1], np.random.default_rng([step.seed, turn, slot]))
    return cast(T, plates[slot])


def cut(step: Step, plates: list[Batch], end: str) -> Batch:
    """A random window of each plate, flipped as the feed would. Guesses are of the side `end`."""
    feed, task, count = step.feed, step.feed.data.task, len(plates)
    place, flips = step.rng.random((count, 2)), (step.rng.random(count) < 0.5) & feed.flip
    sizes = {side: np.array(values.shape[2:]) for side, values in plates[0].sides.items()}
    corners = {
        side: corners_at(place, size, feed.windows[side], np.array(task.unit(side)), feed.overhang)
        for side, size in sizes.items()
    }

    def windows(side: str, pictures: list[torch.Tensor]) -> torch.Tensor:
        height, width = feed.windows[side]
        areas = zip(pictures, corners[side], flips, strict=True)
        parts = [(each[:, :, y : y + height, x : x + width], flip) for each, (y, x), flip in areas]
        return torch.cat([part.flip(3) if flip else part for part, flip in parts])

    sides = {side: windows(side, [plate.sides[side] for plate in plates]) for side in sizes}
    guesses = [plate.guess for plate in plates if plate.guess is not None]
    scenes = torch.cat([cast(torch.Tensor, plate.scene) for plate in plates])
    scenes = within(scenes, upload(boxes(corners[end], feed.windows[end], sizes[end]), step.device))
    scenes[:, :4] = upload(mirrored_boxes(scenes[:, :4].cpu().numpy(), flips), step.device)
    mirrored = upload(flips, step.device).float()
    gaps = {}
    if any(end in plate.gaps for plate in plates):
        none = torch.zeros_like(plates[0].sides[end], dtype=torch.bool)
        gaps[end] = windows(end, [plate.gaps.get(end, none) for plate in plates])
    guess = windows(end, guesses) if guesses else None
    return Batch(sides, mirrored, scene=scenes, guess=guess, gaps=gaps)
