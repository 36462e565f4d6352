"""Everything that a method decides. `--set` overrides any of it by its dotted key."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from bridgecore.bridges.anchors import Refiner
from bridgecore.bridges.guides import Encoded, Guide
from bridgecore.bridges.predictions import Prediction
from bridgecore.bridges.processes import Process
from bridgecore.bridges.solvers import Solver
from bridgecore.codecs import Codecs
from bridgecore.data.supervision import Rows, Supervision
from bridgecore.estimates.fitting import Estimation
from bridgecore.modalities.domains import Direction
from bridgecore.model.translator import TARGET
from bridgecore.networks.base import Design
from bridgecore.optimiser import Optimisation
from bridgecore.settings import Count, Range
from bridgecore.training.ensemble.stages import Ensembling
from bridgecore.training.terms import Term

PRETRAINING = "pretraining"


@dataclass(frozen=True)
class Recipe:
    """The parts of a model, the terms that train it, and the settings of both."""

    process: Process
    prediction: Prediction
    network: Design
    solver: Solver
    terms: dict[str, Term]
    optimiser: Optimisation
    codecs: Codecs = field(default_factory=Codecs)
    guide: Guide = field(default_factory=Encoded)
    directions: Literal["both", "forward", "reverse"] = "both"
    #: Steps take these phases in turn. A term may run in one phase only.
    phases: tuple[str, ...] = ("main",)
    #: The budget's first share, in which only the terms of the phase `pretraining` run.
    pretraining: Annotated[float, Range(0, 0.95)] = 0.0
    #: Caps every term's batch.
    batch: Count | None = None
    #: The bridge starts from the source itself, or from the best affine map of its channels.
    anchor: Literal["source", "linear"] = "source"
    refiner: Refiner = field(default_factory=Refiner)
    #: Pictures larger than this train on random windows. With None they are read whole.
    crop: Count | None = 128
    #: A window of open sky says little about the air. If set, a picture's coarse tones come from a
    #: second translation, of a copy whose shorter side is this many windows.
    overview: Annotated[float, Range(0, 100)] = 0.0
    flip: bool = True
    #: Whether validation chooses the default step count. Setting `solver` switches this off.
    pacing: bool = True
    #: Whether draws of a sensor's pictures get the speckle and tones of the real ones.
    speckle: bool = False
    #: The average weighs step n by n to this power (Karras et al., 2024). 16 spans about the
    #: last tenth of the steps so far, however long the run.
    averaging: Annotated[float, Range(0, 1000)] = 16.0
    #: `auto` is bfloat16 where the device has it natively.
    precision: Literal["auto", "float32"] = "auto"
    #: If set, the bridge starts from a cross-validated estimate, in place of the anchor.
    estimate: Estimation | None = None
    #: For pictures: if set, the bridge starts from an ensemble, which trains in stages.
    ensemble: Ensembling | None = None
    #: Whether outputs are held to the bounds of the real ones.
    bounds: bool = True
    #: What `translate` gives unless it is asked for steps or samples.
    output: Literal["draw", "mean"] = "draw"
    #: Training winds down once validation has gained nothing for this many steps, and for half of
    #: all steps so far. With 0, it spends its whole budget.
    patience: Annotated[int, Range(0)] = 0

    @property
    def ways(self) -> list[Direction]:
        return [way for way in Direction if self.directions in ("both", way.label)]

    def sees(self, data: Supervision) -> Rows:
        """The rows that set the scaling and the bounds. A pairs-only control must owe nothing to
        unpaired rows, not even these."""
        if self.estimate:
            return self.estimate.sees(data)
        return data.train.pairs_only() if self.pairs_only else data.train

    @property
    def active_terms(self) -> dict[str, Term]:
        return {
            name: replace(term, batch=min(term.batch, self.batch or term.batch))
            for name, term in self.terms.items()
            if term.weight
        }

    def terms_in(self, phase: str) -> dict[str, Term]:
        wanted = (phase,) if phase == PRETRAINING else (phase, None)
        return {name: term for name, term in self.active_terms.items() if term.phase in wanted}

    def phase_at(self, index: int, progress: float) -> tuple[str, float]:
        """A step's phase, and its progress. Pretraining and the rest each count from 0 to 1."""
        if progress < self.pretraining:
            return PRETRAINING, progress / self.pretraining
        rest = (progress - self.pretraining) / (1 - self.pretraining)
        return self.phases[index % len(self.phases)], rest

    @property
    def aim(self) -> str:
        aims = (term.objective.aim for term in self.active_terms.values())
        return next((aim for aim in aims if aim != TARGET), TARGET)

    @property
    def pairs_only(self) -> bool:
        if self.ensemble:
            return not self.ensemble.unpaired
        return all(term.coupling.paired for term in self.active_terms.values())
