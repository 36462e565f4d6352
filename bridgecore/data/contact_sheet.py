"""A picture of some of a store's pairs, by which a user can check them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from bridgecore.data.ranges import range_of
from bridgecore.data.store import Store
from bridgecore.files import atomic
from bridgecore.missing import masked
from bridgecore.modalities.domains import SIDES
from bridgecore.modalities.thumbnails import CELL, displayed

COLUMNS, CAPTION = 8, 16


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
