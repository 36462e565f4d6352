"""`dcdb`: the Dynamic Conditional Dual Diffusion Bridge. It restores and fuses at once.

docs/dcdb.md gives our choices where the paper is silent.
"""

from bridgecore.bridges.guides import Dynamic
from bridgecore.bridges.predictions import Residual
from bridgecore.bridges.processes import OrnsteinUhlenbeck
from bridgecore.bridges.solvers import Posterior
from bridgecore.couplings.base import Pairs
from bridgecore.data.supervision import Supervision
from bridgecore.optimiser import Optimisation
from bridgecore.recipes import METHODS, Method
from bridgecore.recipes.sizing import on_gpu
from bridgecore.tasks.fusion.losses import Fusion
from bridgecore.tasks.fusion.networks import Dual
from bridgecore.training.recipe import Recipe
from bridgecore.training.terms import Term


def dcdb(data: Supervision) -> Recipe:
    gpu = on_gpu()
    return Recipe(
        process=OrnsteinUhlenbeck(),
        prediction=Residual(skip=False),
        network=Dual(width=96, multipliers=(1, 2, 2, 3))
        if gpu
        else Dual(width=40, multipliers=(1, 1.6, 2.4)),
        # The last step must come late, where the dynamic condition has nearly become the guide.
        solver=Posterior(steps=2, spacing=7),
        terms={"pairs": Term(Fusion(), Pairs(), 16 if gpu else 4)},
        optimiser=Optimisation(lr=4e-3, muon=True, weight_decay=0.05),
        guide=Dynamic(),
        directions="forward",
        crop=256 if gpu else 160,
        overview=1.5,
        pacing=False,  # it is trained on its own two steps
    )


METHODS["dcdb"] = Method(dcdb, ("image",))
