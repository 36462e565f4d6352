"""`regression`: the control. `paired`'s network, trained to predict the target in one go."""

from dataclasses import replace

from bridgecore.bridges.solvers import Direct
from bridgecore.data.supervision import Supervision
from bridgecore.objectives import Denoising
from bridgecore.recipes.paired import paired
from bridgecore.recipes.sizing import size_for
from bridgecore.training.recipe import Recipe


def regression(data: Supervision) -> Recipe:
    terms = size_for(data.task).on_pairs(Denoising(at_source=1.0))
    return replace(paired(data), solver=Direct(), terms=terms)
