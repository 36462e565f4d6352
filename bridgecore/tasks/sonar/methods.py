"""`darb`: the Direction-Asymmetric Realism Bridge, and the two-way bridges it is compared with.

All three have one trunk, between the latents of frozen autoencoders. docs/darb.md gives our
choices where the paper is silent.
"""

import math
from dataclasses import replace

from bridgecore.bridges.predictions import BothEnds, Displacement, Noise
from bridgecore.bridges.processes import Brownian
from bridgecore.bridges.solvers import Posterior
from bridgecore.codecs import Autoencoder, Codecs
from bridgecore.couplings.base import Pairs
from bridgecore.data.supervision import Supervision
from bridgecore.losses.denoising import Denoising
from bridgecore.losses.latent import Reconstruction
from bridgecore.losses.realism import AdaptiveRealism, NoRealism, Realism
from bridgecore.networks.base import Design
from bridgecore.networks.unet import UNet
from bridgecore.optimiser import Optimisation
from bridgecore.recipes import METHODS, Method
from bridgecore.recipes.bbdm import bbdm
from bridgecore.recipes.sizing import on_gpu
from bridgecore.tasks.sonar.networks import Shared
from bridgecore.tasks.sonar.sensors import Fan
from bridgecore.training.recipe import PRETRAINING, Recipe
from bridgecore.training.terms import Term


def darb(data: Supervision) -> Recipe:
    realism = AdaptiveRealism(share=0.25, every=1) if on_gpu() else AdaptiveRealism()
    recipe = in_latents(data, trunk(data), Denoising("l1", at_source=0.5), realism)
    return replace(recipe, speckle=bool(data.task.sensors))


def bibbdm(data: Supervision) -> Recipe:
    """Xue et al. (2025): the network sees the state alone, and predicts both ends."""
    network = replace(trunk(data), conditional=False, cue="none", pathways=False)
    recipe = in_latents(data, network, Denoising("l1"), NoRealism())
    return replace(recipe, prediction=BothEnds(), solver=Posterior(steps=100))


def bdbm(data: Supervision) -> Recipe:
    """Kieu et al. (2025): the network sees the known end in its own place, and predicts noise."""
    network = replace(trunk(data), cue="position", pathways=False)
    recipe = in_latents(data, network, Denoising("l2"), NoRealism())
    return replace(recipe, prediction=Noise(centred=False), solver=Posterior(steps=200))


def bbdm_like_darb(data: Supervision) -> Recipe:
    """On sonar, `bbdm` has `darb`'s autoencoders and sizes."""
    if not data.task.sensors:
        return bbdm(data)
    like = trunk(data)
    network = UNet(False, like.patch, like.width, like.multipliers, like.depth)
    recipe = in_latents(data, network, Denoising(norm="l1"), NoRealism())
    return replace(recipe, solver=Posterior(steps=200))


def trunk(data: Supervision) -> Shared:
    """On latents of a quarter of the size, in at most 64 blocks a side, or 32 on a CPU."""
    side = max(max(domain.size) for domain in data.task.domains.values()) / 4
    if on_gpu():
        return Shared(True, math.ceil(side / 64), 128, (1, 2, 2, 3), depth=2)
    patch = math.ceil(side / 32)
    return Shared(True, patch, 48 * patch, (1, 1.67, 2.67))


def in_latents(
    data: Supervision, network: Design, objective: Denoising, realism: Realism
) -> Recipe:
    batch = 32 if on_gpu() else 16
    codec = Autoencoder(16, 4, 96 if on_gpu() else 32, (1,))
    fans = [sensor for sensor in data.task.sensors if isinstance(sensor, Fan)]
    return Recipe(
        process=Brownian(),
        prediction=Displacement(),
        network=network,
        solver=Posterior(steps=4),
        terms={
            "pairs": Term(objective, Pairs(), batch, realism=realism),
            "codecs": Term(Reconstruction(), Pairs(), batch // 2, phase=PRETRAINING),
        },
        optimiser=Optimisation(lr=5e-3, muon=True, weight_decay=0.05),
        codecs=Codecs(codec, codec),
        pretraining=0.1,
        # The two sensors see a scene from different geometries, so no window shows one area.
        crop=None,
        flip=all(abs(fan.apex[0] - 0.5) < 0.01 for fan in fans),
    )


METHODS["bbdm"] = METHODS["bbdm"]._replace(recipe=bbdm_like_darb)
METHODS.update({each.__name__: Method(each, ("image",)) for each in (darb, bibbdm, bdbm)})
