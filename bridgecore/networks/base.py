"""What every network offers: encode the source once, then denoise many times."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from bridgecore.errors import BridgecoreError
from bridgecore.modalities.domains import Task
from bridgecore.modalities.sensors import Sensor
from bridgecore.settings import Choice

Layer = TypeVar("Layer", bound=nn.Module)


class Given(NamedTuple):
    """A batch of inputs: vectors (B, D), pictures (B, C, H, W) or volumes (B, C, X, Y, Z)."""

    source: Tensor
    guide: Tensor | None = None
    #: 1 where training flipped the picture. Told so, a network learns from flips without
    #: assuming that the task is symmetric.
    mirrored: Tensor | None = None
    #: In place of the estimate's own guess, which for a known pair would be too good.
    guess: Tensor | None = None
    #: For windows of pictures: their `scenes`, and a coarse estimate of each whole target.
    scene: Tensor | None = None
    prior: Tensor | None = None

    def stacked(self) -> Tensor:
        return self.source if self.guide is None else torch.cat([self.source, self.guide], 1)


class Ports(NamedTuple):
    """Channels of the source with its guide, and of the target; and their sizes in training."""

    given: int
    wanted: int
    given_size: tuple[int, ...] = ()
    wanted_size: tuple[int, ...] = ()
    #: Whether each state comes with a hint of its own shape, as further channels.
    hinted: bool = False
    #: How many values the prediction needs for each of the target's.
    outputs: int = 1
    reverse: bool = False
    #: Those of the source and of the target.
    sensors: tuple[Sensor | None, Sensor | None] = (None, None)
    #: The other direction's network, if it is built already.
    sibling: "Network | None" = None


class Network(nn.Module):
    """A denoiser. A subclass gives `encode` and `forward`, and calls its last layer `head`."""

    @property
    def last_weight(self) -> Tensor:
        """The weight of the layer that writes the output."""
        return cast(nn.Linear, self.head).weight

    def encode(self, given: Given, size: tuple[int, ...]) -> Any:
        """Anything that `forward` needs of the inputs. `size` is the states', without channels."""
        raise NotImplementedError

    def forward(self, state: Tensor, clock: Tensor, features: Any) -> Tensor:
        """An output shaped like the state, (B, `ports.wanted`, *size).

        `clock` is the time, within about [0, 1], as (1,) or (B,). `features` are `encode`'s.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Design(Choice, module="networks"):
    """A network's settings."""

    #: How many axes its inputs may have, beside the batch and the channels.
    axes: ClassVar[tuple[int, ...]] = (0,)
    #: Whether an output depends on its neighbourhood alone, so that any size of picture will do.
    local: ClassVar[bool] = True
    #: Whether both directions train one set of weights.
    joint: ClassVar[bool] = False
    #: Whether it heeds `Ports.outputs`.
    several_outputs: ClassVar[bool] = False
    #: Whether the network reads the source as well as the state. BBDM's does not.
    conditional: bool = True

    def check(self, task: Task, crop: int | None) -> None:
        """Raise `BridgecoreError` if it cannot train on this task, in windows of this size."""

    def create(self, ports: Ports) -> Network:
        """An untrained network, for one direction."""
        raise NotImplementedError


class TimeEmbedding(nn.Module):
    """Sinusoids of the clock, through one hidden layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.frequencies: Tensor
        frequencies = torch.logspace(0, math.log10(50), 12)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.layers = nn.Sequential(nn.Linear(24, 64), nn.SiLU(), nn.Linear(64, width))

    def forward(self, clock: Tensor) -> Tensor:
        angles = clock[:, None] * self.frequencies
        embedding: Tensor = self.layers(torch.cat([angles.sin(), angles.cos()], 1))
        return embedding


def check_heads(width: int, heads: int) -> None:
    if width % heads:
        raise BridgecoreError("network.width must be a multiple of network.heads")


def zeroed(layer: Layer) -> Layer:
    """Start a branch at zero, so that an untrained network returns its prediction's base."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
