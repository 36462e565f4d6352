"""A sample of any modality as a small picture."""

import numpy as np
from PIL import Image

from bridgecore.missing import as_floats
from bridgecore.modalities.domains import Domain

CELL = 192


def displayed(sample: np.ndarray, domain: Domain, low: np.ndarray, high: np.ndarray) -> Image.Image:
    """In RGB. `low` and `high` are each channel's black and white."""
    if domain.modality.windowed:
        step = max(1, min(sample.shape[:2]) // (4 * CELL))
        sample = sample[::step, ::step]
    values = as_floats(sample if domain.tail else sample[..., None], domain.nodata)
    if not domain.modality.binary:
        with np.errstate(all="ignore"):  # gaps, and channels that never vary, are black
            values = np.nan_to_num((values / 2 - low / 2) / (high / 2 - low / 2))
    values = domain.modality.preview(values)
    colours = values[..., :3] if values.shape[2] >= 3 else values[..., :1].repeat(3, 2)
    shown = Image.fromarray((255 * colours.clip(0, 1)).round().astype(np.uint8))
    shown.thumbnail((CELL, CELL))
    return shown
