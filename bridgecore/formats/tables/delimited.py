"""CSV and TSV files, in UTF-8."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.formats.tables.base import Dialect, Table, TableFormat, flattened

#: The delimiter is judged on so many rows.
SAMPLED = 50
#: A spreadsheet would run text that starts so. An apostrophe before it prevents that.
_FORMULA = r"(?=[=@\t\r]|[+-](?![\d.]+$))"


class Delimited(TableFormat, name="csv"):
    suffixes = (".csv", ".tsv")

    def read(self, path: Path, sheet: str = "") -> Table:
        import pandas as pd

        from bridgecore.formats.tables.grid import find_table

        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                head = "".join(islice(file, 2 * SAMPLED))
            said = re.match(r'"?sep=(.)"?\r?\n', head)
            head = head[said.end() :] if said else head
            delimiter = said[1] if said else max("\t;,|", key=lambda d: _regularity(head, d))
            widths = _widths(head, delimiter)
            grid = pd.read_csv(
                path,
                sep=delimiter,
                header=None,
                names=range(max(widths, default=0) + 1),
                index_col=False,
                skiprows=bool(said) * 1,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=delimiter != "\t",
                encoding="utf-8-sig",
            )
        except UnicodeDecodeError as error:
            raise BridgecoreError("not UTF-8 text; save it as UTF-8") from error
        except (csv.Error, ValueError) as error:
            raise BridgecoreError(f"not a readable table ({str(error).strip()})") from error
        cells = flattened(grid).str.strip()
        if (quoted := cells.str.startswith("'")).any():
            cells[quoted] = [re.sub(f"^'{_FORMULA}", "", text) for text in cells[quoted]]
        values = cells.to_numpy(object).reshape(grid.shape[::-1]).T
        # R leaves its row names without a header, so the others stand one place too early.
        short = len(widths) > 1 and set(widths[1:]) == {widths[0] + 1}
        if short and (values[1:, widths[0]] != "").any():
            values[0] = np.roll(values[0], 1)
        grid = pd.DataFrame(values, grid.index + 1 + bool(said), dtype=object)
        return find_table(grid, Dialect(delimiter))

    def write(self, path: Path, table: Table) -> None:
        def inert(text: object) -> object:
            return re.sub(f"^{_FORMULA}", "'", text) if isinstance(text, str) else text

        cells, dialect = table.cells.rename(columns=inert), table.dialect
        for name in cells.select_dtypes(exclude="number"):
            cells[name] = cells[name].map(inert)
        delimiter = "\t" if path.suffix.lower() == ".tsv" else dialect.delimiter.strip("\t") or ","
        decimal = "." if delimiter == "," else dialect.decimal
        cells.to_csv(path, sep=delimiter, decimal=decimal, index=False, encoding="utf-8")


def _widths(head: str, delimiter: str) -> list[int]:
    rows = csv.reader(
        io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=delimiter != "\t"
    )
    return [len(row) for row in islice(rows, SAMPLED) if row]


def _regularity(head: str, delimiter: str) -> tuple[bool, int]:
    """Whether it splits most rows, and how many it splits alike."""
    with suppress(csv.Error):  # a long row that it does not split
        for width, count in Counter(_widths(head, delimiter)[::-1]).most_common(1):
            return width > 1, count
    return False, 0
