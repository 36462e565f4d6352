"""Layers that work alike on one, two and three axes."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.networks.base import zeroed

Module = TypeVar("Module", bound=nn.Module)


def convolution(axes: int, given: int, wanted: int, reach: int = 1, stride: int = 1) -> nn.Module:
    """It divides the size by `stride`. Channels lie last in memory, which is the fast layout."""
    kind = {1: nn.Conv1d, 2: nn.Conv2d, 3: _Conv3d}[axes]
    return channels_last(kind(given, wanted, reach, stride, (reach - stride) // 2), axes)


class _Conv3d(nn.Conv3d):
    """In bfloat16 on a CPU, torch 2.14 gets the weight's gradient wrong on a padded grid of 2."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda or not self.padding[0] or min(input.shape[2:]) > 2 * self.stride[0]:
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float())


def channels_last(module: Module, axes: int) -> Module:
    if axes == 1:
        return module
    return module.to(memory_format=torch.channels_last if axes == 2 else torch.channels_last_3d)


def normalise(batch: Tensor) -> Tensor:
    """Over each position's channels, so that nothing depends on the sample's size."""
    return F.layer_norm(batch.movedim(1, -1), batch.shape[1:2]).movedim(-1, 1)


def fold(batch: Tensor, patch: int) -> Tensor:
    """Move each block of `patch` cells a side into the channels."""
    if patch == 1:
        return batch
    if batch.ndim == 4:
        return F.pixel_unshuffle(batch.contiguous(memory_format=torch.channels_last), patch)
    if batch.ndim == 3:
        return batch.unflatten(2, (-1, patch)).mT.flatten(1, 2)
    x, y, z = (n // patch for n in batch.shape[2:])
    blocks = batch.reshape(len(batch), -1, x, patch, y, patch, z, patch)
    return blocks.permute(0, 2, 4, 6, 3, 5, 7, 1).flatten(4).movedim(-1, 1)


def unfold(batch: Tensor, patch: int) -> Tensor:
    """The inverse of `fold`."""
    if patch == 1:
        return batch
    if batch.ndim == 4:
        return F.pixel_shuffle(batch, patch)
    if batch.ndim == 3:
        return batch.unflatten(1, (-1, patch)).mT.flatten(2)
    blocks = batch.movedim(1, -1).unflatten(-1, (patch, patch, patch, -1))
    size = [n * patch for n in batch.shape[2:]]
    return blocks.permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(len(batch), *size, -1).movedim(-1, 1)


def pad_to(batch: Tensor, size: tuple[int, ...]) -> Tensor:
    """Repeat the far edges."""
    extra = [wanted - n for wanted, n in zip(size, batch.shape[2:], strict=True)]
    padding = [amount for n in reversed(extra) for amount in (0, n)]
    return F.pad(batch, padding, mode="replicate") if any(extra) else batch


def crop_to(batch: Tensor, size: tuple[int, ...]) -> Tensor:
    return batch[:, :, *(slice(n) for n in size)]


def round_up(size: tuple[int, ...], multiple: int) -> tuple[int, ...]:
    return tuple(math.ceil(n / multiple) * multiple for n in size)


class Block(nn.Module):
    """A residual block. With `time_width`, a time embedding scales and shifts it."""

    def __init__(self, axes: int, width: int, time_width: int = 0) -> None:
        super().__init__()
        self.first = convolution(axes, width, width, 3)
        self.modulation = zeroed(nn.Linear(time_width, 2 * width)) if time_width else None
        # In a volume, a second wide kernel costs more than it brings.
        self.second = zeroed(convolution(axes, width, width, 3 if axes < 3 else 1))

    def forward(self, hidden: Tensor, time: Tensor | None = None) -> Tensor:
        branch = self.first(normalise(hidden))
        if self.modulation:
            scale, shift = per_channel(self.modulation(time), hidden).chunk(2, 1)
            branch = torch.addcmul(shift, branch, 1 + scale)
        return hidden + self.second(F.silu(branch))


class Grow(nn.Module):
    """Multiplies the size by `factor`."""

    def __init__(self, axes: int, given: int, wanted: int, factor: int = 2) -> None:
        super().__init__()
        self.factor, self.project = factor, convolution(axes, given, wanted * factor**axes)

    def forward(self, hidden: Tensor) -> Tensor:
        return unfold(self.project(hidden), self.factor)


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    """(B, C) values, shaped to broadcast against a batch."""
    return values.view(*values.shape, *[1] * (like.ndim - 2))


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.requires_grad and not query.is_cuda:  # the fused kernel's backward is slow on a CPU
        return (query * key.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value)
