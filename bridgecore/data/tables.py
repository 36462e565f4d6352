"""From a table's cells to rows of numbers with ids, and back."""

import re
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bridgecore.data.names import fold
from bridgecore.data.table_options import TableOptions, TableRows
from bridgecore.errors import BridgecoreError, listed, unknown
from bridgecore.formats.tables.base import Table, TableFormat
from bridgecore.formats.tables.numbers import GAPS, Numbers, read_numbers
from bridgecore.modalities.columns import Column, Schema

MOST_BYTES = 2**31
MOST_CATEGORIES = 256
#: Beside numbers, text is a category, such as layer 2/3, only if it fills this share of a column.
TEXT_SHARE = 0.1
_ID = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[Dd]")
_LABEL = re.compile(r"(?i)(.*[\W_])?(name|barcode)|sample|cell|subject|patient|index|key")
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


def open_table(path: Path, kind: TableFormat, options: TableOptions) -> TableRows:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise BridgecoreError(
                f"above {MOST_BYTES >> 30} GiB, the limit of a table; save a .npy"
            )
        rows = encode(kind.read(path, options.sheet), options)
    except BridgecoreError as error:
        raise BridgecoreError(f"{path}: {error}") from error
    return replace(rows, notes=[f"{path}: {note}" for note in rows.notes])


def encode(table: Table, options: TableOptions) -> TableRows:
    """Numbers stay numbers. A column of text gives a channel of 0 or 1 for each category."""
    names = [" ".join(str(name).split()) for name in table.cells.columns]
    cells, notes, known = table.cells.set_axis(names, axis=1), list(table.notes), options.schema
    if not len(cells):
        raise BridgecoreError("the table has no rows")
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise BridgecoreError(f"the header names the column '{name}' twice")
    taken = (
        _find(names, [c.name for c in known.columns]) if known else _named(names, options.columns)
    )
    key = None if options.anonymous else _id_column(cells, options, taken)
    chosen = taken if known else _choose(names, key, options, notes)
    if known:
        forced = {name for name, c in zip(chosen, known.columns, strict=True) if c.categories}
    else:
        forced = set(_matching(names, options.categories, strict=False))
    values, text, decimal = _numbers(cells[[name for name in chosen if name not in forced]])
    columns, parts, at = [], [], 0
    for place, name in enumerate(chosen):
        categorical = name in forced
        if not categorical:
            part, odd, at = values[:, [at]], text[:, at], at + 1
            if categorical := bool(odd.any()):
                _refuse_stray_text(cells[name], odd, part[:, 0], numbers_only=bool(known))
        column = known.columns[place] if known else Column(name)
        if categorical:
            if options.more_categories or not known:
                texts = pd.concat(
                    [_texts(cells[name]), pd.Series(column.categories, dtype="string")]
                )
                column = Column(column.name, _categories(texts.rename(name), name in forced))
            part = _one_hot(cells[name], column, notes)
        columns.append(column)
        parts.append(part)
    ids = None if key is None else _texts(cells[key]).tolist()
    if ids and "" in ids:
        raise BridgecoreError(f"row {cells.index[ids.index('')]} has no id in the column '{key}'")
    schema, dialect = Schema(tuple(columns), key), replace(table.dialect, decimal=decimal)
    return TableRows(np.hstack(parts), ids, cells.index.to_numpy(), schema, dialect, notes)


def decode(values: np.ndarray, schema: Schema) -> pd.DataFrame:
    """(N, channels) outputs under their columns' names. Of categories, the likeliest is taken."""
    parts = np.split(values, np.cumsum([column.width for column in schema.columns])[:-1], 1)
    return pd.DataFrame(
        {
            c.name: np.array(c.categories, object)[part.argmax(1)] if c.categories else part[:, 0]
            for c, part in zip(schema.columns, parts, strict=True)
        }
    )


def _find(names: list[str], wanted: list[str]) -> list[str]:
    """Each wanted column as this table spells it."""
    spellings = {fold(name): name for name in names}
    exact = set(names)
    found = [name if name in exact else spellings.get(fold(name)) for name in wanted]
    if lacking := [f"'{name}'" for name, own in zip(wanted, found, strict=True) if own is None]:
        raise BridgecoreError(f"it lacks the column{'s' * (len(lacking) > 1)} {listed(lacking)}")
    return [name for name in found if name is not None]


def _named(names: list[str], patterns: str) -> list[str]:
    """The columns that are spelt out, and so are no ids."""
    return [name for name in map(str.strip, patterns.split(",")) if name and name in names]


def _matching(names: list[str], patterns: str, strict: bool = True) -> list[str]:
    found = set[str]()
    for pattern in [patterns] if patterns and patterns in names else patterns.split(","):
        if pattern := " ".join(pattern.split()):
            own = [pattern] if pattern in names else []
            own = own or [name for name in names if fnmatchcase(fold(name), fold(pattern))]
            if strict and not own:
                raise unknown("column", pattern, names)
            found.update(own)
    return [name for name in names if name in found]


