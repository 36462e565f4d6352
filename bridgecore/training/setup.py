"""Builds an untrained translator, fitted to the scale of the training data."""

import numpy as np
import torch

from bridgecore.bridges.anchors import supports_linear_fit
from bridgecore.codecs.identity import IdentityCodec
from bridgecore.data.domains import SIDES, Direction
from bridgecore.data.supervision import Supervision
from bridgecore.model.translator import Blueprint, Link, Translator, create_anchor
from bridgecore.objectives.feed import Feed, plan_windows
from bridgecore.training.recipe import Recipe

#: Values per side from which the anchors and spreads are estimated.
PROBE_VALUES = 2**22
SMALLEST_SPREAD = 0.01


def create_translator(recipe: Recipe, data: Supervision, seed: int) -> Translator:
    task, windows = data.task, plan_windows(data.task, recipe.crop)
    # A pairs-only control must owe nothing to unpaired rows, not even its scaling.
    rows = data.train.pairs_only() if recipe.pairs_only else data.train
    codecs = {side: IdentityCodec(domain) for side, domain in task.domains.items()}
    for side, codec in codecs.items():
        codec.fit(data.samples[side], rows.marginal("source" if side == "guide" else side))
    feed = Feed(data, {side: codec.encode for side, codec in codecs.items()}, windows, False)
    largest = max(int(np.prod(windows[side])) * task.domains[side].channels for side in SIDES)
    probe = feed.pairs(rows.pairs[: max(16, PROBE_VALUES // largest)]).sides
    anchors, links = {}, {}
    for way in Direction:
        start, end = probe[way.start], probe[way.end]
        linear = recipe.anchor == "linear" and supports_linear_fit(start, end)
        anchors[way] = anchor = create_anchor(task, way, linear)
        anchor.fit(start, end)
        spread = float((end - anchor(start)).square().mean().sqrt())
        links[way.end] = Link(linear, max(spread, SMALLEST_SPREAD))
    parts = (recipe.process, recipe.prediction, recipe.network, recipe.solver)
    with torch.random.fork_rng(devices=[]):  # layers initialise from the global generator
        torch.default_generator.manual_seed(seed)
        translator = Translator(Blueprint(task, *parts, links, windows))
    translator.codecs.update(codecs)
    for way, anchor in anchors.items():
        translator.bridge(way).anchor = anchor
    return translator
