"""Parquet files, and data frames as tables."""

from pathlib import Path
from typing import TYPE_CHECKING

from bridgecore.errors import BridgecoreError
from bridgecore.formats.tables.base import Table, TableFormat

if TYPE_CHECKING:
    import pandas as pd


class Parquet(TableFormat, name="parquet"):
    suffixes = (".parquet",)

    def read(self, path: Path, sheet: str = "") -> Table:
        import pandas as pd
        import pyarrow

        try:
            # Nullable types, since whole ids with a gap would otherwise turn into floats.
            frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
        except (pyarrow.ArrowException, OSError) as error:
            raise BridgecoreError(f"not a readable Parquet file ({error})") from error
        return as_table(frame, not isinstance(frame.index, pd.RangeIndex) or bool(frame.index.name))

    def write(self, path: Path, table: Table) -> None:
        table.cells.to_parquet(path, index=False)


def as_table(frame: "pd.DataFrame", indexed: bool) -> Table:
    """With `indexed`, its index comes first, as a column. Rows count from 0."""
    cells = frame.set_axis(range(len(frame))).set_axis(list(map(str, frame.columns)), axis=1)
    if indexed:
        name = "" if frame.index.name is None else str(frame.index.name)
        if name not in cells:
            cells = cells.copy()  # many columns would otherwise warn of fragments
            cells.insert(0, name, frame.index.to_flat_index().astype(str))
    return Table(cells)
