"""Reads text cells as numbers. One table has one decimal mark, and its cells must show which."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from bridgecore.errors import BridgecoreError
from bridgecore.formats.tables.base import flattened

GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>")
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_PLAIN = rf"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}|[iI]nf(?:inity)?)"


class Numbers(NamedTuple):
    #: (rows, columns) each: NaN where a cell is a gap or text; and where it is text.
    values: np.ndarray
    text: np.ndarray
    decimal: str


def read_numbers(cells: pd.DataFrame) -> Numbers:
    texts = flattened(cells).str.strip().str.replace("−", "-")
    gaps, decimal = texts.str.lower().isin(GAPS).to_numpy(bool), "."
    # Spaces and apostrophes only ever group thousands.
    spaced = texts.str.fullmatch("[+-]?[0-9]{1,3}(?:[ '’\u00a0\u202f][0-9]{3})+(?:[.,][0-9]+)?")
    texts[spaced] = texts[spaced].str.replace("[ '’\u00a0\u202f]", "", regex=True)
    if texts.str.contains(",", regex=False).any():
        decimal = _decimal_mark(texts, cells)
        numeric = texts.str.fullmatch(_written_with(decimal))
        thousands = "." if decimal == "," else ","
        texts[numeric] = texts[numeric].str.replace(thousands, "").str.replace(",", ".")
    numeric, values = texts.str.fullmatch(_PLAIN).to_numpy(bool), np.full(len(texts), np.nan)
    values[numeric] = texts[numeric].astype("float64")
    values, text = (each.reshape(cells.shape[::-1]).T for each in (values, ~(numeric | gaps)))
    return Numbers(values, text, decimal)


def _written_with(decimal: str) -> str:
    mark, thousands = re.escape(decimal), r"\." if decimal == "," else ","
    whole = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+)"
    return rf"[+-]?{whole}(?:{mark}[0-9]+)?{_EXPONENT}"


def _decimal_mark(texts: "pd.Series[str]", cells: pd.DataFrame) -> str:
    point, comma = (texts.str.fullmatch(_written_with(mark)).to_numpy(bool) for mark in ".,")

    def first(chosen: np.ndarray) -> str:
        column, row = divmod(at := int(chosen.argmax()), len(cells))
        return f"row {cells.index[row]}, column '{cells.columns[column]}' has {texts[at]}"

    if (comma & ~point).any():
        if (point & ~comma).any():
            raise BridgecoreError(
                f"it has two decimal marks: {first(point & ~comma)}, but {first(comma & ~point)}"
            )
        return ","
    either = point & texts.str.contains(",", regex=False).to_numpy(bool)
    if either.any() and not (point & ~comma).any():
        raise BridgecoreError(
            f"{first(either)}, whose comma may mark decimals or thousands; save it with points"
        )
    return "."
