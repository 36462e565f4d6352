"""On pictures with pairs, `auto` and `paired` are an ensemble, and a bridge from it."""

from dataclasses import replace
from typing import Any

import numpy as np

from bridgecore.bridges.solvers import Leap
from bridgecore.couplings.ensemble import Estimated, Mixture
from bridgecore.data.registration import are_foreign, edge_agreement, keeps_colours, sideways_share
from bridgecore.data.supervision import Supervision
from bridgecore.errors import BridgecoreError
from bridgecore.losses.regression import Regression
from bridgecore.losses.sharpness import Sharpness
from bridgecore.modalities.domains import Direction
from bridgecore.networks.unet import UNet
from bridgecore.optimiser import Optimisation
from bridgecore.recipes.sizing import on_gpu
from bridgecore.scenes import SURVEY_SIDE
from bridgecore.training.ensemble.scoring import hold_out
from bridgecore.training.ensemble.stages import VISITS, Ensembling
from bridgecore.training.loop import Budget
from bridgecore.training.recipe import Recipe
from bridgecore.training.terms import Term

FEWEST_PAIRS, MOST_CHANNELS = 2, 16
#: The least `edge_agreement` of registered pairs.
REGISTERED = 0.025
#: From this `sideways_share`, flipped pairs would teach the opposite shift.
SHIFTED = 0.1
#: Where pairs keep their colours, this many over their count are drawn with shuffled channels.
SHUFFLED = 4
PATIENCE = 500
#: About what a step takes, to size a run that has a budget of steps.
STEP_SECONDS = 0.025
#: A shorter run fetches no pretrained weights, and smaller pictures try no head on them.
PRETRAINED_SECONDS, HEAD_SIDE = 30, 64
#: Per second of the budget, matches are sought for inputs of this many pixels.
MATCHING = 2**15
#: From budgets in seconds, to the bridge's share.
BRIDGE = ((120, 600), (0.08, 0.55))
#: Likewise to the reverse direction's share, where it invents sources. A poor teacher does harm.
TEACHER = ((60, 120, 240), (0.15, 0.1, 0.05))
#: A second network does harm unless there is time for this many steps, or the pairs are so few that
#: the first has seen this many windows of each.
FEWEST_STEPS, EXHAUSTED = 600, 3000
#: Foreign pictures teach little, so they wait for this many windows of each pair.
BEFORE_FOREIGN = 5000
#: The overrides that an ensemble can follow. Any other asks for a part that it does not have.
_FOLLOWED = (
    *("ensemble", "optimiser", "batch", "crop", "flip", "averaging", "precision", "directions"),
    *("patience", "output", "pacing", "bounds", "terms.pairs.batch", "terms.draws"),
    *(f"terms.pairs.coupling.{key}" for key in ("invented", "labelled", "matched", "shuffled")),
    *(f"network.{key}" for key in ("width", "depth", "patch", "multipliers")),
)


def allows_ensemble(overrides: dict[str, Any], data: Supervision) -> bool:
    """A sensor's speckle and simulated sources need the plain bridge."""
    task = data.task
    if (
        not task.modality.windowed
        or task.sensors
        or data.simulation
        or len(data.revealed.pairs) < FEWEST_PAIRS
    ):
        return False
    if max(domain.channels for domain in task.domains.values()) > MOST_CHANNELS:
        return False
    if any(overrides.get(key, "") in (None, "null") for key in ("ensemble", "crop")):
        return False
    return all(any(f"{key}.".startswith(f"{own}.") for own in _FOLLOWED) for key in overrides)


def from_ensemble(base: Recipe, budget: Budget, data: Supervision) -> Recipe:
    """The network grows with the time, as far as there are pixels to learn from."""
    task, seconds = data.task, budget.seconds or STEP_SECONDS * (budget.steps or 0)
    target = task.domains["target"]
    # A much enlarged source holds no fine detail, so larger blocks lose nothing.
    patch = 4 if min(task.scale(Direction.FORWARD)) >= 4 and min(target.size) >= 64 else 2
    pixels = data.samples["target"].shapes[data.revealed.pairs[:, 1], :2].prod(1).sum()
    width = (
        32
        + 16 * (patch > 2)
        + 16 * sum(seconds >= s and pixels >= p for s, p in ((400, 2e6), (1000, 2e7)))
    )
    width = max(width, 16 * -(-target.channels * patch**2 // 16))
    network, batch, window = UNet(patch=patch, width=width, multipliers=(1, 1.5, 2)), 12, 20 * patch
    if patch > 2:
        batch = 8
    if on_gpu():
        network = replace(network, width=2 * width, multipliers=(1, 1.5, 2, 3), depth=2)
        batch, window = 32, 2 * window
    # Small pictures whose sides do not line up must be seen whole.
    if (
        window < (whole := max(target.size)) <= (base.crop or 0)
        and edge_agreement(data) < REGISTERED
    ):
        batch, window = max(4, batch * window**2 // whole**2), whole
        network = replace(network, multipliers=(1, 1.5, 2, 3))
    windows = FEWEST_STEPS * batch // len(hold_out(data).train.pairs)
    settings = Ensembling(
        unpaired=not base.pairs_only,
        fewest_windows=int(np.clip(windows, VISITS, EXHAUSTED)),
        window=window,
        bridge_window=(32 + 8 * patch) * (1 + on_gpu()),
        matching=int(MATCHING * seconds / np.minimum(target.size, SURVEY_SIDE).prod()),
        bridge=round(float(np.interp(seconds, *BRIDGE)), 3),
    )
    inventing = len(data.revealed.unpaired["target"]) > 0
    if settings.unpaired and are_foreign(data, "target" if inventing else "source"):
        settings = replace(settings, fewest_windows=BEFORE_FOREIGN)
    elif settings.unpaired and inventing and "guide" not in task.domains:
        settings = replace(settings, reverse=round(float(np.interp(seconds, *TEACHER)), 3))
    if seconds < PRETRAINED_SECONDS:
        settings = replace(settings, features=None, perceptual=None)
    if min(task.domains["source"].size) < HEAD_SIDE:
        settings = replace(settings, features=None)
    shuffled = round(min(1, SHUFFLED / len(data.revealed.pairs)), 3)
    shuffled *= "guide" not in task.domains and keeps_colours(data)
    return replace(
        base,
        ensemble=settings,
        network=network,
        solver=Leap(),
        terms={
            "pairs": Term(Regression(), Mixture(shuffled=shuffled), batch),
            "draws": Term(Sharpness(), Estimated(), max(4, batch // 3)),
        },
        optimiser=Optimisation(lr=5e-3, muon=True, weight_decay=0.05, warmup=20),
        averaging=8.0,
        flip=sideways_share(data) < SHIFTED,
        pacing=False,
        patience=PATIENCE,
    )


def check_ensemble(recipe: Recipe, allowed: bool) -> None:
    """Its parts work only together, and only as `from_ensemble` sets them."""
    own = {"pairs": (Regression, Mixture), "draws": (Sharpness, Estimated)}
    found = {name: (type(t.objective), type(t.coupling)) for name, t in recipe.active_terms.items()}
    parts = {part for each in own.values() for part in each}
    stray = recipe.ensemble or any(parts & set(each) for each in found.values())
    if found != own if allowed else stray:
        raise BridgecoreError(
            "an ensemble needs pictures, 2 pairs, and its own terms 'pairs' and 'draws', which need"
            " an ensemble; the methods auto and paired set these"
        )
