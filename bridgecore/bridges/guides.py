"""How a bridge's network sees the guide."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from bridgecore.bridges.processes import Process
from bridgecore.settings import Choice


class Guide(Choice):
    """A way to condition on the guide: once beside the source, or by a `hint` at each step."""

    #: Whether it is encoded once with the source, and whether each step gets a hint instead.
    encoded: ClassVar[bool] = False
    hinted: ClassVar[bool] = False
    #: With fewer sampling steps, the network would never see it.
    fewest_steps: ClassVar[int] = 1

    def hint(
        self,
        process: Process,
        guide: Tensor,
        anchor: Tensor,
        t: Tensor,
        noise: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """The condition at time t. The guide has the anchor's shape."""
        return guide


@dataclass(frozen=True)
class Encoded(Guide, name="encoded"):
    """The static condition, at no cost per step."""

    encoded = True


@dataclass(frozen=True)
class Unused(Guide, name="unused"):
    """For controls that must do without it."""


@dataclass(frozen=True)
class Static(Guide, name="static"):
    """The guide itself, at every step."""

    hinted = True


@dataclass(frozen=True)
class Dynamic(Guide, name="dynamic"):
    """DCDB's condition: the state of a second bridge, from the guide to the same source.

    Both its ends are known, so it needs no network. At t = 1 it holds nothing of the guide.
    """

    hinted = True
    fewest_steps = 2

    def hint(
        self,
        process: Process,
        guide: Tensor,
        anchor: Tensor,
        t: Tensor,
        noise: Callable[[Tensor], Tensor],
    ) -> Tensor:
        return process.state(guide, anchor, t, noise(anchor))
