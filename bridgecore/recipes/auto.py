"""`auto`: `paired`, plus invented pairs for the unpaired samples, as far as they earn trust."""

from dataclasses import replace

from bridgecore.data.domains import Direction
from bridgecore.data.supervision import Supervision
from bridgecore.objectives import (
    Assignment,
    BackTranslation,
    ModelAssignment,
    PatchMatching,
    Rendering,
    Resampling,
    Restyling,
    Trusted,
)
from bridgecore.recipes.paired import paired
from bridgecore.training.recipe import Recipe


def auto(data: Supervision) -> Recipe:
    recipe = paired(data)
    # No teacher can invent a guide.
    if "guide" in data.task.domains or not any(map(len, data.train.unpaired.values())):
        return recipe
    if data.task.kind == "image":
        # Restyling keeps no tone, so it is for sides whose tones are known to be unrelated.
        unlike = [Restyling()] if data.task.sonar else [Resampling(), PatchMatching()]
        coupling = Trusted((*unlike, BackTranslation(steps=2)))
    elif data.task.kind == "mixed":
        renders = any(Rendering().serves(data.task, way) for way in Direction)
        coupling = Trusted((*[Rendering()] * renders, BackTranslation(steps=1)))
    elif len(data.validation.pairs):
        coupling = Trusted((BackTranslation(), Assignment(), ModelAssignment()), pause=200)
    else:  # nothing could tell whether the model knows better than the assignment that taught it
        coupling = Trusted((Assignment(),), pause=200)
    return replace(recipe, terms={"pairs": replace(recipe.terms["pairs"], coupling=coupling)})
