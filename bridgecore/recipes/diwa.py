"""`diwa`: diffusion of a wavelet residual (Moser et al., 2024)."""

from dataclasses import replace

from bridgecore.bridges.anchors import Refiner
from bridgecore.bridges.predictions import Noise
from bridgecore.bridges.processes import ResidualDiffusion
from bridgecore.bridges.solvers import Posterior
from bridgecore.codecs import Codecs, Wavelet
from bridgecore.data.supervision import Supervision
from bridgecore.losses.denoising import Denoising
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.sizing import REVERSE, on_gpu, size_for
from bridgecore.training.recipe import Recipe


def diwa(data: Supervision) -> Recipe:
    size = replace(size_for(data.task, Codecs(Wavelet(), Wavelet())), reverse=REVERSE)
    return Recipe(
        process=ResidualDiffusion(),
        prediction=Noise(),
        network=size.network,
        solver=Posterior(steps=500),
        terms=size.on_pairs(Denoising(norm="l1")),
        optimiser=Optimisation(lr=3e-3, muon=True),
        codecs=size.codecs,
        refiner=Refiner(10, 64) if on_gpu() else Refiner(3, 16),
        crop=size.crop,
    )
