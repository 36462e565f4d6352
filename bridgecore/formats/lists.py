"""Two-column text files, as spreadsheets and editors save them."""

import csv
import io
from pathlib import Path

from bridgecore.errors import BridgecoreError
from bridgecore.files import existing


def read_list(path: Path, columns: tuple[str, str]) -> list[tuple[int, str, str]]:
    """(line, first, second) for each row under the header that names `columns`."""
    text = read_text(path)
    for delimiter in ",;\t|":
        rows = _rows(path, text, delimiter)
        for at, (_, cells) in enumerate(rows):
            header = [cell.lower().lstrip("# ") for cell in cells]
            if set(columns) <= set(header):
                if any(header.count(name) > 1 for name in columns):
                    raise BridgecoreError(f"{path}: the header names a column twice")
                first, second = map(header.index, columns)
                body = [(line, row + [""] * len(header)) for line, row in rows[at + 1 :]]
                picked = [(line, row[first], row[second]) for line, row in body]
                # Files that were joined end to end repeat their header.
                return [
                    r for r in picked if (r[1].lower(), r[2].lower()) not in (("", ""), columns)
                ]
    raise BridgecoreError(f"{path}: no header line with the columns '{','.join(columns)}'")


def read_text(path: Path) -> str:
    try:
        return existing(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BridgecoreError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def _rows(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise BridgecoreError(f"{path} line {reader.line_num}: {error}") from error
