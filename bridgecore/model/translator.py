"""A translator is a codec per domain and a bridge per direction."""

from dataclasses import dataclass
from typing import cast

from torch import nn

from bridgecore.bridges.anchors import Anchor
from bridgecore.bridges.bridge import Bridge
from bridgecore.bridges.predictions import Prediction
from bridgecore.bridges.processes import Process
from bridgecore.bridges.solvers import Solver
from bridgecore.codecs.identity import IdentityCodec
from bridgecore.data.domains import Direction, Task
from bridgecore.networks.base import Design, Ports


@dataclass(frozen=True)
class Link:
    """What the training data said about one direction."""

    #: Whether the anchor is a fitted affine map.
    linear: bool = False
    #: The root mean square of target − anchor.
    spread: float = 1.0


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to build a translator again, apart from its weights."""

    task: Task
    process: Process
    prediction: Prediction
    network: Design
    solver: Solver
    #: By the side that the direction ends at.
    links: dict[str, Link]
    #: Per side, the height and width at which the networks were trained.
    windows: dict[str, tuple[int, ...]]


class Translator(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        domains = blueprint.task.domains
        self.codecs = nn.ModuleDict({side: IdentityCodec(each) for side, each in domains.items()})
        self.bridges = nn.ModuleDict({way.end: self._create_bridge(way) for way in Direction})

    def codec(self, side: str) -> IdentityCodec:
        return cast(IdentityCodec, self.codecs[side])

    def bridge(self, direction: Direction) -> Bridge:
        return cast(Bridge, self.bridges[direction.end])

    def _create_bridge(self, direction: Direction) -> Bridge:
        plan, task = self.blueprint, self.blueprint.task
        link = plan.links[direction.end]
        ports = Ports(
            sum(task.domains[side].channels for side in task.inputs(direction)),
            task.domains[direction.end].channels,
            plan.windows[direction.start],
            plan.windows[direction.end],
        )
        return Bridge(
            plan.process,
            plan.prediction,
            plan.network.create(ports),
            create_anchor(task, direction, link.linear),
            link.spread,
            self.codec(direction.end).bounded,
        )


def create_anchor(task: Task, direction: Direction, linear: bool = False) -> Anchor:
    given, wanted = task.domains[direction.start], task.domains[direction.end]
    return Anchor(given.channels, wanted.channels, task.scale(direction), linear)
