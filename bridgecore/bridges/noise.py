"""Sources of standard noise. Each returns noise shaped like the tensor it is given."""

import copy
import hashlib
import math

import numpy as np
import torch
from torch import Tensor


class StreamNoise:
    """One seeded stream for the whole batch: for training and validation."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)

    def __call__(self, like: Tensor) -> Tensor:
        # A flat draw takes torch's vectorised path, which channels-last tensors miss.
        noise = torch.empty_like(like)
        noise.as_strided((noise.numel(),), (1,)).normal_(generator=self.generator)
        return noise


class SampleNoise:
    """A stream per sample, keyed by the seed and the sample's values.

    A sample's translation is thus the same alone, in any batch and at any position.
    """

    def __init__(self, samples: np.ndarray, seed: int, draw: int, device: torch.device) -> None:
        salt = np.array([seed, draw], "<u8").tobytes()
        rows = np.ascontiguousarray(samples).reshape(len(samples), -1)
        digests = b"".join(hashlib.blake2b(row, digest_size=8, salt=salt).digest() for row in rows)
        self.keys = torch.tensor(np.frombuffer(digests, "<i8"), device=device)[:, None]
        self.drawn = 0
        self.corner: tuple[float, ...] = (0, 0)

    def at(self, corner: tuple[int, int], size: tuple[int, ...]) -> "SampleNoise":
        """The same streams from their start, for a tile. Tiles agree where they overlap."""
        placed = copy.copy(self)
        placed.drawn, placed.corner = 0, tuple(np.divide(corner, size))
        return placed

    def __call__(self, like: Tensor) -> Tensor:
        picture = like.ndim == 4
        # Each hash gives two values: of neighbouring channels in a picture.
        wanted = like.shape[1] if picture else like[0].numel()
        counter = torch.arange(self.drawn, self.drawn + (wanted + 1) // 2, device=self.keys.device)
        self.drawn += len(counter)
        if picture:
            down, across = (
                torch.arange(length, device=counter.device) + round(share * length)
                for share, length in zip(self.corner, like.shape[2:], strict=True)
            )
            counter = (down[:, None, None] << 42) + (across[:, None] << 21) + counter
        # SplitMix64. Torch has no unsigned shifts, so the constants are signed and shifts masked.
        bits = self.keys + counter.flatten() * -0x61C8864680B583EB
        for shift, factor in ((30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15), (31, 1)):
            bits.bitwise_xor_((bits >> shift).bitwise_and_((1 << 64 - shift) - 1)).mul_(factor)
        uniform = (bits.view(torch.int32) >> 9).to(like.dtype).add_(0.5).div_(2**22)
        normal = uniform.erfinv_().mul_(math.sqrt(2))
        if picture:
            return normal.view(len(like), *counter.shape[:2], -1).movedim(-1, 1)[:, :wanted]
        return normal[:, :wanted].view(like.shape)
