"""Methods. Each is a function from the data at hand to a recipe."""

from collections.abc import Callable
from typing import NamedTuple

from bridgecore.data.supervision import Supervision
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.estimates.fitting import Estimation
from bridgecore.losses.realism import NoRealism
from bridgecore.modalities.domains import SIDES
from bridgecore.networks.unet import UNet
from bridgecore.plugins import load_plugins
from bridgecore.recipes.auto import auto
from bridgecore.recipes.bbdm import bbdm
from bridgecore.recipes.customising import customised
from bridgecore.recipes.ddbm import ddbm
from bridgecore.recipes.diwa import diwa
from bridgecore.recipes.edm import edm, edm_2d
from bridgecore.recipes.ensembled import allows_ensemble, check_ensemble, from_ensemble
from bridgecore.recipes.estimated import allows_estimate, check_estimate, from_estimate
from bridgecore.recipes.goub import goub
from bridgecore.recipes.lddbm import lddbm
from bridgecore.recipes.ot_cfm import ot_cfm
from bridgecore.recipes.paired import paired
from bridgecore.recipes.regression import regression
from bridgecore.recipes.sdb import sdb
from bridgecore.training.recipe import PRETRAINING, Recipe
from bridgecore.training.runs import Request


class Method(NamedTuple):
    recipe: Callable[[Supervision], Recipe]
    #: The modalities of task that it fits. None stands for all.
    takes: tuple[str, ...] | None = None
    #: The estimate that it starts from, where the data allows one.
    estimate: Estimation | None = None


_ALIKE, _GRIDS = ("vector", "image"), ("image", "mixed")
METHODS = {
    "auto": Method(auto, estimate=Estimation()),
    "paired": Method(paired, estimate=Estimation(unpaired=False)),
    "regression": Method(regression),
    "sdb": Method(sdb),
    "lddbm": Method(lddbm, _GRIDS),
    "ddbm": Method(ddbm, _ALIKE),
    "bbdm": Method(bbdm, _ALIKE),
    "goub": Method(goub, _ALIKE),
    "ot-cfm": Method(ot_cfm, _ALIKE),
    "edm": Method(edm),
    "edm-2d": Method(edm_2d, _GRIDS),
    "diwa": Method(diwa, ("image",)),
}


def methods() -> dict[str, Method]:
    """`METHODS`, once tasks and plugins have added theirs."""
    load_plugins("methods")
    return METHODS


class NeedsPairsError(BridgecoreError):
    """A pairs-only method met data without pairs."""


def resolve(request: Request, data: Supervision) -> Recipe:
    """The recipe for a request, with its overrides, checked against the data."""
    if request.method not in methods():
        raise unknown("method", request.method, METHODS)
    method = METHODS[request.method]
    if not data.task.modality.is_among(method.takes):
        source, target = (data.task.domains[side] for side in SIDES)
        raise BridgecoreError(
            f"method '{request.method}' does not translate {source} to {target}; use --method auto"
        )
    base, overrides = method.recipe(data), request.overrides
    if method.estimate and allows_estimate(base, overrides, data):
        base = from_estimate(base, method.estimate, data)
    elif method.estimate and data.task.modality.tabular:  # one sweep may cover ρ = 0 too
        overrides = {key: v for key, v in overrides.items() if not key.startswith("estimate.")}
    if method.estimate and allows_ensemble(overrides, data):
        base = from_ensemble(base, request.budget, data)
    elif method.estimate and data.task.modality.windowed:
        overrides = {key: v for key, v in overrides.items() if not key.startswith("ensemble.")}
    recipe = customised(base, overrides, data)
    check_estimate(recipe)
    check_ensemble(recipe, bool(base.ensemble))
    for term in recipe.active_terms.values():
        term.coupling.check(data.task)
        pictures = term.objective.drafts and data.task.modality.windowed
        if not (pictures or isinstance(term.realism, NoRealism)):
            raise BridgecoreError("realism needs pictures on both sides, and a denoising objective")
    guided = "guide" in data.task.domains
    _check_guide(recipe, request.method, guided)
    if guided and not recipe.pairs_only:
        raise BridgecoreError(f"method '{request.method}' takes no guide; use --method auto")
    if not len(data.train.pairs) and any(t.coupling.paired for t in recipe.active_terms.values()):
        advice = "with a guide, every method needs pairs" if guided else "use --method auto"
        raise NeedsPairsError(
            f"method '{request.method}' needs pairs, and there are none at rho {request.rho:g};"
            f" {advice}"
        )
    for phase in (*recipe.phases, *[PRETRAINING] * (recipe.pretraining > 0)):
        if not recipe.terms_in(phase):
            raise BridgecoreError(
                f"every term of the phase '{phase}' has weight 0, so there is nothing to train"
            )
    for side in SIDES:
        if not len(data.train.marginal(side)):
            raise BridgecoreError(f"rho {request.rho:g} leaves no {side} to train on")
    return recipe


def _check_guide(recipe: Recipe, method: str, guided: bool) -> None:
    objectives = [term.objective for term in recipe.active_terms.values()]
    if not guided and (recipe.guide.hinted or any(each.needs_guide for each in objectives)):
        raise BridgecoreError(
            f"method '{method}' needs a guide; prepare with --guide, or use --method auto"
        )
    if recipe.guide.hinted and not isinstance(recipe.network, UNet):
        raise BridgecoreError(f"guide '{recipe.guide.name}' needs the network 'unet' or 'dual'")
    for objective in objectives:
        objective.check(recipe)
    if recipe.directions != "both" and not recipe.pairs_only:
        raise BridgecoreError(f"method '{method}' needs both directions for its unpaired data")
