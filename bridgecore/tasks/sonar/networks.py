"""One U-Net for both directions. Each direction is a view of it, with a few weights of its own."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from bridgecore.errors import BridgecoreError
from bridgecore.modalities.domains import Task
from bridgecore.networks.base import Given, Network, Ports
from bridgecore.networks.layers import convolution, round_up
from bridgecore.networks.unet import TIME_WIDTH, Features, UNet, UNetwork
from bridgecore.tasks.sonar.pathways import GROUPS, MOST_CELLS, Pathway, RangeAware, RayCausal
from bridgecore.tasks.sonar.sensors import Fan


@dataclass(frozen=True)
class Shared(UNet, name="shared"):
    axes = (2,)
    joint = True
    #: How the trunk learns the direction: as an input beside the time (DARB), from which weights
    #: read the source (BDBM), or not at all (BiBBDM).
    cue: Literal["input", "position", "none"] = "input"
    #: DARB's pathways, if one side is a sonar fan.
    pathways: bool = True

    def check(self, task: Task, crop: int | None) -> None:
        if self.pathways and task.sensors and crop:
            raise BridgecoreError("pathways need whole pictures; set crop=null, or pathways=false")

    def create(self, ports: Ports) -> Network:
        if ports.given != ports.wanted or ports.given_size != ports.wanted_size or ports.hinted:
            raise BridgecoreError(
                "network 'shared' needs no guide, and latents of one shape; --set codec=autoencoder"
            )
        return _View(self, ports)


class _View(UNetwork):
    def __init__(self, design: Shared, ports: Ports) -> None:
        super().__init__(replace(design, conditional=False), ports)
        given, wanted = (each if isinstance(each, Fan) else None for each in ports.sensors)
        fan = given or wanted if design.pathways and design.conditional else None
        # With pathways, the finest level is each direction's own too, which costs no time.
        shared = ("levels", "time", "mirror", *("state", "gate", "last", "head") * (not fan))
        for name in shared if ports.sibling else ():
            # As plain attributes, they stay out of this module's weights, and are stored once.
            delattr(self, name)
            vars(self)[name] = getattr(ports.sibling, name)
        folded = ports.given * design.patch**2
        self.reader = convolution(2, folded, self.width, 3) if design.conditional else None
        self.cue = nn.Parameter(torch.randn(TIME_WIDTH)) if design.cue == "input" else None
        # Untold of the direction, a trunk needs one clock for both.
        self.backwards = ports.reverse and self.cue is None
        self.pathway = Pathway()
        if fan:
            rows, columns = (n // design.patch for n in round_up(ports.wanted_size, self.stride))
            if self.width % GROUPS or rows * columns > MOST_CELLS:
                raise BridgecoreError(
                    f"pathways need a network.width that {GROUPS} divides, and at most"
                    f" {MOST_CELLS:,} cells; raise network.patch, or set network.pathways=false"
                )
            self.pathway = (RangeAware if given else RayCausal)(fan, self.width, (rows, columns))

    def encode(self, given: Given, size: tuple[int, ...]) -> Features:
        source, cue = super().encode(given, size)
        if self.reader:
            source = self.pathway.read(self.reader(self.fold(given.source, size, self.patch)))
        return Features(source, cue if self.cue is None else cue + self.cue)

    def forward(self, state: Tensor, clock: Tensor, features: Features) -> Tensor:
        return super().forward(state, 1 - clock if self.backwards else clock, features)

    def shape(self, hidden: Tensor) -> Tensor:
        return self.pathway(hidden)
