"""Excel's `.xlsx` workbooks."""

import re
import warnings
import zlib
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from bridgecore.errors import BridgecoreError, listed, unknown
from bridgecore.formats.tables.base import Dialect, Table, TableFormat

MOST_ROWS, MOST_COLUMNS = 1_048_575, 16_384


class Excel(TableFormat, name="excel"):
    suffixes = (".xlsx", ".xlsm")

    def read(self, path: Path, sheet: str = "") -> Table:
        import pandas as pd

        from bridgecore.formats.tables.grid import find_table

        try:
            sheet, rows = _cells(path, sheet, calculated=True)
            width = max(map(len, rows), default=0)
            texts = [[*map(_text, row), *[""] * (width - len(row))] for row in rows]
            grid = pd.DataFrame(texts, dtype=object)
            if grid.eq("").any(axis=None):
                formulas = (
                    c for row in _cells(path, sheet, False)[1] for c in row if c.data_type == "f"
                )
                for cell in formulas:
                    stored = rows[cell.row - 1][cell.column - 1]
                    if stored.value is None and stored.data_type != "str":
                        raise BridgecoreError(
                            f"cell {cell.coordinate} holds a formula that was never calculated;"
                            " open the workbook in a spreadsheet, and save it"
                        )
        except (BadZipFile, KeyError, ParseError, TypeError, ValueError, zlib.error) as error:
            raise BridgecoreError(f"not a readable workbook ({error})") from error
        return find_table(grid.set_axis(grid.index + 1), Dialect())

    def write(self, path: Path, table: Table) -> None:
        from openpyxl import Workbook
        from openpyxl.cell import WriteOnlyCell
        from openpyxl.utils.exceptions import IllegalCharacterError

        if len(table.cells) > MOST_ROWS or table.cells.shape[1] > MOST_COLUMNS:
            raise BridgecoreError("the output is too large for a workbook; name a .parquet or .csv")
        book = Workbook(write_only=True)
        sheet = book.create_sheet("translated")

        def cell(value: object) -> object:
            if not isinstance(value, str):
                return value if value == value else None
            try:
                (made := WriteOnlyCell(sheet, value)).data_type = "s"
            except IllegalCharacterError:
                raise BridgecoreError(f"a workbook cannot hold the text {value!r}") from None
            return made

        for row in chain([table.cells.columns], table.cells.itertuples(index=False, name=None)):
            sheet.append(list(map(cell, row)))
        book.save(path)


def _cells(path: Path, sheet: str, calculated: bool) -> tuple[str, list[tuple[Any, ...]]]:
    """The named sheet, or else the only visible one that holds anything."""
    from openpyxl import load_workbook

    with (
        warnings.catch_warnings(action="ignore"),
        path.open("rb") as file,
    ):  # of styles that it lacks
        book, found = load_workbook(file, read_only=True, data_only=calculated), {}
        if sheet and sheet not in book.sheetnames:
            raise unknown("sheet", sheet, book.sheetnames)
        for each in book.worksheets:
            if each.title == sheet or (not sheet and each.sheet_state == "visible"):
                each.reset_dimensions()  # the stored size may be wrong
                rows = list(each.iter_rows())
                if sheet or any(cell.value is not None for row in rows for cell in row):
                    found[each.title] = rows
    if len(found) > 1:
        raise BridgecoreError(
            f"it has the sheets {listed(list(found))}; name one with --sheet, or for prepare with"
            " --source-sheet and --target-sheet"
        )
    return next(iter(found.items()), ("", []))


def _text(cell: Any) -> str:
    """An id such as 7 keeps the zeros that it is shown with."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value).strip()
