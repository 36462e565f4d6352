"""Applies a user's overrides to a method's recipe, and refits what depends on them."""

from dataclasses import replace
from typing import Any

from bridgecore.couplings.base import Independent, Pairs
from bridgecore.data.supervision import Supervision
from bridgecore.errors import BridgecoreError
from bridgecore.losses.latent import Reconstruction
from bridgecore.modalities.domains import MOST_UNREGISTERED, SIDES
from bridgecore.networks.unet import UNet
from bridgecore.recipes.sizing import size_for
from bridgecore.settings import override
from bridgecore.training.recipe import PRETRAINING, Recipe
from bridgecore.training.terms import Term

#: The share of the budget that trains codecs first, for a method that would not train them.
PRETRAINING_SHARE = 0.4


def customised(base: Recipe, overrides: dict[str, Any], data: Supervision) -> Recipe:
    """The key `codec` stands for both `codecs.source` and `codecs.target`."""
    both = {key: value for key, value in overrides.items() if key.split(".")[0] == "codec"}
    changes = {f"codecs.{s}{k.removeprefix('codec')}": v for k, v in both.items() for s in SIDES}
    changes |= {key: value for key, value in overrides.items() if key not in both}
    if any(key.split(".")[0] == "solver" for key in changes):
        base = replace(base, pacing=False)
    chosen = {key: value for key, value in changes.items() if key.split(".")[0] == "codecs"}
    codecs = override(base, chosen).codecs.pinned()
    if codecs != base.codecs:
        size = size_for(data.task, codecs)
        if type(base.network) is UNet:
            base = replace(
                base, network=replace(size.network, conditional=base.network.conditional)
            )
        if codecs.learnt and not any(t.objective.trains_codecs for t in base.terms.values()):
            coupling = Pairs() if base.pairs_only else Independent()
            first = Term(Reconstruction(), coupling, size.batch, phase=PRETRAINING)
            base = replace(
                base, terms=base.terms | {"codecs": first}, pretraining=PRETRAINING_SHARE
            )
    recipe = replace(override(base, changes), codecs=codecs)
    spaces = codecs.spaces(data.task, data.task.windows(recipe.crop))
    if (axes := len(spaces["target"].size)) not in recipe.network.axes:
        kind = {0: "vectors", 1: "sequences", 2: "pictures", 3: "volumes"}[axes]
        raise BridgecoreError(f"network '{recipe.network.name}' does not take {kind}")
    if recipe.overview and (
        recipe.overview < 1 or not data.task.modality.windowed or codecs.frozen
    ):
        raise BridgecoreError("overview must be 0, or at least 1 on pictures with no frozen codec")
    if recipe.prediction.outputs > 1 and not recipe.network.several_outputs:
        raise BridgecoreError(f"prediction '{recipe.prediction.name}' needs a U-Net")
    recipe.network.check(data.task, recipe.crop)
    if recipe.crop is None and data.task.modality.windowed:
        _check_whole(data)
    if not recipe.phases:
        raise BridgecoreError("phases must name at least one phase")
    return recipe


def _check_whole(data: Supervision) -> None:
    for side, samples in data.samples.items():
        if not samples.uniform or max(samples.domain.size) > MOST_UNREGISTERED:
            raise BridgecoreError(
                f"this method reads pictures whole, so the {side} needs one size, of at most"
                f" {MOST_UNREGISTERED} pixels a side; prepare with --size"
            )
