"""`edm` and `edm-2d`: diffusion from noise (Karras et al., 2022), conditioned on the source."""

import math
from dataclasses import replace

from bridgecore.bridges.predictions import Karras
from bridgecore.bridges.processes import Diffusion
from bridgecore.bridges.solvers import HybridHeun
from bridgecore.codecs import Codecs, Slices
from bridgecore.data.supervision import Supervision
from bridgecore.losses.denoising import Denoising
from bridgecore.losses.latent import Predictive
from bridgecore.modalities.domains import SIDES
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.sizing import Sizing, size_for
from bridgecore.training.recipe import Recipe

#: ln σ is normal, with this mean and deviation. The paper's (−1.2, 1.2) rarely draws the large σ
#: at which a network must read its source, and a short run then never learns to.
LOG_SIGMA = (1.0, 1.6)


def edm(data: Supervision) -> Recipe:
    """A 3D U-Net on voxels, and a 2D one on pictures."""
    return _edm(data, size_for(data.task))


def edm_2d(data: Supervision) -> Recipe:
    """A 2D U-Net on voxels too, with their slices as channels."""
    usual, domains = size_for(data.task).codecs, data.task.domains
    codecs = (Slices() if domains[side].modality.binary else usual.of(side) for side in SIDES)
    return _edm(data, size_for(data.task, Codecs(*codecs)))


def _edm(data: Supervision, size: Sizing) -> Recipe:
    process, objective = Diffusion(), Predictive() if size.codecs.learnt else Denoising()
    times = (LOG_SIGMA[0] - math.log(process.noise), LOG_SIGMA[1])
    return Recipe(
        process=process,
        prediction=Karras(deviation=0.5 if data.task.modality.windowed else 1.0),
        network=size.network,
        solver=HybridHeun(steps=18, churn=0.0),
        terms=size.on_pairs(replace(objective, log_normal=times)),
        optimiser=Optimisation(lr=3e-3, muon=not data.task.modality.tabular),
        codecs=size.codecs,
        crop=size.crop,
    )
