"""A residual MLP for vectors."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.networks.base import Design, Given, Network, Ports, TimeEmbedding, zeroed
from bridgecore.settings import Count


@dataclass(frozen=True)
class MLP(Design, name="mlp"):
    width: Count = 128
    depth: Count = 3

    def create(self, ports: Ports) -> Network:
        return _MLP(self, ports)


class _MLP(Network):
    def __init__(self, design: MLP, ports: Ports) -> None:
        super().__init__()
        width = design.width
        self.source = nn.Linear(ports.given, width) if design.conditional else None
        self.state = nn.Linear(ports.wanted, width)
        self.time = TimeEmbedding(2 * width)
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(design.depth))
        self.head = zeroed(nn.Linear(width, ports.wanted))

    def encode(self, given: Given, size: tuple[int, ...]) -> Tensor | float:
        return self.source(given.stacked()) if self.source else 0.0

    def forward(self, state: Tensor, clock: Tensor, features: Tensor | float) -> Tensor:
        scale, shift = self.time(clock).chunk(2, 1)
        hidden = self.state(state) * (1 + scale) + shift + features
        for block in self.blocks:
            hidden = hidden + F.silu(block(hidden))
        output: Tensor = self.head(hidden)
        return output
