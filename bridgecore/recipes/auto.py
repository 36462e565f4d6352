"""`auto`: `paired`, plus invented pairs for the unpaired samples, as far as they earn trust."""

from dataclasses import replace

from bridgecore.couplings.teachers.assignment import Assignment, ModelAssignment
from bridgecore.couplings.teachers.base import BackTranslation, Resampling, Teacher
from bridgecore.couplings.teachers.patches import PatchMatching
from bridgecore.couplings.teachers.restyling import Restyling
from bridgecore.couplings.trusted import Trusted
from bridgecore.data.supervision import Supervision
from bridgecore.modalities.domains import Direction
from bridgecore.recipes.paired import paired
from bridgecore.training.recipe import Recipe


def auto(data: Supervision) -> Recipe:
    recipe = paired(data)
    # No teacher can invent a guide.
    if "guide" in data.task.domains or not any(map(len, data.train.unpaired.values())):
        return recipe
    if data.task.modality.windowed:
        # Restyling keeps no tone, so it is for sides whose tones are known to be unrelated.
        unlike = [Restyling()] if data.task.sensors else [Resampling(), PatchMatching()]
        coupling = Trusted((*unlike, BackTranslation(steps=2)))
    elif not data.task.modality.tabular:
        specialists = (each() for each in Teacher.entries().values() if each.specialist)
        serving = [
            each for each in specialists if any(each.serves(data.task, w) for w in Direction)
        ]
        coupling = Trusted((*serving, BackTranslation(steps=1)))
    elif len(data.validation.pairs):
        coupling = Trusted((BackTranslation(), Assignment(), ModelAssignment()), pause=200)
    else:  # nothing could tell whether the model knows better than the assignment that taught it
        coupling = Trusted((Assignment(),), pause=200)
    return replace(recipe, terms={"pairs": replace(recipe.terms["pairs"], coupling=coupling)})
