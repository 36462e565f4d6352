"""Sources that training makes afresh from each target, in place of the stored ones."""

from typing import ClassVar

import numpy as np

from bridgecore.settings import Choice

#: The rows and columns of a picture that a batch takes.
Window = tuple[slice, slice]


class Simulation(Choice, module="simulations"):
    """A frozen dataclass of its settings, which a store holds."""

    #: The condition of the test set in which the source is the target itself.
    unchanged: ClassVar[str] = ""

    def draw(
        self,
        target: np.ndarray,
        guide: np.ndarray,
        depth: np.ndarray | None,
        window: Window,
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        """A window of the `source`, the `target` and the `guide`, in their stored types.

        `target` and its `depth` map are whole, and `guide` is the window already.
        """
        raise NotImplementedError
