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
        count = like.shape[1] if like.ndim == 4 else like[0].numel()
        counter = torch.arange(self.drawn, self.drawn + count, device=self.keys.device)
        self.drawn += count
        for share, length in (
            zip(self.corner, like.shape[2:], strict=True) if like.ndim == 4 else ()
        ):
            places = torch.arange(length, device=counter.device) + round(share * length)
            counter = ((counter[:, None] << 21) + places).flatten()
        # SplitMix64. Torch has no unsigned shifts, so the constants are signed and shifts masked.
        bits = self.keys + counter * -0x61C8864680B583EB
        for shift, factor in ((30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15)):
            bits.bitwise_xor_((bits >> shift) & ((1 << 64 - shift) - 1)).mul_(factor)
        uniform = ((bits >> 41).to(like.dtype) + 0.5) / 2**22
        return (math.sqrt(2) * uniform.erfinv()).view(like.shape)
