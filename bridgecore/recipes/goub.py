"""`goub`: the Generalized Ornstein–Uhlenbeck Bridge (Yue et al., 2024)."""

from bridgecore.bridges.predictions import Noise
from bridgecore.bridges.processes import OrnsteinUhlenbeck
from bridgecore.bridges.solvers import EulerMaruyama
from bridgecore.data.supervision import Supervision
from bridgecore.losses.denoising import ReverseMean
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.sizing import size_for
from bridgecore.training.recipe import Recipe


def goub(data: Supervision) -> Recipe:
    size = size_for(data.task)
    return Recipe(
        process=OrnsteinUhlenbeck(),
        prediction=Noise(),
        network=size.network,
        solver=EulerMaruyama(steps=100),
        terms=size.on_pairs(ReverseMean()),
        optimiser=Optimisation(),
        crop=size.crop,
    )
