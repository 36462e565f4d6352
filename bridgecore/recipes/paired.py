"""`paired`: our bridge, trained on the revealed pairs alone."""

from bridgecore.bridges.predictions import Residual
from bridgecore.bridges.processes import Brownian
from bridgecore.bridges.solvers import Posterior
from bridgecore.data.supervision import Supervision
from bridgecore.objectives import Denoising
from bridgecore.recipes.sizing import size_for
from bridgecore.training.optimiser import Optimisation
from bridgecore.training.recipe import Recipe


def paired(data: Supervision) -> Recipe:
    size, pictures = size_for(data.task), data.task.kind == "image"
    return Recipe(
        # A picture's error lies in its low frequencies, which only strong noise can hide.
        process=Brownian(noise=6.0 if pictures else 1.5, relative=True),
        prediction=Residual(skip=not pictures),
        network=size.network,
        solver=Posterior(steps=4, temperature=0.8) if pictures else Posterior(steps=16, spacing=2),
        terms=size.on_pairs(Denoising(at_source=0.5) if pictures else Denoising("l2", 0.2, 1.5)),
        optimiser=Optimisation(lr=5e-3 if pictures else 1e-2, muon=pictures, weight_decay=0.05),
        anchor="linear",
        crop=size.crop,
    )
