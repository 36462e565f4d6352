"""What a window should know of its whole picture.

A scene is a row of numbers: the window's top, left, bottom and right, where the picture spans
[−1, 1]; then the mean of each of the picture's channels, and then their deviations.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

BOX = 4
WHOLE = (-1.0, -1.0, 1.0, 1.0)
#: A picture is surveyed on at most this many pixels a side.
SURVEY_SIDE = 512


def survey_step(size: tuple[int, ...]) -> int:
    """A survey reads every so many rows and columns."""
    return math.ceil(max(size) / SURVEY_SIDE)


def survey(pictures: Tensor) -> Tensor:
    """The scenes of whole (B, C, H, W) pictures."""
    mean = pictures.mean((2, 3))
    deviation = (pictures - mean[..., None, None]).square().mean((2, 3)).sqrt()
    return torch.cat([mean.new_tensor(WHOLE).expand(len(mean), -1), mean, deviation + 0.01], 1)


def boxes(corners: np.ndarray, window: tuple[int, ...], sizes: np.ndarray) -> np.ndarray:
    """(B, 4): the boxes of windows with these top left corners, in pictures of these sizes."""
    return (2 * np.c_[corners / sizes, (corners + window) / sizes] - 1).astype(np.float32)


def within(scenes: Tensor, parts: Tensor) -> Tensor:
    """The scenes of parts of these windows. In their boxes, a window itself spans [−1, 1]."""
    low, high = scenes[:, :2].repeat(1, 2), scenes[:, 2:BOX].repeat(1, 2)
    return torch.cat([low + (high - low) * (parts + 1) / 2, scenes[:, BOX:]], 1)


def positions(scenes: Tensor, size: tuple[int, ...], padded: tuple[int, ...], step: int) -> Tensor:
    """(B, 2, H, W): where the centre of each block of `step` pixels lies in its picture, down and
    across. The windows have `size`, and are `padded` beyond that."""
    axes = []
    for axis in (0, 1):
        shares = (
            (torch.arange(padded[axis] // step, device=scenes.device) + 0.5) * step / size[axis]
        )
        low, high = scenes[:, axis, None], scenes[:, axis + 2, None]
        axes.append((low + (high - low) * shares).unsqueeze(2 - axis))
    return torch.stack(torch.broadcast_tensors(*axes), 1)


def look_up(maps: Tensor, scenes: Tensor, size: tuple[int, ...]) -> Tensor:
    """The windows' parts of coarse maps of their whole pictures."""
    grid = positions(scenes, size, size, 1).flip(1).movedim(1, -1)
    return F.grid_sample(maps.float(), grid, padding_mode="border", align_corners=False)


def corners_at(
    place: np.ndarray, sizes: np.ndarray, window: tuple[int, ...], unit: np.ndarray, overhang: float
) -> np.ndarray:
    """The top left corners of windows at `place`, which runs from 0 to 1 along each axis."""
    room, over = (sizes - window) // unit, (overhang * (window // unit)).astype(int)
    return ((place * (room + 2 * over + 1)).astype(int) - over).clip(0, room) * unit


def mirrored_boxes(places: np.ndarray, flips: np.ndarray) -> np.ndarray:
    """Where flipped windows lie in their flipped pictures."""
    signs = np.array([1, -1, 1, -1], np.float32)
    return np.where(flips[:, None], places[:, [0, 3, 2, 1]] * signs, places)
