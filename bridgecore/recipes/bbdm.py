"""`bbdm`: Brownian Bridge Diffusion Models (Li et al., 2023)."""

from dataclasses import replace

from bridgecore.bridges.predictions import Displacement
from bridgecore.bridges.processes import Brownian
from bridgecore.bridges.solvers import Posterior
from bridgecore.data.supervision import Supervision
from bridgecore.networks import UNet
from bridgecore.objectives import Denoising
from bridgecore.objectives.realism import NoRealism
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.darb import in_latents, trunk
from bridgecore.recipes.sizing import size_for
from bridgecore.training.recipe import Recipe


def bbdm(data: Supervision) -> Recipe:
    """On sonar, it has `darb`'s autoencoders and sizes. Elsewhere it runs on the data itself."""
    if data.task.sonar:
        like = trunk(data)
        network = UNet(False, like.patch, like.width, like.multipliers, like.depth)
        recipe = in_latents(data, network, Denoising(norm="l1"), NoRealism())
        return replace(recipe, solver=Posterior(steps=200))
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
