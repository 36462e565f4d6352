"""Finds the table in a grid of text: below any title, and above any totals and footnotes."""

import numpy as np
import pandas as pd

from bridgecore.errors import BridgecoreError
from bridgecore.formats.tables.base import Dialect, Table

#: The header is sought among so many rows.
HEAD = 50
_SUMMARY = r"(?i)(grand )?(totals?|sum|mean|average|median)\W*"


def find_table(grid: pd.DataFrame, dialect: Dialect) -> Table:
    """`grid` holds stripped text, and its index the rows' numbers."""
    used = grid.ne("").to_numpy(bool)
    grid, used = grid.loc[used.any(1), used.any(0)], used[used.any(1)][:, used.any(0)]
    if len(grid) < 2:
        raise BridgecoreError("a table needs a header and a row")
    # A title fills the first cell, or a few. A header may leave the first one empty.
    counts = used[:HEAD, int(used.shape[1] > 1) :].sum(1)
    start = int((counts >= max(np.median(counts), 1)).argmax())
    header, body, used = grid.iloc[start], grid.iloc[start + 1 :], used[start + 1 :]
    _check_header(header.tolist(), int(grid.index[start]))
    for at in np.flatnonzero(header.eq("").to_numpy(bool) & used.any(0)):
        if at:
            row = body.index[used[:, at].argmax()]
            raise BridgecoreError(f"row {row}: '{body.iloc[:, at][row]}' is under no column's name")
    kept = header.ne("").to_numpy(bool) | used.any(0)
    body, header, used = body.loc[:, kept], header[kept], used[:, kept]
    first = body.iloc[:, 0]
    summary = first.str.fullmatch(_SUMMARY).to_numpy(bool)
    footnote = first.str.contains(" ").to_numpy(bool) & ~used[:, 1:].any(1) & (used.shape[1] > 1)
    below = np.logical_and.accumulate((summary | footnote)[::-1])[::-1]
    # Files that were joined end to end repeat their header.
    repeats = first.eq(header.iloc[0]).to_numpy(bool, copy=True)
    repeats[repeats] = (body[repeats].to_numpy() == header.to_numpy()).all(1)
    notes = tuple(f"left out row {row}, '{text}'" for row, text in first[below].items())
    return Table(body[~(below | repeats)].set_axis(header.tolist(), axis=1), dialect, notes)


def _check_header(names: list[str], row: int) -> None:
    """Numbers are names only if they count up, or run along an axis as wavelengths do."""
    texts = pd.Series(names[len(names) > 1 :]).str.replace(",", ".")
    numbers = pd.to_numeric(texts[texts != ""], errors="coerce").to_numpy(float)
    if np.isnan(numbers).any():
        return
    steps = np.diff(numbers)
    counting = numbers[0] in (0, 1) and (steps == 1).all() and not names[0][:1].isdigit()
    counting |= names == list(map(str, range(len(names))))
    if not (counting or (len(numbers) >= 8 and ((steps > 0).all() or (steps < 0).all()))):
        raise BridgecoreError(
            f"row {row} holds numbers; a table needs a header with its columns' names"
        )
