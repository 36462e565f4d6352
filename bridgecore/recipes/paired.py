"""`paired`: our bridge, trained on the revealed pairs alone."""

from dataclasses import replace

from bridgecore.bridges.predictions import Residual
from bridgecore.bridges.processes import Brownian
from bridgecore.bridges.solvers import Posterior
from bridgecore.data.supervision import Supervision
from bridgecore.losses.denoising import Denoising
from bridgecore.losses.latent import Predictive
from bridgecore.modalities.vectors import WIDEST_MLP
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.sizing import size_for
from bridgecore.training.recipe import Recipe

#: The noise must hide structure that is spread over many values, so it grows with their number.
MOST_NOISE = 6.0
PATIENCE = 2000


def paired(data: Supervision, at_source: float | None = None) -> Recipe:
    size, length = size_for(data.task), data.task.domains["target"].channels
    vectors = Recipe(
        process=Brownian(noise=min(0.75 * length**0.5, MOST_NOISE), relative=True),
        prediction=Residual(skip=length <= WIDEST_MLP),
        network=size.network,
        solver=Posterior(steps=32, eta=0, spacing=2),
        terms=size.on_pairs(Denoising(at_source=at_source or 0.1)),
        optimiser=Optimisation(lr=1e-2, weight_decay=0.05),
        anchor="linear",
        crop=size.crop,
        codecs=size.codecs,
    )
    if data.task.modality.tabular:
        return replace(vectors, output="mean", pacing=False, patience=PATIENCE)
    objective, origin = (
        Denoising("hinge" if data.task.mixed else "l2", at_source=at_source or 0.5),
        None,
    )
    if size.codecs.learnt:
        origin = -1.0 if data.task.domains["target"].modality.binary else 0.0  # empty space
        objective = Predictive(
            norm="hinge", at_source=objective.at_source, predictive=10, fewer_views=0.15
        )
    return replace(
        vectors,
        process=Brownian(noise=MOST_NOISE, relative=True),
        prediction=Residual(skip=False, origin=origin),
        solver=Posterior(steps=4, temperature=0.8),
        terms=size.on_pairs(objective),
        optimiser=Optimisation(lr=5e-3, muon=True, weight_decay=0.05),
        speckle=bool(data.task.sensors),
    )
