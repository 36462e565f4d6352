"""A translator is a codec per domain and a bridge per direction."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, Self, cast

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
from bridgecore.estimates.estimate import Estimate
from bridgecore.estimates.pictures.ensemble import Ensemble
from bridgecore.modalities.domains import Direction, Task
from bridgecore.networks.base import Design, Given, Ports
from bridgecore.networks.unet import UNet
from bridgecore.pixels import resize

#: Around an ensemble, a single draw takes this share of the spread. More would only add error.
SINGLE_SPREAD = 0.1
#: The usual aim of a model: to output the target.
TARGET = "target"


@dataclass(frozen=True)
class BridgeSpec:
    """What the training data said about one direction."""

    #: Whether the anchor is a fitted affine map.
    linear: bool = False
    #: The root mean square of target − anchor.
    spread: float = 1.0
    #: The networks of its ensemble, if it starts from one.
    members: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelSpec:
    """All that is needed to build a translator again, apart from its weights."""

    task: Task
    process: Process
    prediction: Prediction
    network: Design
    solver: Solver
    codecs: Codecs
    refiner: Refiner
    guide: Guide
    #: `TARGET`, or the name of the objective that says what else the output should be.
    aim: str
    #: By the side that the direction ends at. A direction that is absent has no bridge.
    bridges: dict[str, BridgeSpec]
    #: Per side, the size of the samples that training saw.
    windows: dict[str, tuple[int, ...]]
    overview: float = 0.0
    #: Whether it saw whole pictures, and so takes no other size.
    whole: bool = False
    #: Whether outputs are held to the bounds of the real ones.
    bounds: bool = False
    #: What `translate` gives unless it is asked for steps or samples.
    output: Literal["draw", "mean"] = "draw"


class Translator(nn.Module):
    def __init__(
        self,
        spec: ModelSpec,
        codecs: dict[str, Codec] | None = None,
        estimates: dict[str, Estimate] | None = None,
    ) -> None:
        super().__init__()
        self.spec, self.task = spec, spec.task
        #: By the side that they end at. Such a direction's bridge draws the estimate's error.
        self.estimates = estimates or {}
        self.codecs = nn.ModuleDict(codecs or spec.codecs.create(self.task, spec.windows))
        self.directions = [way for way in Direction if way.end in spec.bridges]
        self.bridges, self.ensembles = nn.ModuleDict(), nn.ModuleDict()
        for way in self.directions:
            if members := spec.bridges[way.end].members:
                design = cast(UNet, spec.network)
                self.ensembles[way.end] = Ensemble(design, self.task, way, members)
            self.bridges[way.end] = self._create_bridge(way)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Estimates move between devices with the weights, though they are no part of those."""
        self.estimates = {side: each.mapped(fn) for side, each in self.estimates.items()}
        return cast(Self, super()._apply(fn, recurse))  # type: ignore[no-untyped-call]

    def codec(self, side: str) -> Codec:
        return cast(Codec, self.codecs[side])

    def bridge(self, direction: Direction) -> Bridge:
        return cast(Bridge, self.bridges[direction.end])

    def ensemble(self, direction: Direction) -> Ensemble:
        return cast(Ensemble, self.ensembles[direction.end])

    @torch.no_grad()
    def sample(
        self,
        direction: Direction,
        given: Given,
        solver: Solver,
        steps: int,
        noise: Callable[[Tensor], Tensor],
        several: bool = False,
    ) -> Tensor:
        """From data to data, by way of the latents. `several` says that this is one of several
        draws, whose spread should be the true one."""
        bridge, estimate = self.bridge(direction), self.estimates.get(direction.end)
        if not (estimate or self.ensembles):
            return self._through(direction, given, lambda z: bridge.sample(z, solver, steps, noise))
        if len(solver.times(bridge.process, steps)) == 2:
            return self.mean(direction, given)
        guess = cast(Tensor, self.guessed(direction, given).guess)
        if not estimate:
            ensemble, (mean, expected) = self.ensemble(direction), guess.chunk(2, 1)
            draw = mean + (1 if several else SINGLE_SPREAD) * ensemble.spread(expected, noise(mean))
            if detail := float(ensemble.detail):
                draw += detail * bridge.sample(beside(given, mean), solver, steps, noise)
            return self.codec(direction.end).clip(draw)
        if bridge.get_buffer("trained"):
            latents = bridge.sample(Given(estimate.context(given.stacked())), solver, steps, noise)
        else:
            latents = noise(guess.new_empty(len(guess), estimate.ports[1]))
        return guess[:, :-1] + estimate.errors.decode(guess, latents, noise(guess[:, :-1]))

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
        if not (self.estimates or self.ensembles):
            return self._through(direction, given, self.bridge(direction).mean)
        guess = cast(Tensor, self.guessed(direction, given).guess)
        if self.ensembles:
            return self.codec(direction.end).clip(guess.chunk(2, 1)[0])
        if share := float(self.bridge(direction).get_buffer("correction")):
            return guess[:, :-1] + share * self.correction(direction, given._replace(guess=guess))
        return guess[:, :-1]

    def guessed(self, direction: Direction, given: Given) -> Given:
        """With the estimate's guess, if there is an estimate. Many draws can share that."""
        if given.guess is None and (estimate := self.estimates.get(direction.end)):
            return given._replace(guess=estimate.guess(given.stacked()))
        if given.guess is None and self.ensembles:
            return given._replace(guess=self.ensemble(direction)(given))
        return given

    def correction(self, direction: Direction, given: Given) -> Tensor:
        """The error that the bridge expects of `given.guess`. The mean takes as much of it as
        validation has shown to help."""
        estimate, guess = self.estimates[direction.end], cast(Tensor, given.guess)
        latents = self.bridge(direction).mean(Given(estimate.context(given.stacked())))
        return estimate.errors.decode(guess, latents, torch.zeros_like(guess[:, :-1]))

    def _through(
        self, direction: Direction, given: Given, cross: Callable[[Given], Tensor]
    ) -> Tensor:
        source = self.codec(direction.start).encode(given.source)
        guide = None if given.guide is None else self.codec("guide").encode(given.guide)
        codec, size = self.codec(direction.end), tuple(given.source.shape[2:])
        latents = cross(Given(source, guide, given.mirrored))
        data = codec.decode(latents, self.task.output_size(direction, size))
        if codec.domain.modality.binary:
            return torch.where(data.isnan(), data, (data > 0) * 2.0 - 1)
        return codec.clip(data)

    def _create_bridge(self, direction: Direction) -> Bridge:
        spec, own = self.spec, self.spec.bridges[direction.end]
        if estimate := self.estimates.get(direction.end):
            ports = Ports(*estimate.ports, reverse=direction is Direction.REVERSE)
            origin = Anchor(ports.given, ports.wanted, (), linear=True)  # unfitted, so it gives 0
            network = spec.network.create(ports)
            bridge = Bridge(spec.process, spec.prediction, network, origin, own.spread, False)
            # Until a network has earned its place, latents are standard normal.
            bridge.register_buffer("trained", torch.zeros(()))
            bridge.register_buffer("correction", torch.zeros(()))
            return bridge
        start, end = self.codec(direction.start), self.codec(direction.end)
        inputs = self.task.inputs(direction)
        if own.members:  # it draws what to add to the estimate
            wanted, size = end.space
            given = wanted + sum(self.task.domains[side].channels for side in inputs)
            network = spec.network.create(Ports(given, wanted, size, size))
            origin = Anchor(given, wanted, (Fraction(1),) * 2, linear=True)
            return Bridge(spec.process, spec.prediction, network, origin, own.spread, False)
        given = sum(self.codec(side).space.channels for side in inputs[: 1 + spec.guide.encoded])
        hinted = "guide" in inputs and spec.guide.hinted
        reverse, other = direction is Direction.REVERSE, direction.opposite
        ports = Ports(
            *(given, end.space.channels, start.space.size, end.space.size, hinted),
            outputs=spec.prediction.outputs,
            reverse=reverse,
            sensors=(start.domain.sensor, end.domain.sensor),
            sibling=self.bridge(other).network if other.end in self.bridges else None,
        )
        return Bridge(
            spec.process,
            spec.prediction.facing(reverse),
            spec.network.create(ports),
            latent_anchor(start, end, own.linear),
            own.spread,
            end.bounded,
            spec.refiner.create(len(end.space.size), end.space.channels),
            spec.guide,
        )


def beside(given: Given, estimate: Tensor) -> Given:
    """What the bridge from an ensemble reads: the input and the estimate, at about unit size."""
    inputs = resize(given.stacked(), tuple(estimate.shape[2:]))
    return Given(2 * torch.cat([inputs, estimate], 1), mirrored=given.mirrored)


def latent_anchor(start: Codec, end: Codec, linear: bool = False) -> Anchor:
    scale = tuple(map(Fraction, end.space.size, start.space.size))
    return Anchor(start.space.channels, end.space.channels, scale, linear)


def data_anchor(task: Task, direction: Direction) -> Anchor:
    """The input itself, at the output's size and channels. Both sides must be of one kind."""
    given, wanted = task.domains[direction.start], task.domains[direction.end]
    scale = task.scale(direction) or (Fraction(1),) * len(given.size)
    return Anchor(given.channels, wanted.channels, scale, False)
