"""What couplings and objectives may use during one training step."""

from collections.abc import Callable, Container, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from bridgecore import ranks
from bridgecore.batch import Batch
from bridgecore.bridges.noise import StreamNoise
from bridgecore.devices import upload
from bridgecore.model.translator import Translator

if TYPE_CHECKING:
    from bridgecore.training.loader import Loader

T = TypeVar("T")


@dataclass
class Step:
    """All randomness derives from the seed and the step's index, so a resumed run is exact."""

    translator: Translator
    #: The running average of the weights.
    average: Translator
    loader: "Loader"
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
    #: Values for the curves, by name.
    curves: dict[str, list[Tensor]] = field(default_factory=dict)
    #: The latest estimates that an objective trained on, and their targets.
    draft: tuple[Tensor, ...] = ()
    #: Into how many parts the batch at hand is cut, one for each rank.
    parts: int = 1

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.index])

    @cached_property
    def _stream(self) -> StreamNoise:
        return StreamNoise(int(self.rng.integers(2**63)), self.device)

    def noise(self, like: Tensor) -> Tensor:
        if self.parts == 1:
            return self._stream(like)
        return self._stream(torch.cat([like] * self.parts)).chunk(self.parts)[ranks.rank()]

    def each(self, count: int, draw: Callable[[int], np.ndarray]) -> np.ndarray:
        """Values for `count` samples. They are drawn for the whole batch, so that any number of
        ranks draws what one would."""
        return np.split(draw(count * self.parts), self.parts)[ranks.rank() % self.parts]

    def whole(self, values: Tensor) -> Tensor:
        """Per-sample values of the whole batch, from those of this rank's part."""
        return ranks.gathered(values) if self.parts > 1 else values

    @contextmanager
    def sharing(self, batch: Batch) -> Iterator[Batch]:
        """This rank's part of a batch that every rank drew. An uneven one stays whole."""
        if (count := ranks.count()) > 1 and len(next(iter(batch.sides.values()))) % count == 0:
            self.parts, batch = count, batch.mapped(lambda each: each.chunk(count)[ranks.rank()])
        yield batch
        self.parts = 1

    def record(self, name: str, value: Tensor) -> None:
        self.curves.setdefault(name, []).append(value.detach())

    def encode(self, batch: Batch, trained: Container[str] = ()) -> Batch:
        """The batch as latents. Gradients reach only the encoders of the `trained` sides."""
        sides = {}
        for side, data in batch.sides.items():
            with torch.set_grad_enabled(torch.is_grad_enabled() and side in trained):
                sides[side] = self.translator.codec(side).encode(data)
        if self.translator.spec.codecs.learnt:
            # Older PyTorch would reuse the weights just cast without gradients.
            torch.clear_autocast_cache()
        gaps = {side: each for side, each in batch.gaps.items() if side in sides}
        for side in (side for side in gaps if sides[side] is not batch.sides[side]):
            gaps[side] = self.translator.codec(side).encode_gaps(gaps[side], sides[side])
        return batch._replace(sides=sides, gaps=gaps)

    def cached(self, key: Hashable, create: Callable[[], T]) -> T:
        if key not in self.cache:
            self.cache[key] = create()
        return cast(T, self.cache[key])

    def per_sample(self, values: np.ndarray, like: Tensor) -> Tensor:
        """One number per sample, shaped to broadcast against a batch."""
        return upload(values, like.device).to(like.dtype).view(-1, *[1] * (like.ndim - 1))
