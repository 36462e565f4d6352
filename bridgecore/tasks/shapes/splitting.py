"""Splits shapes by category, so that no grid occurs in two splits."""

import numpy as np

from bridgecore.data.splits import Split
from bridgecore.tasks.shapes.layouts import Shape

#: Shapes are dealt these splits in turn, category by category: 70, 10 and 20%.
_DEAL = np.array([0, 0, 2, 0, 0, 1, 0, 2, 0, 0], np.uint8)


def split_shapes(
    shapes: list[Shape], prints: list[bytes], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each shape's split, and whether it is kept.

    Copies are dealt together. Where an official split separates them, only those in the latest
    split are kept, so that the test set stays whole.
    """
    _, first, unit = np.unique(np.array(prints), return_index=True, return_inverse=True)
    listed = {shape.split for shape in shapes}
    official = Split.TEST in listed and len(listed) > 1
    given = np.array([(shape.split or 0) * official for shape in shapes], np.uint8)
    splits = np.zeros(len(first), np.uint8)
    np.maximum.at(splits, unit, given)
    kept = given == splits[unit]
    if not (official and Split.VALIDATION in listed):
        deal = _DEAL[_DEAL != Split.TEST] if official else _DEAL
        free = np.random.default_rng(seed).permutation(np.flatnonzero(splits == Split.TRAIN))
        categories = np.array([shapes[row].category for row in first[free]])
        splits[free[np.argsort(categories, kind="stable")]] = np.resize(deal, len(free))
    return splits[unit], kept
