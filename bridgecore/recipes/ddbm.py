"""`ddbm`: Denoising Diffusion Bridge Models (Zhou et al., 2024), in its VP form."""

from bridgecore.bridges.predictions import Karras
from bridgecore.bridges.processes import VariancePreserving
from bridgecore.bridges.solvers import HybridHeun
from bridgecore.data.supervision import Supervision
from bridgecore.losses.denoising import Denoising
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.sizing import size_for
from bridgecore.training.recipe import Recipe


def ddbm(data: Supervision) -> Recipe:
    size = size_for(data.task)
    return Recipe(
        process=VariancePreserving(),
        # Vectors are standardised; the paper's 0.5 is for pictures in [−1, 1].
        prediction=Karras(deviation=0.5 if data.task.modality.windowed else 1.0),
        network=size.network,
        solver=HybridHeun(steps=40, churn=0.33),
        terms=size.on_pairs(Denoising()),
        optimiser=Optimisation(),
        crop=size.crop,
    )
