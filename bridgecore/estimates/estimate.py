"""One direction's fitted estimate, as a model holds it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from bridgecore.estimates.errors import Errors
from bridgecore.estimates.predictors import Affine, Predictor
from bridgecore.estimates.storage import Stored

#: Rows that pass through the predictors at once. Their distances then stay in a CPU's cache.
BLOCK = 512


@dataclass(frozen=True, eq=False)
class Estimate(Stored, name="estimate"):
    predictor: Predictor
    #: The mean squared distance to the nearest pair's source.
    remoteness: Predictor
    errors: Errors
    #: The source's leading principal components. Fewer pairs get fewer, which are slower to
    #: memorise.
    summary: Affine
    #: Whether unpaired rows were weighed.
    unpaired: bool

    @property
    def ports(self) -> tuple[int, int]:
        """The lengths of a context and of a latent."""
        return len(self.summary.bias), len(self.errors.colour)

    def guess(self, inputs: Tensor) -> Tensor:
        """(B, D + 1): the estimate of each target, and then its source's remoteness."""
        with torch.autocast(inputs.device.type, enabled=False):
            blocks = inputs.split(BLOCK)
            return torch.cat(
                [torch.cat([self.predictor(x), self.remoteness(x)], 1) for x in blocks]
            )

    def context(self, inputs: Tensor) -> Tensor:
        """What the bridge's network reads. It must not see the guess: how a held-out guess differs
        from its neighbours' gives its own target away."""
        with torch.autocast(inputs.device.type, enabled=False):
            return self.summary(inputs).clamp(-5, 5)


class HeldOut(NamedTuple):
    """For the pairs that an estimate was fitted to, the guesses of fits that did not see them."""

    #: (P) the pairs' rows on the input side, rising, and (P, D + 1).
    rows: Tensor
    guesses: Tensor

    def guess(self, estimate: Estimate, rows: Tensor, inputs: Tensor) -> Tensor:
        """A guess for each of these rows that owes nothing to its target."""
        at = torch.searchsorted(self.rows, rows.contiguous()).clamp(max=len(self.rows) - 1)
        guesses, new = self.guesses[at].to(inputs.device), self.rows[at] != rows
        if new.any():
            guesses[new] = estimate.guess(inputs[new])
        return guesses
