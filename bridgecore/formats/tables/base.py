"""The contract of a table's file format."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from bridgecore.settings import Choice

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Dialect:
    """How a file was written, so that its translation can be written likewise."""

    delimiter: str = ""
    decimal: str = "."


class Table(NamedTuple):
    #: Columns of numbers or of text, by name. The index has each row's number in the file.
    cells: "pd.DataFrame"
    dialect: Dialect = Dialect()
    #: What was left out.
    notes: tuple[str, ...] = ()


class TableFormat(Choice, module="formats"):
    suffixes: ClassVar[tuple[str, ...]]

    def read(self, path: Path, sheet: str = "") -> Table:
        """Raises `BridgecoreError`, without naming the file."""
        raise NotImplementedError

    def write(self, path: Path, table: Table) -> None:
        """Text stays text, and never becomes a formula. The index is not written."""
        raise NotImplementedError


def flattened(cells: "pd.DataFrame") -> "pd.Series[str]":
    """All cells as text, column after column, so that wide tables take few passes."""
    import pandas as pd

    return pd.Series(cells.to_numpy(object).ravel("F"), dtype="string").fillna("")
