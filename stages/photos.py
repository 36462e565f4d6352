"""Real photographs that need no download: those inside the scikit-image package."""

from importlib.resources import files
from pathlib import Path

import numpy as np

from bridgecore.formats import read_picture

TRAIN = ("astronaut.png", "ihc.png", "motorcycle_left.png", "rocket.jpg")
TEST = ("chelsea.png", "coffee.png")
ORIGIN = (
    "Tiles of scikit-image's sample photographs. Training: astronaut (NASA), immunohistochemistry"
    " (CMMI), motorcycle (Middlebury) and rocket (SpaceX). Test: cat (Stefan van der Walt) and"
    " coffee (Rachel Michetti)."
)


def tiles(names: tuple[str, ...], size: int) -> np.ndarray:
    """Tiles that do not overlap, so that validation shares no pixel with training."""
    pictures = (read_picture(Path(str(files("skimage") / "data" / name))) for name in names)
    return np.array(
        [
            picture[top : top + size, left : left + size]
            for picture in pictures
            for top in range(0, picture.shape[0] - size + 1, size)
            for left in range(0, picture.shape[1] - size + 1, size)
        ]
    )
