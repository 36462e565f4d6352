"""SDB's denoiser for vectors (its appendix C.2): attention over state, source and time tokens.

The paper's tokens have the data's dimension, which in 2-D leaves nothing after a layer norm.
Ours: tokens are projected to `width`, and the state's token is projected back.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bridgecore.networks.base import (
    Design,
    Given,
    Network,
    Ports,
    TimeEmbedding,
    check_heads,
    zeroed,
)
from bridgecore.settings import Count


@dataclass(frozen=True)
class Attention(Design, name="attention"):
    width: Count = 64
    depth: Count = 2
    heads: Count = 4

    def __post_init__(self) -> None:
        check_heads(self.width, self.heads)

    def create(self, ports: Ports) -> Network:
        return _Attention(self, ports)


class _Attention(Network):
    def __init__(self, design: Attention, ports: Ports) -> None:
        super().__init__()
        width = design.width
        self.source = nn.Linear(ports.given, width) if design.conditional else None
        self.state = nn.Linear(ports.wanted, width)
        self.time = TimeEmbedding(width)
        self.blocks = nn.ModuleList(_Block(width, design.heads) for _ in range(design.depth))
        self.head = zeroed(nn.Linear(width, ports.wanted))

    def encode(self, given: Given, size: tuple[int, ...]) -> list[Tensor]:
        return [self.source(given.stacked())] if self.source else []

    def forward(self, state: Tensor, clock: Tensor, features: list[Tensor]) -> Tensor:
        time = self.time(clock).expand(len(state), -1)
        tokens = torch.stack([self.state(state), time, *features])
        for block in self.blocks:
            # Only the state's token is read at the end, so the last block updates no other.
            tokens = block(tokens, 1 if block is self.blocks[-1] else len(tokens))
        output: Tensor = self.head(tokens[0])
        return output


class _Block(nn.Module):
    """A pre-norm transformer block on (tokens, batch, width)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, updated: int) -> Tensor:
        query, key, value = self.project(tokens).unflatten(-1, (3, self.heads, -1)).unbind(2)
        # With three tokens, broadcasting is much faster than the fused attention kernels.
        scores = (query[:updated, None] * key).sum(-1, keepdim=True) * key.shape[-1] ** -0.5
        tokens = tokens[:updated] + self.merge((scores.softmax(1) * value).sum(1).flatten(2))
        result: Tensor = tokens + self.mlp(tokens)
        return result
