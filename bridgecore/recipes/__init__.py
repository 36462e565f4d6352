"""Methods. Each is a function from the data at hand to a recipe."""

from collections.abc import Callable

from bridgecore.data.supervision import Supervision
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.recipes.bbdm import bbdm
from bridgecore.recipes.ddbm import ddbm
from bridgecore.recipes.goub import goub
from bridgecore.recipes.paired import paired
from bridgecore.recipes.regression import regression
from bridgecore.settings import override
from bridgecore.training.recipe import Recipe
from bridgecore.training.runs import Request

METHODS: dict[str, Callable[[Supervision], Recipe]] = {
    "auto": paired,
    "paired": paired,
    "regression": regression,
    "ddbm": ddbm,
    "bbdm": bbdm,
    "goub": goub,
}


class NeedsPairsError(BridgecoreError):
    """A pairs-only method met data without pairs."""


def resolve(request: Request, data: Supervision) -> Recipe:
    """The recipe for a request, with its overrides, checked against the data."""
    if request.method not in METHODS:
        raise unknown("method", request.method, METHODS)
    recipe = override(METHODS[request.method](data), request.overrides)
    if recipe.network.takes != data.task.kind:
        raise BridgecoreError(f"network '{recipe.network.name}' does not take {data.task.kind}s")
    if not recipe.active_terms:
        raise BridgecoreError("every term has weight 0, so there is nothing to train")
    if recipe.pairs_only and not len(data.train.pairs):
        raise NeedsPairsError(
            f"method '{request.method}' needs pairs, and none is revealed at rho {request.rho:g};"
            " no method here learns without pairs yet"
        )
    return recipe
