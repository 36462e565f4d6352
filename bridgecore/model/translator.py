"""A translator is a codec per domain and a bridge per direction."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import torch
from torch import Tensor, nn

from bridgecore.bridges.anchors import Anchor, Refiner
from bridgecore.bridges.bridge import Bridge
from bridgecore.bridges.guides import Guide
from bridgecore.bridges.predictions import Prediction
from bridgecore.bridges.processes import Process
from bridgecore.bridges.solvers import Solver
from bridgecore.codecs import Codecs
from bridgecore.codecs.base import Codec
from bridgecore.data.domains import Direction, Task
from bridgecore.networks.base import Design, Given, Ports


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
    codecs: Codecs
    refiner: Refiner
    guide: Guide
    #: Whether the output is a fusion of the target and the guide, rather than the target.
    fuses: bool
    #: By the side that the direction ends at. A direction without a link has no bridge.
    links: dict[str, Link]
    #: Per side, the size of the samples that training saw.
    windows: dict[str, tuple[int, ...]]
    overview: float = 0.0
    #: Whether it saw whole pictures, and so takes no other size.
    whole: bool = False


class Translator(nn.Module):
    def __init__(self, blueprint: Blueprint, codecs: dict[str, Codec] | None = None) -> None:
        super().__init__()
        self.blueprint, self.task = blueprint, blueprint.task
        self.codecs = nn.ModuleDict(codecs or blueprint.codecs.create(self.task, blueprint.windows))
        self.directions = [way for way in Direction if way.end in blueprint.links]
        self.bridges = nn.ModuleDict()
        for way in self.directions:
            self.bridges[way.end] = self._create_bridge(way)

    def codec(self, side: str) -> Codec:
        return cast(Codec, self.codecs[side])

    def bridge(self, direction: Direction) -> Bridge:
        return cast(Bridge, self.bridges[direction.end])

    @torch.no_grad()
    def sample(
        self,
        direction: Direction,
        given: Given,
        solver: Solver,
        steps: int,
        noise: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """From data to data, by way of the latents."""
        bridge = self.bridge(direction)
        return self._through(direction, given, lambda z: bridge.sample(z, solver, steps, noise))

    def finish(
        self,
        side: str,
        data: Tensor,
        size: tuple[int, ...],
        steps: int,
        noise: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Sampled data as scaled outputs. One step gives the mean, which has no speckle."""
        codec = self.codec(side)
        outputs = codec.finish(data, size)
        return (
            codec.speckle(outputs, noise(outputs[:, :1]))
            if codec.speckle and steps > 1
            else outputs
        )

    def mean(self, direction: Direction, given: Given) -> Tensor:
        return self._through(direction, given, self.bridge(direction).mean)

    def _through(
        self, direction: Direction, given: Given, cross: Callable[[Given], Tensor]
    ) -> Tensor:
        source = self.codec(direction.start).encode(given.source)
        guide = None if given.guide is None else self.codec("guide").encode(given.guide)
        codec, size = self.codec(direction.end), tuple(given.source.shape[2:])
        latents = cross(Given(source, guide, given.mirrored))
        data = codec.decode(latents, self.task.output_size(direction, size))
        if codec.domain.kind == "voxels":
            return torch.where(data.isnan(), data, (data > 0) * 2.0 - 1)
        return codec.clip(data)

    def _create_bridge(self, direction: Direction) -> Bridge:
        plan, link = self.blueprint, self.blueprint.links[direction.end]
        start, end = self.codec(direction.start), self.codec(direction.end)
        inputs = self.task.inputs(direction)
        given = sum(self.codec(side).space.channels for side in inputs[: 1 + plan.guide.encoded])
        hinted = "guide" in inputs and plan.guide.hinted
        reverse, other = direction is Direction.REVERSE, direction.opposite
        ports = Ports(
            *(given, end.space.channels, start.space.size, end.space.size, hinted),
            outputs=plan.prediction.outputs,
            reverse=reverse,
            fans=(start.domain.fan, end.domain.fan),
            sibling=self.bridge(other).network if other.end in self.bridges else None,
        )
        return Bridge(
            plan.process,
            plan.prediction.facing(reverse),
            plan.network.create(ports),
            latent_anchor(start, end, link.linear),
            link.spread,
            end.bounded,
            plan.refiner.create(len(end.space.size), end.space.channels),
            plan.guide,
        )


def latent_anchor(start: Codec, end: Codec, linear: bool = False) -> Anchor:
    scale = tuple(map(Fraction, end.space.size, start.space.size))
    return Anchor(start.space.channels, end.space.channels, scale, linear)


def data_anchor(task: Task, direction: Direction) -> Anchor:
    """The input itself, at the output's size and channels. Both sides must be of one kind."""
    given, wanted = task.domains[direction.start], task.domains[direction.end]
    return Anchor(given.channels, wanted.channels, task.scale(direction), False)
