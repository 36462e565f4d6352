"""A small U-Net that estimates a picture in one pass, and how far off it expects to be.

It trains on small windows, so it is told each window's scene: where the window lies, and the whole
picture's tones.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.networks.base import Given, zeroed
from bridgecore.networks.layers import (
    Block,
    Grow,
    convolution,
    crop_to,
    fold,
    pad_to,
    per_channel,
    round_up,
    unfold,
)
from bridgecore.networks.unet import UNet
from bridgecore.pixel_maps import fit_pixels, map_pixels, with_own_channels
from bridgecore.scenes import BOX, positions

CUE_WIDTH = 64
#: Training blurs what would let a network recognise a picture: its position, in halves of the
#: picture, its tones, and each channel of the coarse levels.
POSITION_JITTER, TONE_JITTER, CHANNEL_JITTER = 0.03, 0.3, 0.3
#: The usual spread of the logarithm of a picture's contrast.
CONTRAST_SPREAD = 0.7


class Regressor(nn.Module):
    centre: Tensor
    scale: Tensor
    tone: Tensor
    skip: Tensor
    unit: Tensor

    def __init__(self, design: UNet, given: int, wanted: int) -> None:
        super().__init__()
        widths = [round(design.width * k) for k in design.multipliers]
        self.patch, self.stride = design.patch, design.patch * 2 ** (len(widths) - 1)
        #: How `jitter` is shared out: to the position, the tones, and each finer level.
        self.jitters = [2, 2 * given, *widths[:-1]]
        self.read = convolution(2, 2 * given * self.patch**2 + 2, widths[0], 3)
        self.cue = nn.Linear(2 * given + 1, CUE_WIDTH)
        self.levels = nn.ModuleList(_Level(*pair, design.depth) for pair in pairwise(widths))
        self.head = zeroed(convolution(2, widths[0], 2 * wanted * self.patch**2))
        self.register_buffer("centre", torch.zeros(1, given))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("tone", torch.zeros(1, given))
        #: The best affine map of a pixel's values, and the size of its error.
        self.register_buffer("skip", torch.zeros(2 * given + 1, wanted))
        self.register_buffer("unit", torch.ones(()))

    def fit(self, given: Given, target: Tensor) -> None:
        """Set the scaling and the affine map, from a few pairs."""
        assert given.scene is not None
        self.centre.copy_(given.source.mean((0, 2, 3)))
        self.scale.copy_(given.source.std().clamp(min=0.01))
        self.tone.copy_(given.scene[:, BOX:].chunk(2, 1)[1].log().mean(0))
        values = self.values(given)
        both = np.arange(values.shape[1]).reshape(2, -1)
        subsets = with_own_channels([both[:1], both[1:], both], target.shape[1])
        self.skip.copy_(fit_pixels(values, target, subsets))
        errors = map_pixels(values, self.skip) - target
        self.unit.copy_(errors.square().nanmean().sqrt().nan_to_num().clamp(min=0.01))

    def values(self, given: Given) -> Tensor:
        """The source in the data's scale, and again in its own picture's, free of exposure."""
        assert given.scene is not None
        source, (mean, deviation) = given.source, given.scene[:, BOX:].chunk(2, 1)
        own = (source - per_channel(mean, source)) / per_channel(deviation.mean(1, True), source)
        return torch.cat([(source - per_channel(self.centre, source)) / self.scale, own], 1)

    def forward(self, given: Given, jitter: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The estimate, and its expected absolute error.

        `given.source` has the target's size. In training, `jitter` is standard noise of shape
        (B, sum(self.jitters)).
        """
        assert given.scene is not None
        values, scene, size = self.values(given), given.scene, tuple(given.source.shape[2:])
        mean, deviation = scene[:, BOX:].chunk(2, 1)
        tones = [(mean - self.centre) / self.scale, (deviation.log() - self.tone) / CONTRAST_SPREAD]
        tone, padded = torch.cat(tones, 1), round_up(size, self.stride)
        place, gains = positions(scene, size, padded, self.patch), [None] * len(self.levels)
        if jitter is not None:
            moved, toned, *gains = jitter.split(self.jitters, 1)
            place = place + POSITION_JITTER * per_channel(moved, place)
            tone = tone + TONE_JITTER * toned
        mirrored = torch.zeros_like(tone[:, 0]) if given.mirrored is None else given.mirrored
        cue = F.silu(self.cue(torch.cat([tone, mirrored[:, None]], 1)))
        blocks = torch.cat([fold(pad_to(values, padded), self.patch), place], 1)
        hidden, skips = self.read(blocks.contiguous(memory_format=torch.channels_last)), []
        for level in self.levels:
            skips.append(hidden)
            hidden = level.descend(hidden, cue)  # type: ignore[operator]
        for level, gain in zip(self.levels[::-1], gains[::-1], strict=True):
            hidden = level.ascend(hidden, skips.pop(), cue, gain)  # type: ignore[operator]
        change, error = crop_to(unfold(self.head(hidden), self.patch), size).float().chunk(2, 1)
        estimate = map_pixels(values, self.skip) + self.unit * change
        return estimate, self.unit * (F.softplus(error) + 0.01)


class _Level(nn.Module):
    def __init__(self, outer: int, inner: int, depth: int) -> None:
        super().__init__()
        self.shrink, self.grow = convolution(2, outer, inner, 2, stride=2), Grow(2, inner, outer)
        self.down = nn.ModuleList(Block(2, inner, CUE_WIDTH) for _ in range(depth))
        self.up = nn.ModuleList(Block(2, outer, CUE_WIDTH) for _ in range(depth))

    def descend(self, hidden: Tensor, cue: Tensor) -> Tensor:
        hidden = self.shrink(hidden)
        for block in self.down:
            hidden = block(hidden, cue)
        return hidden

    def ascend(self, hidden: Tensor, skip: Tensor, cue: Tensor, jitter: Tensor | None) -> Tensor:
        hidden = self.grow(hidden)
        if jitter is not None:
            hidden = hidden * per_channel(1 + CHANNEL_JITTER * jitter, hidden).to(hidden)
        hidden = hidden + skip
        for block in self.up:
            hidden = block(hidden, cue)
        return hidden
