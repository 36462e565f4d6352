"""What couplings and objectives may use during one training step."""

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from bridgecore.bridges.noise import StreamNoise
from bridgecore.model.translator import Translator
from bridgecore.objectives.feed import Batch, Feed

T = TypeVar("T")


@dataclass
class Step:
    """All randomness derives from the seed and the step's index, so a resumed run is exact."""

    translator: Translator
    #: The running average of the weights.
    average: Translator
    feed: Feed
    #: State that outlives the step. It lives on the CPU, and is checkpointed.
    memory: dict[str, Tensor]
    #: What follows from the data and the seed alone. A resumed run computes it again.
    cache: dict[Hashable, Any]
    #: Decisions to tell the user, by topic.
    notes: dict[str, str]
    device: torch.device
    seed: int
    index: int
    #: The share of the budget that is spent.
    progress: float

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.index])

    @cached_property
    def noise(self) -> StreamNoise:
        return StreamNoise(int(self.rng.integers(2**63)), self.device)

    def encode(self, batch: Batch, trained: Container[str] = ()) -> Batch:
        """The batch as latents. Gradients reach only the encoders of the `trained` sides."""
        sides = {}
        for side, data in batch.sides.items():
            with torch.set_grad_enabled(torch.is_grad_enabled() and side in trained):
                sides[side] = self.translator.codec(side).encode(data)
        if self.translator.blueprint.codecs.learnt:
            # Older PyTorch would reuse the weights just cast without gradients.
            torch.clear_autocast_cache()
        return batch._replace(sides=sides)

    def cached(self, key: Hashable, create: Callable[[], T]) -> T:
        if key not in self.cache:
            self.cache[key] = create()
        return cast(T, self.cache[key])

    def per_sample(self, values: np.ndarray, like: Tensor) -> Tensor:
        """One number per sample, shaped to broadcast against a batch."""
        return torch.from_numpy(values).to(like).view(-1, *[1] * (like.ndim - 1))
