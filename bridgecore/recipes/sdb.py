"""`sdb`: Structured Diffusion Bridges, with the paper's objective and all weights 1.

docs/sdb.md gives our choices where the paper is silent.
"""

from dataclasses import replace

from bridgecore.bridges.predictions import Displacement
from bridgecore.bridges.processes import Brownian
from bridgecore.bridges.solvers import Posterior
from bridgecore.couplings.base import Independent, Pairs
from bridgecore.couplings.winners import WinnerTakesAll
from bridgecore.data.supervision import Supervision
from bridgecore.losses.cycles import Cycle
from bridgecore.losses.denoising import Denoising
from bridgecore.losses.latent import Predictive, Reconstruction
from bridgecore.networks.attention import Attention
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.sizing import size_for, size_for_lddbm
from bridgecore.training.recipe import Recipe
from bridgecore.training.terms import Term

STEPS = 4


def sdb(data: Supervision) -> Recipe:
    """In latent space with LDDBM's parts, as in the paper; vectors need none."""
    size, vectors = size_for(data.task), data.task.modality.tabular
    batch, width = size.batch // 4, 32 if data.task.domains["target"].channels <= 8 else 64
    direct = Recipe(
        process=Brownian(noise=1.0),
        prediction=Displacement(),
        network=Attention(width=width),
        solver=Posterior(steps=STEPS),
        terms={
            "marginal": Term(Denoising(), WinnerTakesAll(candidates=8, capacity=2), batch),
            "cycle": Term(Cycle(steps=STEPS, jitter=1.0), Independent(), max(1, batch // 2)),
            "pairs": Term(Denoising(), Pairs(), batch, weight=float(len(data.train.pairs) > 0)),
        },
        optimiser=Optimisation(lr=1.5e-2, warmup=10),
        crop=size.crop,
        flip=False,
        pacing=False,  # its cycles tie it to their step count
    )
    if vectors:
        return direct
    size = size_for_lddbm(data.task)
    few, terms = max(1, size.batch // 4), direct.terms
    pairs = Predictive(predictive=10, contrastive=0.1)
    return replace(
        direct,
        network=size.network,
        codecs=size.codecs,
        terms={
            "marginal": replace(terms["marginal"], batch=few, reverse=size.reverse, phase="bridge"),
            "cycle": replace(terms["cycle"], batch=few, reverse=size.reverse, phase="bridge"),
            "pairs": replace(
                terms["pairs"], objective=pairs, batch=size.batch, reverse=size.reverse
            ),
            "codecs": Term(
                Reconstruction(), Independent(), size.batch // 2, 10, reverse=0.5, phase="codecs"
            ),
        },
        phases=("codecs", "codecs", "codecs", "bridge"),
        optimiser=Optimisation(lr=3e-3, muon=True, weight_decay=0.01),
    )
