"""Translations as tables: under the target's names, beside the inputs' ids."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bridgecore.data.tables import decode
from bridgecore.formats.tables import table_format
from bridgecore.formats.tables.base import Dialect, Table
from bridgecore.modalities.columns import Schema
from bridgecore.modalities.domains import Domain


def named(outputs: np.ndarray, domain: Domain, ids: "pd.Index[Any]") -> pd.DataFrame:
    """(N, *sample) outputs, or (N, K, *sample) draws, which get a row each and a further index."""
    several = outputs.ndim > 1 + len(domain.shape)
    frame = decode(outputs.reshape(-1, domain.channels), _schema(domain))
    if not several:
        return frame.set_axis(ids)
    draws = np.tile(np.arange(outputs.shape[1]), len(ids))
    levels = [ids.get_level_values(at).repeat(outputs.shape[1]) for at in range(ids.nlevels)]
    return frame.set_axis(pd.MultiIndex.from_arrays([*levels, draws], names=[*ids.names, "draw"]))


def write_tables(
    outputs: np.ndarray,
    summaries: list[np.ndarray],
    domain: Domain,
    ids: tuple[str, list[str]] | None,
    dialect: Dialect,
    drafts: list[Path],
) -> None:
    """The outputs go to the first path. Draws' mean and deviation go to the others. `ids`
    are a column's name and its texts."""
    index = pd.Index(ids[1], name=ids[0]) if ids else pd.RangeIndex(len(outputs), name="row")
    frames = [named(each, domain, index) for each in (outputs, *summaries[:1])]
    # A category has no deviation, but each of its channels has.
    channels = _schema(domain).channels
    frames += [
        pd.DataFrame(each.reshape(len(index), -1), index, channels) for each in summaries[1:]
    ]
    for frame, draft in zip(frames, drafts, strict=True):
        if ids or summaries:
            own = [f"{name} (input)" if name in frame else name for name in frame.index.names]
            frame = frame.rename_axis(own).copy().reset_index()  # a copy has no fragments
        kind = table_format(draft)
        assert kind
        kind.write(draft, Table(frame, dialect))


def _schema(domain: Domain) -> Schema:
    return domain.schema or Schema.numbered(domain.channels)
