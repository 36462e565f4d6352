"""An instrument whose pictures have a geometry of their own, so that no window of one shows the
same area as a window of the other side."""

from typing import ClassVar

import numpy as np

from bridgecore.settings import Choice


class Sensor(Choice, module="sensors"):
    """A frozen dataclass of that geometry, which a side's `Domain` stores."""

    #: The options of `prepare` that name its side, and that give its geometry.
    options: ClassVar[tuple[str, str]]
    #: What to tell a user whose frames do not show it.
    not_found: ClassVar[str]
    #: Metrics that its pictures get beside the usual ones.
    metrics: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def parse(cls, text: str) -> "Sensor":
        """From the text of the second option, which `str` gives back."""
        raise NotImplementedError

    @classmethod
    def find(cls, frames: np.ndarray, aspect: float) -> "Sensor | None":
        """The geometry that 8-bit (N, H, W[, C]) frames show, if any. `aspect` is their width over
        their height before any resizing."""
        return None

    def framed(self, aspect: float) -> "Sensor":
        """A user's geometry, for frames of this aspect."""
        return self

    def inside(self, size: tuple[int, ...]) -> np.ndarray:
        """(H, W): its field of view. Outputs are 0 outside."""
        raise NotImplementedError
