"""Files that hold a row per sample. Their libraries are the `tables` extra."""

from pathlib import Path

from bridgecore.formats.tables.base import TableFormat
from bridgecore.formats.tables.delimited import Delimited
from bridgecore.formats.tables.excel import Excel
from bridgecore.formats.tables.parquet import Parquet

__all__ = ["Delimited", "Excel", "Parquet", "table_format"]


def table_format(path: Path) -> TableFormat | None:
    """By its suffix. None for any other kind of file."""
    kinds = TableFormat.entries().values()
    return next((kind() for kind in kinds if path.suffix.lower() in kind.suffixes), None)
