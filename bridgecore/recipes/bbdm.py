"""`bbdm`: Brownian Bridge Diffusion Models (Li et al., 2023)."""

from dataclasses import replace

from bridgecore.bridges.predictions import Displacement
from bridgecore.bridges.processes import Brownian
from bridgecore.bridges.solvers import Posterior
from bridgecore.data.supervision import Supervision
from bridgecore.losses.denoising import Denoising
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.sizing import size_for
from bridgecore.training.recipe import Recipe


def bbdm(data: Supervision) -> Recipe:
    size, domains = size_for(data.task), data.task.domains
    # BBDM's network sees only the state. That fails where the state cannot hold the source.
    lossy = "guide" in domains or domains["source"].channels != domains["target"].channels
    return Recipe(
        process=Brownian(),
        prediction=Displacement(),
        network=replace(size.network, conditional=lossy),
        solver=Posterior(steps=200),
        terms=size.on_pairs(Denoising(norm="l1")),
        optimiser=Optimisation(),
        crop=size.crop,
    )
