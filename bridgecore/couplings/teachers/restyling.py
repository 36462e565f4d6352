"""Restyling: an output's layout, in the look of a real input. For sides that look nothing alike."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bridgecore.batch import Batch
from bridgecore.couplings.teachers.base import Teacher
from bridgecore.modalities.domains import Direction
from bridgecore.pixels import luma, resize
from bridgecore.step import Step

PROBE_VALUES = 2**21


@dataclass(frozen=True)
class Restyling(Teacher, name="restyling"):
    """The output is filtered to the input side's spectrum. The pixels of a random real input are
    then sorted into that order of brightness. Blank areas, as at the edges, stay blank."""

    title = "restyling"
    takes = ("image",)

    def invent(self, step: Step, direction: Direction, batch: Batch) -> Tensor:
        loader, outputs = step.loader, batch.sides[direction.end]
        rows = step.rng.choice(loader.data.train.marginal(direction.start), len(outputs))
        donors = loader.batch({direction.start: rows}, step.rng).sides[direction.start]
        size = tuple(donors.shape[2:])

        def gains() -> Tensor:
            wanted, found = (
                _spectrum(
                    loader.probe(loader.data.train.marginal(s), s, PROBE_VALUES).sides[s], size
                )
                for s in direction.value
            )
            return wanted / (found + 1e-3 * found.mean() + 1e-9)

        with torch.autocast(step.device.type, enabled=False):
            layout, shown = _layout(outputs, size)
            filtered = torch.fft.rfft2(layout) * step.cached(("restyling", direction), gains)
            own, room = _layout(donors, size)
            layout = torch.where(shown, torch.fft.irfft2(filtered, size), own)
            old, new = (
                torch.where(room, each, -torch.inf).flatten(2).argsort(stable=True)
                for each in (own, layout)
            )
        pixels = donors.flatten(2)
        ordered = pixels.gather(2, old.expand_as(pixels))
        return pixels.scatter(2, new.expand_as(pixels), ordered).view(donors.shape)


def _layout(pictures: Tensor, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Standardised brightness, which is 0 where the picture is black; and where it is not."""
    grey = resize(luma(pictures), size)
    shown = (grey + 1).abs() > 0.01
    count = shown.sum((2, 3), keepdim=True).clamp(min=1)
    centred = (grey - (grey * shown).sum((2, 3), keepdim=True) / count) * shown
    return centred * (centred.square().sum((2, 3), keepdim=True) / count + 1e-6).rsqrt(), shown


def _spectrum(pictures: Tensor, size: tuple[int, ...]) -> Tensor:
    layout, shown = _layout(pictures, size)
    return (torch.fft.rfft2(layout).abs().square().mean(0) / (shown.float().mean() + 1e-6)).sqrt()