def _id_column(cells: pd.DataFrame, options: TableOptions, taken: list[str]) -> str | None:
    """The one that was named; or else the first that is called so and tells the rows apart; or a
    first column of distinct text, or without a name."""
    names = list(cells.columns)
    if options.id:
        return _find(names, [options.id])[0]
    excluded = set(taken)
    free = [name for name in names if name not in excluded]
    if options.schema and options.schema.id and options.schema.id in free:
        return options.schema.id
    ids = list(filter(_ID.fullmatch, free))
    for name in [*ids, *filter(_LABEL.fullmatch, free)]:
        if cells[name].is_unique:
            return name
    for name in [name for name in names[:2] if not _UNNAMED.fullmatch(name)][:1]:
        distinct = name in free and cells[name].is_unique
        if distinct and _numbers(cells[[name]]).text.mean() > 0.5:
            return name
    return next((name for name in [*ids, *filter(_UNNAMED.fullmatch, free)]), None)


def _choose(
    names: list[str], key: str | None, options: TableOptions, notes: list[str]
) -> list[str]:
    others = set(_matching(names, options.others))
    if options.columns:
        chosen = [name for name in _matching(names, options.columns) if name != key]
        if both := [name for name in chosen if name in others]:
            raise BridgecoreError(f"both sides would take the column '{both[0]}'")
    else:
        chosen = [n for n in names if n != key and n not in others and not _UNNAMED.fullmatch(n)]
        if ids := list(filter(_ID.fullmatch, chosen)):
            notes.append(f"left out as further ids: {listed(ids)}")
            chosen = [name for name in chosen if name not in ids]
    if not chosen:
        raise BridgecoreError("no column of values is left")
    return chosen


def _numbers(cells: pd.DataFrame) -> Numbers:
    typed = np.array([dtype.kind in "biuf" for dtype in cells.dtypes], bool)
    found = read_numbers(cells.loc[:, ~typed])
    values, text = np.empty(cells.shape), np.zeros(cells.shape, bool)
    values[:, typed] = cells.loc[:, typed].to_numpy(float, na_value=np.nan)
    values[:, ~typed], text[:, ~typed] = found.values, found.text
    return Numbers(values, text, found.decimal)


def _texts(column: "pd.Series[Any]") -> "pd.Series[str]":
    return column.astype("string").fillna("").str.strip()


def _refuse_stray_text(
    column: "pd.Series[Any]", text: np.ndarray, numbers: np.ndarray, numbers_only: bool
) -> None:
    """One slip must not turn a column of numbers into categories."""
    count, words = int((~np.isnan(numbers)).sum()), _texts(column[text])
    plain = not words.str.match(r"[#<>?]|[-–—.]+$").any()
    few = text.sum() < max(3, TEXT_SHARE * count) or len(np.unique(numbers)) > count / 2
    if numbers_only or (count and (few or not plain)):
        advice = "" if numbers_only else "; mend or empty it, or name the column in --categories"
        raise BridgecoreError(
            f"row {words.index[0]}, column '{column.name}': '{words.iloc[0]}' is no number{advice}"
        )


def _categories(column: "pd.Series[Any]", forced: bool) -> tuple[str, ...]:
    """Spellings that differ in case alone are one category."""
    texts = _texts(column)
    texts = texts[~_is_gap(texts)]
    found = {_key(text): text for text in sorted(texts.unique(), reverse=True)}
    if not found:
        raise BridgecoreError(f"the column '{column.name}' is empty, so it has no categories")
    if len(found) > (MOST_CATEGORIES if forced else min(MOST_CATEGORIES, max(2, len(texts) / 2))):
        raise BridgecoreError(
            f"the column '{column.name}' holds {len(found):,} different texts, such as"
            f" '{texts.iloc[0]}': too many for categories. Make them numbers, name it with --id, or"
            " leave it out of --source-columns and --target-columns"
        )
    return tuple(sorted(found.values()))


def _key(text: str) -> str:
    """Data frames write the category 5 as 5.0 beside a gap."""
    return re.sub(r"^(\d+)\.0$", r"\1", fold(text))


def _is_gap(texts: "pd.Series[str]") -> np.ndarray:
    """Among words, "none" is one more."""
    return texts.str.lower().isin(set(GAPS) - {"none"}).to_numpy(bool)


def _one_hot(cells: "pd.Series[Any]", column: Column, notes: list[str]) -> np.ndarray:
    texts, places = _texts(cells), {_key(text): at for at, text in enumerate(column.categories)}
    codes = texts.map({text: places.get(_key(text), -1) for text in texts.unique()}).to_numpy(int)
    if len(new := texts[(codes < 0) & ~_is_gap(texts)].unique()):
        notes.append(
            f"read as gaps, since training had no such '{column.name}': {listed(list(new))}"
        )
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(column.width))
