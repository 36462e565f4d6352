"""Fits a trained model's speckle and tones to the sensor's real pictures."""

import torch

from bridgecore.bridges.noise import StreamNoise
from bridgecore.model.translator import Translator
from bridgecore.networks.base import Given
from bridgecore.training.callbacks import Validation
from bridgecore.training.loader import Loader
from bridgecore.training.loop import Callback
from bridgecore.training.trainer import Trainer

PROBE_VALUES, BATCH = 2**22, 32
#: With this many held-out pairs, both sets can show the same scenes, which training never saw.
ENOUGH_PAIRS = 100


class SpeckleFitting(Callback):
    def __init__(self, validation: Validation) -> None:
        self.validation = validation

    @property
    def reserve(self) -> float:
        return 2 * self.validation.reserve

    def on_end(self, trainer: Trainer) -> None:
        fit_speckle(trainer.best, trainer.loader)


@torch.no_grad()
def fit_speckle(translator: Translator, loader: Loader) -> None:
    data, spec = loader.data, translator.spec
    for way in translator.directions:
        codec, size = translator.codec(way.end), spec.windows[way.end]
        if not (codec.speckle and codec.domain.sensor):
            continue
        if len(data.validation.pairs) >= ENOUGH_PAIRS:
            inputs = outputs = loader.probe(data.validation.pairs, None, PROBE_VALUES)
        else:
            inputs, outputs = (
                loader.probe(data.train.marginal(s), s, PROBE_VALUES) for s in way.value
            )
        given, real = inputs.given(way), codec.finish(outputs.sides[way.end], size)
        noise, made = StreamNoise(0, real.device), []
        for start in range(0, len(given.source), BATCH):
            part = Given(*(None if x is None else x[start : start + BATCH] for x in given))  # type: ignore[arg-type]
            sampled = translator.sample(way, part, spec.solver, spec.solver.steps, noise)
            made.append(codec.finish(sampled, size))
        # A window may lie anywhere in the field of view.
        inside = torch.from_numpy(codec.domain.sensor.inside(size) | (size != codec.domain.size))
        pictures = torch.cat(made)
        codec.speckle.fit(pictures, real, inside, noise(pictures[:, :1].contiguous()))
