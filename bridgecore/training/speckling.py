"""Fits a trained model's speckle and tones to the real sonar pictures."""

import torch

from bridgecore.bridges.noise import StreamNoise
from bridgecore.model.translator import Translator
from bridgecore.networks.base import Given
from bridgecore.objectives.feed import Feed

PROBE_VALUES, BATCH = 2**22, 32
#: With this many held-out pairs, both sets can show the same scenes, which training never saw.
ENOUGH_PAIRS = 100


@torch.no_grad()
def fit_speckle(translator: Translator, feed: Feed) -> None:
    data, plan = feed.data, translator.blueprint
    for way in translator.directions:
        codec, size = translator.codec(way.end), plan.windows[way.end]
        if not (codec.speckle and codec.domain.fan):
            continue
        if len(data.validation.pairs) >= ENOUGH_PAIRS:
            inputs = outputs = feed.probe(data.validation.pairs, None, PROBE_VALUES)
        else:
            inputs, outputs = (
                feed.probe(data.train.marginal(s), s, PROBE_VALUES) for s in way.value
            )
        given, real = inputs.given(way), codec.finish(outputs.sides[way.end], size)
        noise, made = StreamNoise(0, real.device), []
        for start in range(0, len(given.source), BATCH):
            part = Given(*(None if x is None else x[start : start + BATCH] for x in given))  # type: ignore[arg-type]
            sampled = translator.sample(way, part, plan.solver, plan.solver.steps, noise)
            made.append(codec.finish(sampled, size))
        # A window may lie anywhere in the fan.
        inside = torch.from_numpy(codec.domain.fan.inside(size) | (size != codec.domain.size))
        pictures = torch.cat(made)
        codec.speckle.fit(pictures, real, inside, noise(pictures[:, :1].contiguous()))
