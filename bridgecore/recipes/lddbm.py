"""`lddbm`: Latent Denoising Diffusion Bridge Models (Berman et al., 2026)."""

from bridgecore.bridges.predictions import Karras
from bridgecore.bridges.processes import VarianceExploding
from bridgecore.bridges.solvers import HybridHeun
from bridgecore.couplings.base import Pairs
from bridgecore.data.supervision import Supervision
from bridgecore.losses.denoising import Denoising
from bridgecore.losses.latent import Predictive
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.sizing import size_for_lddbm
from bridgecore.training.recipe import Recipe
from bridgecore.training.terms import Term


def lddbm(data: Supervision) -> Recipe:
    size = size_for_lddbm(data.task)
    objectives = {
        "bridge": Denoising(weighted=False),
        "codecs": Predictive(weighted=False, predictive=10, contrastive=0.1, reconstruction=10),
    }
    return Recipe(
        process=VarianceExploding(),
        prediction=Karras(deviation=1.0),
        network=size.network,
        solver=HybridHeun(steps=40, churn=0.0),
        terms={
            phase: Term(objective, Pairs(), size.batch, reverse=size.reverse, phase=phase)
            for phase, objective in objectives.items()
        },
        optimiser=Optimisation(lr=3e-3, muon=True, weight_decay=0.01),
        codecs=size.codecs,
        phases=("codecs", "codecs", "codecs", "bridge"),
        crop=size.crop,
        flip=False,
    )
