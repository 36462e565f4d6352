"""Arrays and data frames as files, so that they are read just as a user's files are."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.files import scratch
from bridgecore.formats.tables.base import Table
from bridgecore.formats.tables.parquet import Parquet, as_table
from bridgecore.missing import as_floats

_SIDES = ("source", "target", "guide")


@contextmanager
def as_files(
    options: dict[str, Any], out: Path
) -> Iterator[tuple[dict[str, Any], Callable[[str], str]]]:
    """Yields the options with paths for their data, and a function that words those paths away."""
    held = {
        key: value
        for key, value in options.items()
        if key.rpartition("_")[2] in _SIDES and not isinstance(value, str | os.PathLike | None)
    }
    if not held:
        yield options, str
        return
    with scratch(out) as folder:
        paths, saved = {}, dict[int, Path]()
        for key, value in held.items():
            paths[key] = saved[id(value)] = saved.get(id(value)) or _save(value, folder / key)

        def reworded(text: str) -> str:
            for key, path in paths.items():
                text = text.replace(str(path), f"the {key.replace('_', ' ')}")
            return text

        try:
            yield options | paths, reworded
        except BridgecoreError as error:
            raise BridgecoreError(reworded(str(error))) from None


def _save(value: Any, stem: Path) -> Path:
    value = value.to_frame() if hasattr(value, "to_frame") else value
    try:
        if hasattr(value, "columns"):
            cells = as_table(value, True).cells
            texts = {
                name: "string" for name, dtype in cells.dtypes.items() if dtype.kind not in "biuf"
            }
            Parquet().write(path := stem.with_suffix(".parquet"), Table(cells.astype(texts)))
        else:
            values = as_floats(value) if np.ma.is_masked(value) else np.asarray(value)
            np.save(path := stem.with_suffix(".npy"), values, allow_pickle=False)
    except (TypeError, ValueError) as error:
        raise BridgecoreError(
            f"the {stem.name} is no regular array or data frame ({error})"
        ) from error
    return path
