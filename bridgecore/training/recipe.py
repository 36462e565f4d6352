"""Everything that a method decides. `--set` overrides any of it by its dotted key."""

from dataclasses import dataclass
from typing import Annotated, Literal

from bridgecore.bridges.predictions import Prediction
from bridgecore.bridges.processes import Process
from bridgecore.bridges.solvers import Solver
from bridgecore.networks.base import Design
from bridgecore.objectives import Term
from bridgecore.settings import Count, Range
from bridgecore.training.optimiser import Optimisation


@dataclass(frozen=True)
class Recipe:
    process: Process
    prediction: Prediction
    network: Design
    solver: Solver
    terms: dict[str, Term]
    optimiser: Optimisation
    #: The bridge starts from the source itself, or from the best affine map of its channels.
    anchor: Literal["source", "linear"] = "source"
    #: Pictures larger than this train on random windows.
    crop: Count = 128
    flip: bool = True
    #: The average weighs step n by n to this power (Karras et al., 2024). 16 spans about the
    #: last tenth of the steps so far, however long the run.
    averaging: Annotated[float, Range(0, 1000)] = 16.0
    #: `auto` is bfloat16 where the device has it natively.
    precision: Literal["auto", "float32"] = "auto"

    @property
    def active_terms(self) -> dict[str, Term]:
        return {name: term for name, term in self.terms.items() if term.weight}

    @property
    def pairs_only(self) -> bool:
        return all(term.coupling.paired for term in self.active_terms.values())
