"""`sdb`: Structured Diffusion Bridges, with the paper's objective and all weights 1.

docs/sdb.md gives our choices where the paper is silent.
"""

from bridgecore.bridges.predictions import Displacement
from bridgecore.bridges.processes import Brownian
from bridgecore.bridges.solvers import Posterior
from bridgecore.data.supervision import Supervision
from bridgecore.networks import Attention
from bridgecore.objectives import Cycle, Denoising, Independent, Pairs, Term, WinnerTakesAll
from bridgecore.recipes.sizing import size_for
from bridgecore.training.optimiser import Optimisation
from bridgecore.training.recipe import Recipe

STEPS = 4


def sdb(data: Supervision) -> Recipe:
    size, vectors = size_for(data.task), data.task.kind == "vector"
    batch, width = size.batch // 4, 32 if data.task.domains["target"].channels <= 8 else 64
    return Recipe(
        process=Brownian(noise=1.0),
        prediction=Displacement(),
        network=Attention(width=width) if vectors else size.network,
        solver=Posterior(steps=STEPS),
        terms={
            "marginal": Term(Denoising(), WinnerTakesAll(candidates=8, capacity=2), batch),
            "cycle": Term(Cycle(steps=STEPS, jitter=1.0), Independent(), max(1, batch // 2)),
            "pairs": Term(Denoising(), Pairs(), batch, weight=float(len(data.train.pairs) > 0)),
        },
        optimiser=Optimisation(lr=1.5e-2 if vectors else 1e-3, warmup=10),
        crop=size.crop,
        flip=False,
    )
