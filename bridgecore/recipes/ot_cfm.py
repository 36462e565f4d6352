"""`ot-cfm`: flow matching with minibatch optimal transport (Tong et al., 2024)."""

from dataclasses import replace

from bridgecore.bridges.predictions import Velocity
from bridgecore.bridges.processes import Brownian
from bridgecore.bridges.solvers import Posterior
from bridgecore.couplings.base import Transport
from bridgecore.data.supervision import Supervision
from bridgecore.losses.denoising import Denoising
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.sizing import size_for
from bridgecore.training.recipe import Recipe
from bridgecore.training.terms import Term


def ot_cfm(data: Supervision) -> Recipe:
    size, vectors = size_for(data.task), data.task.modality.tabular
    return Recipe(
        # As the noise vanishes, paths are straight and a posterior step is an Euler step.
        process=Brownian(noise=1e-6),
        prediction=Velocity(),
        network=replace(size.network, conditional=False),
        solver=Posterior(steps=40),
        terms={"transport": Term(Denoising(), Transport(), min(size.batch, 256))},
        optimiser=Optimisation(lr=5e-3 if vectors else 1e-3),
        crop=size.crop,
        flip=False,
    )
