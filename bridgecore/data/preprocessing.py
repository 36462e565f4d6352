"""How a sample goes from the form that its owner has to the one that a model takes."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from bridgecore.data.resizing import resized
from bridgecore.data.table_options import TableOptions
from bridgecore.errors import BridgecoreError
from bridgecore.formats.metadata import Area
from bridgecore.missing import holdable, masked, stacked
from bridgecore.modalities.base import Modality
from bridgecore.modalities.domains import Domain, Half
from bridgecore.modalities.voxels import is_occupancy

Channels = Literal["first", "last"]
#: An axis this short holds channels.
FEW_CHANNELS = 4


@dataclass(frozen=True)
class Preprocessing:
    #: The side of the square to which pictures are cropped and resized.
    size: int | None = None
    #: Whether `size` takes in the whole frame, as a sensor's field of view needs.
    whole: bool = False
    #: Whether pictures hold classes, which must not be blended.
    classes: bool = False
    #: The half to take of side-by-side pictures.
    half: Half | None = None
    #: If set, pictures may be side by side, and only those with this width over height are known
    #: to be single. 0 stands for none.
    single: float | None = None
    #: The samples' modality, if it is known.
    kind: str = ""
    #: Values that stand for a missing one.
    nodata: tuple[float, ...] = ()
    #: Where an array has its channels, and how many a picture should have, if these are known.
    channels: Channels | None = None
    bands: int = 0
    table: TableOptions = field(default_factory=TableOptions)

    @property
    def views(self) -> bool:
        """Whether the pictures of each folder are one sample."""
        return bool(self.kind) and Modality.named(self.kind).unordered

    def domain(self, batch: np.ndarray) -> Domain:
        return Domain.of(batch, self.kind)

    def finds_voxels(self, batch: np.ndarray) -> bool:
        """Whether these numbers are occupancies, unless a modality that was named holds them."""
        return self.domain(batch).modality.automatic and is_occupancy(batch)

    def channels_first(self, shape: tuple[int, ...]) -> bool:
        """For an array's sample. A layout that the shape leaves open is refused."""
        if len(shape) < 3:
            return False
        first, middle, last = shape[-3:]
        if self.channels and not (last <= FEW_CHANNELS < first):
            return self.channels == "first"
        if last <= FEW_CHANNELS or last < min(first, middle) or first == middle != last:
            return False
        raise BridgecoreError(
            f"samples of shape {shape} may be channel-first; say --channels first or last"
        )

    def laid_out(self, batch: np.ndarray) -> np.ndarray:
        """A batch from an array, with its channels last. Only pictures may have them first."""
        if not self.domain(batch).modality.pictorial:
            return batch
        return np.moveaxis(batch, -3, -1) if self.channels_first(batch.shape[1:]) else batch

    def halved(self, height: int, width: int) -> Area:
        if self.half and width % 2:
            raise BridgecoreError(f"a width of {width} has no two equal halves")
        if self.half:
            return Area(0, width // 2 * (self.half == "right"), height, width // 2)
        if self.single is not None and width % 2 == 0 and abs(width - self.single * height) >= 1:
            raise BridgecoreError(
                f"the model was trained on side-by-side files, and a picture of {width}×{height}"
                " may be one; say --half left, --half right or --half none"
            )
        return Area(0, 0, height, width)

    def area(self, height: int, width: int, within: tuple[int, ...] = ()) -> Area:
        """The part of a picture that is kept. `within` first cuts its far edges to that size."""
        top, left, height, width = self.halved(height, width)
        height, width = within or (height, width)
        if not self.size or self.whole:
            return Area(top, left, height, width)
        side = min(height, width)
        return Area(top + (height - side) // 2, left + (width - side) // 2, side, side)

    def __call__(self, batch: np.ndarray, within: tuple[int, ...] = ()) -> np.ndarray:
        """A batch with its channels last, and now with its gaps marked, cut and resized."""
        batch = masked(batch, holdable(self.nodata, batch.dtype))
        if (modality := self.domain(batch).modality).unordered and self.size:
            return stacked([self(views) for views in batch])
        if not modality.windowed:
            if self.half:
                raise BridgecoreError("only pictures have halves")
            return batch
        top, left, height, width = self.area(*batch.shape[1:3], within)  # type: ignore[call-arg]
        batch = batch[:, top : top + height, left : left + width]
        if not self.size or (height, width) == (self.size, self.size):
            return batch
        return stacked([resized(picture, self.size, self.classes) for picture in batch])
