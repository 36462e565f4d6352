"""What couplings and objectives may use during one training step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bridgecore.bridges.noise import StreamNoise
from bridgecore.model.translator import Translator
from bridgecore.objectives.feed import Feed


@dataclass
class Step:
    """All randomness derives from the seed and the step's index, so a resumed run is exact."""

    translator: Translator
    #: The running average of the weights.
    average: Translator
    feed: Feed
    #: State that outlives the step. It is checkpointed.
    memory: dict[str, Tensor]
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

    def per_sample(self, values: np.ndarray, like: Tensor) -> Tensor:
        """One number per sample, shaped to broadcast against a batch."""
        return torch.from_numpy(values).to(like).view(-1, *[1] * (like.ndim - 1))
