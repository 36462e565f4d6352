"""`regression`: the control. `paired`'s network, trained to predict the target in one go."""

from dataclasses import replace

from bridgecore.bridges.solvers import Direct
from bridgecore.data.supervision import Supervision
from bridgecore.recipes.paired import paired
from bridgecore.training.recipe import Recipe


def regression(data: Supervision) -> Recipe:
    return replace(paired(data, at_source=1.0), solver=Direct(), pacing=False)
