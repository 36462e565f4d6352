"""How a table is to be read, and what reading it gave. Importing these costs no pandas."""

from dataclasses import dataclass

import numpy as np

from bridgecore.formats.tables.base import Dialect
from bridgecore.modalities.columns import Schema


@dataclass(frozen=True)
class TableOptions:
    #: Names or patterns, between commas: of the columns to take, of those that the other side
    #: takes from the same table, and of those that hold categories whatever they look like.
    columns: str = ""
    others: str = ""
    categories: str = ""
    id: str = ""
    sheet: str = ""
    #: The columns to find, if a model or a training set has fixed them.
    schema: Schema | None = None
    #: Whether categories that `schema` lacks are added to it, rather than read as gaps.
    more_categories: bool = False
    #: Whether the caller has the ids already.
    anonymous: bool = False


@dataclass(frozen=True)
class TableRows:
    #: (N, channels), with NaN in the gaps.
    values: np.ndarray
    #: One for each row, if the table has a column of them.
    ids: list[str] | None
    #: Each row's number in the file.
    numbers: np.ndarray
    schema: Schema
    dialect: Dialect
    notes: list[str]
