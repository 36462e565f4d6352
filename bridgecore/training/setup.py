"""Builds an untrained translator, fitted to the scale of the training data."""

from dataclasses import replace

import torch

from bridgecore.bridges.anchors import Anchor, supports_linear_fit
from bridgecore.codecs.bounds import fit_bounds
from bridgecore.codecs.scaling import fit_scaling
from bridgecore.data.supervision import Supervision
from bridgecore.modalities.domains import Direction
from bridgecore.model.translator import TARGET, BridgeSpec, ModelSpec, Translator, latent_anchor
from bridgecore.training.estimating import Estimates
from bridgecore.training.loader import Loader
from bridgecore.training.recipe import Recipe

#: Values per side from which the anchors and spreads are estimated.
PROBE_VALUES = 2**22
SMALLEST_SPREAD = 0.01
#: Learnt latents have unit size, and where they will lie cannot be measured in advance.
LEARNT_SPREAD = 1.0


def create_translator(
    recipe: Recipe,
    data: Supervision,
    seed: int,
    device: torch.device,
    estimates: Estimates | None = None,
) -> Translator:
    task, windows = data.task, data.task.windows(recipe.crop)
    estimates = estimates or Estimates()
    rows = recipe.sees(data).without(estimates.foreign)
    with torch.random.fork_rng(devices=[]):  # layers initialise from the global generator
        torch.default_generator.manual_seed(seed)
        codecs = recipe.codecs.create(task, windows)
        for side, codec in codecs.items():
            fit_scaling(codec.to(device).scaling, data, rows, side)
            seen = data.revealed.marginal("source" if side == "guide" else side)
            codec.familiarity.fit(data.samples[side], seen, codec.scaling)
        loader = Loader(data, codecs, windows, flip=False)
        anchored = [way for way in recipe.ways if way.end not in estimates.fitted]
        fits = {way: _fit_bridge(recipe, loader, way, device) for way in anchored}
        bridges = {way.end: fits[way][1] if way in fits else BridgeSpec() for way in recipe.ways}
        if recipe.ensemble:
            bridges = {
                way.end: replace(
                    bridges[way.end],
                    linear=False,
                    members=recipe.ensemble.members(way, recipe.ways, data),
                )
                for way in recipe.ways
            }
        parts = (recipe.process, recipe.prediction, recipe.network, recipe.solver)
        spec = ModelSpec(
            task,
            *parts,
            recipe.codecs,
            recipe.refiner,
            recipe.guide,
            recipe.aim,
            bridges,
            windows,
            recipe.overview,
            recipe.crop is None,
            recipe.bounds,
            recipe.output,
        )
        translator = Translator(spec, codecs, estimates.fitted)
    for side in bridges if recipe.bounds and recipe.aim == TARGET else ():
        # A new picture may well be brighter than any so far.
        usual = not task.domains[side].modality.tabular
        ends = estimates.open_ends.get(side, (usual, usual))
        bounds = fit_bounds(data.samples[side], task.domains[side], rows.marginal(side), ends)
        codecs[side].scaling.bounds.copy_(torch.from_numpy(bounds))
    for way, (anchor, _) in () if recipe.ensemble else fits.items():
        translator.bridge(way).anchor = anchor
    return translator.to(device)


def _fit_bridge(
    recipe: Recipe, loader: Loader, way: Direction, device: torch.device
) -> tuple[Anchor, BridgeSpec]:
    rows, given, wanted = loader.data.train, loader.codecs[way.start], loader.codecs[way.end]
    if recipe.codecs.learnt:
        return latent_anchor(given, wanted), BridgeSpec(False, LEARNT_SPREAD)
    if len(rows.pairs):
        probe = loader.probe(rows.pairs, None, PROBE_VALUES, len(rows.pairs)).sides
        start, end = given.encode(probe[way.start]), wanted.encode(probe[way.end])
        linear = recipe.anchor == "linear" and supports_linear_fit(start, end)
        anchor, least = latent_anchor(given, wanted, linear).to(device), SMALLEST_SPREAD
        anchor.fit(start, end)
    else:  # all that is known is what the input's size and channels cannot carry
        end = wanted.encode(
            loader.probe(rows.marginal(way.end), way.end, PROBE_VALUES).sides[way.end]
        )
        start, anchor = latent_anchor(wanted, given)(end), latent_anchor(given, wanted)
        linear, least = False, loader.data.task.modality.unpaired_spread
    spread = float((end - anchor(start)).square().mean().sqrt())
    return anchor, BridgeSpec(linear, max(spread, least))
