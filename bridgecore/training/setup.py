"""Builds an untrained translator, fitted to the scale of the training data."""

import torch

from bridgecore.bridges.anchors import supports_linear_fit
from bridgecore.codecs.identity import IdentityCodec
from bridgecore.data.domains import Direction
from bridgecore.data.supervision import Rows, Supervision
from bridgecore.model.translator import Blueprint, Link, Translator, create_anchor
from bridgecore.objectives.feed import Feed, plan_windows
from bridgecore.training.recipe import Recipe

#: Values per side from which the anchors and spreads are estimated.
PROBE_VALUES = 2**22
SMALLEST_SPREAD = 0.01
UNPAIRED_SPREAD = {"image": 0.15, "vector": 0.5}


def fit_codecs(data: Supervision, rows: Rows) -> dict[str, IdentityCodec]:
    codecs = {side: IdentityCodec(domain) for side, domain in data.task.domains.items()}
    for side, codec in codecs.items():
        codec.fit(data.samples[side], rows.marginal("source" if side == "guide" else side))
    return codecs


def create_translator(recipe: Recipe, data: Supervision, seed: int) -> Translator:
    task, windows, pairs = data.task, plan_windows(data.task, recipe.crop), data.train.pairs
    # A pairs-only control must owe nothing to unpaired rows, not even its scaling.
    codecs = fit_codecs(data, data.train.pairs_only() if recipe.pairs_only else data.train)
    feed = Feed(data, {side: codec.encode for side, codec in codecs.items()}, windows, False)
    anchors, links = {}, {}
    for way in Direction:
        if len(pairs):
            probe = feed.probe(pairs, None, PROBE_VALUES, len(pairs)).sides
            start, end = probe[way.start], probe[way.end]
            linear = recipe.anchor == "linear" and supports_linear_fit(start, end)
            anchors[way] = create_anchor(task, way, linear)
            anchors[way].fit(start, end)
            least = SMALLEST_SPREAD
        else:  # all that is known is what the input's size and channels cannot carry
            end = feed.probe(data.train.marginal(way.end), way.end, PROBE_VALUES).sides[way.end]
            start, anchors[way] = create_anchor(task, way.opposite)(end), create_anchor(task, way)
            linear, least = False, UNPAIRED_SPREAD[task.kind]
        spread = float((end - anchors[way](start)).square().mean().sqrt())
        links[way.end] = Link(linear, max(spread, least))
    parts = (recipe.process, recipe.prediction, recipe.network, recipe.solver)
    with torch.random.fork_rng(devices=[]):  # layers initialise from the global generator
        torch.default_generator.manual_seed(seed)
        translator = Translator(Blueprint(task, *parts, links, windows))
    translator.codecs.update(codecs)
    for way, anchor in anchors.items():
        translator.bridge(way).anchor = anchor
    return translator
