"""What a model asks of its inputs: how they are taken in, and that they are like training's."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bridgecore.codecs.base import Codec
from bridgecore.data.preprocessing import Channels, Preprocessing
from bridgecore.data.ranges import extremes
from bridgecore.data.table_options import TableOptions
from bridgecore.errors import BridgecoreError, listed
from bridgecore.formats.tables.parquet import as_table
from bridgecore.missing import as_floats
from bridgecore.modalities.domains import Direction, Domain, check_sample_type, conform
from bridgecore.modalities.voxels import is_occupancy
from bridgecore.settings import Count, Seed, Size, Steps, build

#: A column is judged alone only if training had this many rows, and the input that many.
FEWEST_SEEN, FEWEST_GIVEN = 50, 5


class UnlikeWarning(UserWarning):
    """Some inputs are unlike the training data."""


@dataclass(frozen=True)
class Translation:
    """The options of `translate`, in any interface. None leaves a choice to the model."""

    steps: Steps | None = None
    seed: Seed = 0
    reverse: bool = False
    samples: Count | None = None
    size: Size | None = None
    #: Whether pictures keep their size, though training resized them.
    own_size: bool = False
    half: Literal["left", "right", "none"] | None = None
    channels: Channels | None = None
    #: Whether a picture's gaps are predicted, rather than left missing.
    fill: bool = False
    allow_unlike: bool = False
    #: For a table: its column of ids, and its sheet of a workbook.
    id: str = ""
    sheet: str = ""

    @classmethod
    def of(cls, **values: Any) -> "Translation":
        if str(values.get("size")).lower() == "none" and values.get("size") is not None:
            values |= {"size": None, "own_size": True}
        return build(cls, values)

    @property
    def direction(self) -> Direction:
        return Direction.REVERSE if self.reverse else Direction.FORWARD

    def preprocessing(self, codec: Codec, guide: bool = False) -> Preprocessing:
        """As `prepare` took this side in, unless these options say otherwise."""
        domain, half = codec.domain, None if guide or self.half == "none" else self.half
        return Preprocessing(
            None if self.own_size else self.size or domain.square or None,
            domain.whole,
            domain.classes,
            half,
            domain.joined / 2 if domain.half and not self.half else None,
            domain.kind,
            codec.scaling.nodata,
            self.channels or ("first" if domain.channels_first else "last"),
            domain.channels,
            TableOptions(id=self.id, sheet="" if guide else self.sheet, schema=domain.schema),
        )


def as_batch(array: Any, domain: Domain, preprocessing: Preprocessing) -> tuple[np.ndarray, bool]:
    """A caller's array, taken in; and whether it was one sample."""
    if domain.schema and hasattr(array, "columns"):
        from bridgecore.data.tables import encode  # needs the `tables` extra

        try:
            rows = encode(as_table(array, False), replace(preprocessing.table, anonymous=True))
        except BridgecoreError as error:
            raise BridgecoreError(f"the data frame: {error}") from error
        for note in rows.notes:
            warnings.warn(note, UnlikeWarning, stacklevel=4)
        array = rows.values
    array = np.asanyarray(array)
    alone = domain.modality.is_single(array.shape, domain, preprocessing.channels == "first")
    batch = array[None] if alone else array
    if batch.ndim == 0 or batch.size == 0:
        raise BridgecoreError("the input is empty")
    if batch.dtype.kind not in "biuf":
        raise BridgecoreError(f"expected {domain}, but found {batch.dtype} values")
    if domain.modality.binary:
        return batch.astype(bool) if is_occupancy(batch) else batch, alone
    return preprocessing(preprocessing.laid_out(batch)), alone


def checked(batch: np.ndarray, domain: Domain, side: str, whole: bool) -> np.ndarray:
    """In the model's own type and channels. `whole` says that it takes one size only."""
    batch = conform(batch, domain)
    if whole:
        _check_size(batch, domain, side)
    # One type per domain, so that equal values draw equal noise.
    with np.errstate(over="ignore"):
        batch = batch.astype(np.float64 if domain.modality.tabular else domain.dtype, copy=False)
    if batch.dtype.kind == "f" and np.isinf(batch).any():
        raise BridgecoreError(f"the {side} holds infinity, or values beyond {batch.dtype}")
    return batch


def _check_size(batch: np.ndarray, domain: Domain, side: str) -> None:
    """Where samples are read whole, nothing but the count of views may differ from training."""
    check_sample_type(batch.dtype, batch.shape[1:], domain.kind)
    free = int(domain.modality.unordered)
    found, wanted = batch.shape[1 + free : 1 + len(domain.size)], domain.size[free:]
    if found != wanted:
        sizes = ["×".join(map(str, size[::-1])) for size in (found, wanted)]
        advice = "; --size resizes pictures" * domain.modality.pictorial
        raise BridgecoreError(f"the {side} is {sizes[0]}, but the model takes {sizes[1]}{advice}")


class InputCheck:
    """Compares all inputs of one side with the training data. One odd vector or faint picture may
    be real, so those are refused only if most are."""

    def __init__(self, codec: Codec, label: Callable[[int], str]) -> None:
        self.codec, self.label = codec, label
        self._parts: list[tuple[np.ndarray, ...]] = []
        self._columns, self._example = np.zeros(codec.domain.channels), np.zeros(2)

    def add(self, rows: np.ndarray, batch: np.ndarray) -> None:
        found = self.codec.familiarity.of(batch)
        if (plain := found.far | found.shrunk).any() and not any(
            p[2].any() or p[3].any() for p in self._parts
        ):
            self._example = extremes(as_floats(batch[plain.argmax()]).reshape(-1, 1))[:, 0]
        self._parts.append((rows, found.unlike, found.far, found.shrunk))
        self._columns += found.columns

    def verdict(self, allowed: bool) -> str | None:
        """Refuses plainly other units, unless they are `allowed`. Names what else is unlike."""
        rows, unlike, far, shrunk = map(np.concatenate, zip(*self._parts, strict=True))
        known, vectors = self.codec.familiarity, self.codec.domain.modality.tabular
        low, high = known.usual.cpu().numpy()
        seen = f"training saw {np.fmin.reduce(low):.4g} to {np.fmax.reduce(high):.4g}"
        advice = "convert the units, or pass --allow-unlike"
        if not allowed and (max(far.mean(), shrunk.mean()) > 0.5 or (far.any() and not vectors)):
            first, *others = rows[far | shrunk].tolist()
            span = "{:.4g} to {:.4g}".format(*self._example)
            more = f", and {len(others):,} more are as unlike it" * bool(others)
            raise BridgecoreError(f"{self.label(first)}: spans {span}, but {seen}{more}; {advice}")
        judged = vectors and known.count >= FEWEST_SEEN and len(rows) >= FEWEST_GIVEN
        for at in np.flatnonzero(self._columns > len(rows) / 2) if judged and not allowed else ():
            schema = self.codec.domain.schema
            raise BridgecoreError(
                f"{self.label(rows[0])} and most others: column"
                f" {repr(schema.channels[at]) if schema else at} lies far outside the"
                f" {low[at]:.4g} to {high[at]:.4g} that training saw; {advice}"
            )
        if not unlike.any():
            return None
        names = list(map(self.label, rows[unlike].tolist()))
        return f"unlike the training data, so trust their outputs less: {listed(names, 20)}; {seen}"
