"""On vectors with pairs, `auto` and `paired` are an estimate, and a bridge from it."""

import math
from dataclasses import replace
from typing import Any

from bridgecore.bridges.predictions import Residual
from bridgecore.bridges.processes import Brownian
from bridgecore.bridges.solvers import Angular
from bridgecore.couplings.errors import HeldOutErrors
from bridgecore.data.supervision import Supervision
from bridgecore.errors import BridgecoreError
from bridgecore.estimates.fitting import FEWEST_PAIRS, Estimation
from bridgecore.losses.denoising import Denoising
from bridgecore.networks.mlp import MLP
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.customising import customised
from bridgecore.recipes.sizing import on_gpu
from bridgecore.training.recipe import Recipe
from bridgecore.training.terms import Term

PATIENCE = 600


def allows_estimate(base: Recipe, overrides: dict[str, Any], data: Supervision) -> bool:
    """Not if the user asks for a start, a coupling or an objective that takes its place."""
    if not data.task.modality.tabular or len(data.revealed.pairs) < FEWEST_PAIRS:
        return False
    keys = [key.split(".") for key in overrides]
    if any(key[0] in ("anchor", "terms") and key[2:3] in ([], ["coupling"]) for key in keys):
        return False
    if overrides.get("estimate", "") in (None, "null"):
        return False
    others = {key: value for key, value in overrides.items() if key.split(".")[0] != "estimate"}
    return _fits(customised(base, others, data))


def from_estimate(base: Recipe, estimate: Estimation, data: Supervision) -> Recipe:
    """Fewer pairs get a narrower network, smaller batches and more weight decay."""
    pairs = len(data.revealed.pairs)
    root = math.sqrt(pairs)
    batch = min(2048 if on_gpu() else 512, 32 * math.ceil(root / 6))
    # Pairs that the estimate had no room for can teach the first step a correction.
    objective = Denoising(at_source=0.1 if pairs <= estimate.pairs else 0.3)
    return replace(
        base,
        estimate=replace(estimate, unpaired=estimate.unpaired and not base.pairs_only),
        process=Brownian(noise=1.5),
        prediction=Residual(),
        network=MLP(width=64 * min(4, math.ceil(root / 30))),
        solver=Angular(),
        terms={"pairs": Term(objective, HeldOutErrors(), batch)},
        optimiser=Optimisation(lr=6e-3, weight_decay=min(0.5, 5 / root)),
        anchor="source",
        patience=PATIENCE,
    )


def check_estimate(recipe: Recipe) -> None:
    around = {isinstance(term.coupling, HeldOutErrors) for term in recipe.active_terms.values()}
    if around - {bool(recipe.estimate)} or (recipe.estimate and not _fits(recipe)):
        raise BridgecoreError(
            "an estimate needs vectors, 3 pairs, a denoising objective and the coupling 'errors',"
            " and that coupling needs an estimate; the methods auto and paired set these"
        )


def _fits(recipe: Recipe) -> bool:
    return recipe.codecs.plain and all(term.objective.drafts for term in recipe.terms.values())
