"""The same code, run as the papers run theirs: float32, eager, their sampler, nothing cached."""

import copy
from dataclasses import replace
from typing import Any

from torch import Tensor

from bridgecore.bridges.solvers import Solver
from bridgecore.model.model import Model
from bridgecore.networks.base import Given, Network

#: The papers' AdamW. Their rate of 1e-4 suits a million steps, and would flatter us in a short run.
TRAINING = {"precision": "float32", "optimiser.muon": False, "optimiser.lr": 1e-3, "pacing": False}


class _Uncached(Network):
    """Encodes the source again at every evaluation."""

    def __init__(self, inner: Network) -> None:
        super().__init__()
        self.inner = inner

    def encode(self, given: Given, size: tuple[int, ...]) -> Any:
        return given, size

    def forward(self, state: Tensor, clock: Tensor, features: Any) -> Tensor:
        return self.inner(state, clock, self.inner.encode(*features))


def as_published(model: Model, solver: Solver) -> Model:
    translator = copy.deepcopy(model.translator)
    translator.spec = replace(translator.spec, solver=solver)
    for bridge in map(translator.bridge, translator.directions):
        bridge.network = _Uncached(bridge.network)
    reference = Model(translator, model.lineage)
    reference.exact = True
    return reference
