"""Samples of any kind as small pictures, and the contact sheet of a store."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from bridgecore.data.domains import SIDES, Domain
from bridgecore.data.missing import as_floats, masked
from bridgecore.data.ranges import range_of
from bridgecore.data.rendering import render_voxels, ring
from bridgecore.data.store import Store
from bridgecore.files import atomic

CELL, COLUMNS, CAPTION = 192, 8, 16


def displayed(sample: np.ndarray, domain: Domain, low: np.ndarray, high: np.ndarray) -> Image.Image:
    """`low` and `high` are each channel's black and white."""
    if domain.kind == "voxels":
        grey = render_voxels(sample[None], ring(1), CELL)[0, 0, ..., 0]
        return Image.fromarray(grey).convert("RGB")
    if domain.kind == "image":
        step = max(1, min(sample.shape[:2]) // (4 * CELL))
        sample = sample[::step, ::step]
    values = as_floats(sample if domain.tail else sample[..., None], domain.nodata) / 2
    with np.errstate(all="ignore"):  # gaps, and channels that never vary, are black
        values = np.nan_to_num((values - low / 2) / (high / 2 - low / 2))
    if domain.kind == "views":  # the first four, two by two
        four = np.resize(values, (2, 2, *values.shape[1:]))
        values = np.vstack([np.hstack(row) for row in four])
    elif domain.kind == "vector":  # a grey square per feature
        values = np.resize(values / 2 + 0.25, (*[math.ceil(len(values) ** 0.5)] * 2, 1))
    colours = values[..., :3] if values.shape[2] >= 3 else values[..., :1].repeat(3, 2)
    shown = Image.fromarray((255 * colours.clip(0, 1)).round().astype(np.uint8))
    shown.thumbnail((CELL, CELL))
    return shown


def write_sheet(store: Store, path: Path) -> None:
    """Evenly spaced pairs, a column each. Without pairs, samples of each side."""
    rows = {}
    for at, side in enumerate(SIDES):
        known = store.pairs[:, at] if len(store.pairs) else np.arange(len(store.samples[side]))
        rows[side] = known[np.linspace(0, len(known) - 1, min(COLUMNS, len(known))).astype(int)]
    sides = [side for side in ("source", "guide", "target") if side in store.samples]
    across, down = CELL + 4, CELL + CAPTION + 4
    sheet = Image.new("RGB", (across * max(map(len, rows.values())), down * len(sides)), "white")
    for line, side in enumerate(sides):
        owner, domain = side.replace("guide", "source"), store.about.task.domains[side]
        samples = [store.samples[side][row] for row in rows[owner]]
        ends = range_of(
            [masked(each, domain.nodata)[None] for each in samples].__iter__, len(samples)
        )
        low, high = np.array([0, 255] if domain.dtype == "uint8" and ends[1] > 32 else ends)
        for column, (row, sample) in enumerate(zip(rows[owner], samples, strict=True)):
            picture = displayed(sample, domain, low, high)
            size = [max(1, n * CELL // max(picture.size)) for n in picture.size]
            left, top = column * across, line * down
            sheet.paste(picture.resize(size, Image.Resampling.NEAREST), (left, top + CAPTION))
            name = store.names[owner][row][-24:].encode("ascii", "replace").decode()
            title = side if len(store.pairs) else f"unpaired {side}"
            ImageDraw.Draw(sheet).text((left + 2, top + 2), f"{title}: {name}", "black")
    with atomic(path) as draft:
        sheet.save(draft, "PNG", compress_level=1)
