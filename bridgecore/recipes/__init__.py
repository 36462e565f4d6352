"""Methods. Each is a function from the data at hand to a recipe."""

from collections.abc import Callable

from bridgecore.data.domains import SIDES
from bridgecore.data.supervision import Supervision
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.recipes.auto import auto
from bridgecore.recipes.bbdm import bbdm
from bridgecore.recipes.ddbm import ddbm
from bridgecore.recipes.goub import goub
from bridgecore.recipes.ot_cfm import ot_cfm
from bridgecore.recipes.paired import paired
from bridgecore.recipes.regression import regression
from bridgecore.recipes.sdb import sdb
from bridgecore.settings import override
from bridgecore.training.recipe import Recipe
from bridgecore.training.runs import Request

METHODS: dict[str, Callable[[Supervision], Recipe]] = {
    "auto": auto,
    "paired": paired,
    "regression": regression,
    "sdb": sdb,
    "ddbm": ddbm,
    "bbdm": bbdm,
    "goub": goub,
    "ot-cfm": ot_cfm,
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
    for term in recipe.active_terms.values():
        term.coupling.check(data.task)
    guided = "guide" in data.task.domains
    if guided and not recipe.pairs_only:
        raise BridgecoreError(f"method '{request.method}' takes no guide; use --method auto")
    if not len(data.train.pairs) and any(t.coupling.paired for t in recipe.active_terms.values()):
        advice = "with a guide, every method needs pairs" if guided else "use --method auto"
        raise NeedsPairsError(
            f"method '{request.method}' needs pairs, and there are none at rho {request.rho:g};"
            f" {advice}"
        )
    for side in SIDES:
        if not len(data.train.marginal(side)):
            raise BridgecoreError(f"rho {request.rho:g} leaves no {side} to train on")
    return recipe
