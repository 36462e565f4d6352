"""LDDBM's denoiser: a transformer that encodes the source, and decodes the state into mask tokens.

The defaults are the published sizes. Ours: positions are computed for a grid of any shape, the
mask tokens share one vector, there is no dropout, the gates and the head start at zero, and each
token starts by attending to the source at its own position.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.errors import BridgecoreError
from bridgecore.networks.base import (
    Design,
    Given,
    Network,
    Ports,
    TimeEmbedding,
    check_heads,
    zeroed,
)
from bridgecore.networks.layers import attention
from bridgecore.settings import Count

MOST_TOKENS = 4096


@dataclass(frozen=True)
class DTDiT(Design, name="dtdit"):
    axes, local = (2, 3), False
    width: Count = 256
    heads: Count = 8
    #: Layers of the encoder, and of the decoder.
    depth: Count = 6

    def __post_init__(self) -> None:
        check_heads(self.width, self.heads)
        if not self.conditional:
            raise BridgecoreError("network 'dtdit' always reads the source")

    def create(self, ports: Ports) -> Network:
        if (tokens := math.prod(ports.wanted_size)) > MOST_TOKENS:
            raise BridgecoreError(
                f"network 'dtdit' would have {tokens:,} tokens, above {MOST_TOKENS:,};"
                " use codecs with smaller latents"
            )
        return _DTDiT(self, ports)


class _Memory(NamedTuple):
    """The source's keys and values for each decoder layer, computed once per sample."""

    layers: list[Tensor]
    mirror: Tensor | float


class _DTDiT(Network):
    def __init__(self, design: DTDiT, ports: Ports) -> None:
        super().__init__()
        width, layers = design.width, range(design.depth)
        self.embed = nn.Linear(ports.wanted, width)
        self.embed_source = None if ports.given == ports.wanted else nn.Linear(ports.given, width)
        self.mask, self.mirror = (nn.Parameter(torch.zeros(width)) for _ in range(2))
        self.time = TimeEmbedding(width)
        self.encoder = nn.ModuleList(_EncoderLayer(width, design.heads) for _ in layers)
        self.memories = nn.ModuleList(nn.Linear(width, 2 * width, bias=False) for _ in layers)
        self.decoder = nn.ModuleList(_DecoderLayer(width, design.heads) for _ in layers)
        self.modulation = zeroed(nn.Linear(width, 2 * width))
        self.head = zeroed(nn.Linear(width, ports.wanted))
        with torch.no_grad():
            for name, weight in self.named_parameters():
                if name.startswith("memories") or "consult.query" in name:
                    weight[:width] = 2 * torch.eye(width)

    def encode(self, given: Given, size: tuple[int, ...]) -> _Memory:
        source = given.stacked()
        tokens = (self.embed_source or self.embed)(source.flatten(2).mT) + self._positions(source)
        for layer in self.encoder:
            tokens = layer(tokens)
        mirror = 0.0 if given.mirrored is None else given.mirrored[:, None] * self.mirror
        return _Memory([memory(tokens) for memory in self.memories], mirror)

    def forward(self, state: Tensor, clock: Tensor, features: _Memory) -> Tensor:
        time, positions = (
            F.silu(self.time(clock) + features.mirror)[:, None],
            self._positions(state),
        )
        seen = self.embed(state.flatten(2).mT) + positions
        tokens = torch.cat([seen, (self.mask + positions).expand_as(seen)], 1)
        for layer, memory in zip(self.decoder, features.layers, strict=True):
            # Only the mask tokens are read at the end, so the last layer updates no other.
            tokens = layer(tokens, memory, time, len(positions) * (layer is self.decoder[-1]))
        output = self.head(_modulated(tokens, *self.modulation(time).chunk(2, -1)))
        return output.mT.unflatten(2, state.shape[2:])

    def _positions(self, grid: Tensor) -> Tensor:
        return _sinusoids(tuple(grid.shape[2:]), len(self.mask), grid.device)


@cache
def _sinusoids(size: tuple[int, ...], width: int, device: torch.device) -> Tensor:
    """(cells, width): each axis gets an equal share of sines and cosines."""
    cells = torch.cartesian_prod(*map(torch.arange, size))
    # The slowest wave is fitted to the grid, so that a narrow network wastes no channel.
    angles = cells[..., None] * torch.logspace(0.3, -math.log10(max(size)), width // len(size) // 2)
    table = torch.cat([angles.sin(), angles.cos()], 2).flatten(1)
    return F.pad(table, (0, width - table.shape[1])).to(device)


def _modulated(tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(tokens, tokens.shape[-1:]), 1 + scale)


def _mlp(width: int, activation: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), activation, nn.Linear(4 * width, width))


class Attend(nn.Module):
    """Multi-head attention from tokens to (B, N, 2·width) keys and values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.merge = (nn.Linear(width, width, bias=False) for _ in range(2))

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        query, key, value = (
            each.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for each in (self.query(tokens), *memory.chunk(2, -1))
        )
        mixed = attention(query, key, value)
        return self.merge(mixed.transpose(1, 2).flatten(2))


class _EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.memory = nn.LayerNorm(width), nn.Linear(width, 2 * width)
        self.attend = Attend(width, heads)
        self.mlp = nn.Sequential(nn.LayerNorm(width), _mlp(width, nn.ReLU()))

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm(tokens)
        tokens = tokens + self.attend(normed, self.memory(normed))
        return tokens + self.mlp(tokens)


class _DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.modulation = zeroed(nn.Linear(width, 6 * width))
        self.memory = nn.Linear(width, 2 * width, bias=False)
        self.attend, self.consult = Attend(width, heads), Attend(width, heads)
        self.mlp = _mlp(width, nn.GELU("tanh"))

    def forward(self, tokens: Tensor, source: Tensor, time: Tensor, dropped: int) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(time).chunk(6, -1)
        normed = _modulated(tokens, shift, scale)
        tokens = tokens[:, dropped:] + gate * self.attend(normed[:, dropped:], self.memory(normed))
        tokens = tokens + self.consult(F.layer_norm(tokens, tokens.shape[-1:]), source)
        return tokens + mlp_gate * self.mlp(_modulated(tokens, mlp_shift, mlp_scale))
