"""Measures fusions against the clean target and the guide, for each condition of the test set."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bridgecore.data.store import Store
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.evaluation.benchmark import Benchmark, Scores
from bridgecore.evaluation.measures import SetMetrics, as_tensor, usable
from bridgecore.evaluation.previews import png, tiled
from bridgecore.metrics.image import grey_levels
from bridgecore.modalities.domains import Direction
from bridgecore.model.model import Model
from bridgecore.pixels import filled, luma, resize
from bridgecore.tasks.fusion.attention import watch_attention
from bridgecore.tasks.fusion.classical import dark_channel_dehaze, pyramid_fusion
from bridgecore.tasks.fusion.metrics import FUSION, SMALLEST_SIDE
from bridgecore.tasks.fusion.simulations import CLEAR

COLUMNS = 4
FRECHET = ("fid", "fd_tv")
REFERENCE = "fusion of clean inputs"
BLANKED = "guide blanked"
#: From the source, the guide and the clean target, a fusion. All have a peak of 1.
Fuser = Callable[[Tensor, Tensor, Tensor], Tensor]
CONTROLS: dict[str, Fuser] = {
    "the input": lambda hazy, guide, _: hazy,
    "average of the inputs": lambda hazy, guide, _: (hazy + luma(guide)) / 2,
    "fusion without dehazing": lambda hazy, guide, _: pyramid_fusion(hazy, guide),
    "dark channel, then fusion": lambda hazy, guide, _: pyramid_fusion(
        dark_channel_dehaze(hazy), guide
    ),
    REFERENCE: lambda _, guide, clean: pyramid_fusion(clean, guide),
}


class FusionMetrics:
    """Fusion metrics over `count` pictures, which arrive in batches with a peak of 1."""

    def __init__(self, names: Iterable[str], count: int) -> None:
        names = list(names)
        for name in set(names) - {*FUSION, *FRECHET}:
            raise unknown("fusion metric", name, [*FUSION, *FRECHET])
        self.values: dict[str, list[Tensor]] = {name: [] for name in names if name in FUSION}
        frechet = [name for name in names if name in FRECHET]
        self.sets = [SetMetrics(count, frechet) for _ in range(3 * bool(frechet))]

    def add(self, fused: Tensor, first: Tensor, second: Tensor) -> None:
        if min(fused.shape[2:]) < (least := SMALLEST_SIDE if "vif" in self.values else 2):
            raise BridgecoreError(f"these fusion metrics need at least {least} pixels a side")
        grey = [grey_levels(each) for each in (fused, first, second)]
        for name, values in self.values.items():
            values.append(FUSION[name](*grey))
        for whole, pictures in zip(self.sets, grey, strict=False):
            whole.add(pictures / 255)

    def means(self) -> Scores:
        scores = {name: float(torch.cat(values).mean()) for name, values in self.values.items()}
        return scores | _mean([self.sets[0].likeness(real) for real in self.sets[1:]])


class FusionBenchmark(Benchmark, name="fusion"):
    """A model that does not fuse is followed by pyramid fusion: the learnt two-stage control."""

    with_unchanged = True
    ceilings, headlines = (REFERENCE,), ("cc", "vif", "qabf")
    section = Path(__file__).with_name("section.html")

    def __init__(
        self, store: Store, direction: Direction = Direction.FORWARD, extra: Iterable[str] = ()
    ) -> None:
        if direction is Direction.REVERSE:
            raise BridgecoreError("a fusion has no reverse direction")
        super().__init__(store)
        if not self.task.modality.windowed or "guide" not in store.samples or not len(self.truths):
            raise BridgecoreError("measuring a fusion needs test pairs of pictures, with guides")
        FusionMetrics(extra := list(extra), 1)  # refuses other names before any weights are fetched
        found, self.unavailable = usable([n for n in extra if n in FRECHET], self.targets.domain)
        self.names, self.peak["guide"] = [*FUSION, *found], self._scale("guide", self.rows).peak
        labels = store.conditions[self.rows] if store.about.conditions else np.zeros(len(self.rows))
        self.conditions = {
            name: np.flatnonzero(labels == number)
            for number, name in enumerate(store.about.conditions or ["all"])
        }
        self._measured: dict[str, dict[str, Scores]] = {}
        self._models = WeakKeyDictionary[Model, dict[tuple[int, int], dict[str, Scores]]]()

    def narrowed(self, count: int) -> Self:
        few = super().narrowed(count)
        few.conditions, few._measured = {"all": np.arange(len(few.rows))}, {}
        few._models = WeakKeyDictionary()
        return few

    def analyse(self, model: Model) -> tuple[Scores, dict[str, bytes]]:
        found = watch_attention(model, self.store, self.rows)
        return (found.stability, {"attention": found.maps}) if found else ({}, {})

    def measure_controls(self) -> dict[str, Scores]:
        return {
            name: self._overall(self._by_condition(name, fuse)) for name, fuse in CONTROLS.items()
        }

    def measure_model(
        self, model: Model, steps: Iterable[int] = (), seed: int = 0
    ) -> dict[int, Scores]:
        return {
            k: self._overall(self._of_model(model, k, seed)) for k in steps or [model.default_steps]
        }

    def measure_ceiling(self, model: Model) -> Scores:
        return {}

    def controls_by_condition(self) -> dict[str, dict[str, Scores]]:
        scores = {name: self._by_condition(name, fuse) for name, fuse in CONTROLS.items()}
        return {each: {name: scores[name][each] for name in CONTROLS} for each in self.conditions}

    def model_by_condition(self, model: Model, seed: int = 0) -> dict[str, Scores]:
        """At the default steps. The last condition is repeated with a blank guide."""
        last, blind = (
            list(self.conditions)[-1],
            self.fuser(model, model.default_steps, seed, blank=True),
        )
        scores = self._of_model(model, model.default_steps, seed)
        return scores | {f"{last}, {BLANKED}": self._score(blind, self.conditions[last])}

    def fuser(
        self, model: Model, steps: int, seed: int = 0, blank: bool = False
    ) -> Callable[[int], Tensor]:
        """From a position in the test set to the model's fusion."""

        def fuse(position: int) -> Tensor:
            source, guide = (
                self.store.values(s, self.rows[[position]]) for s in ("source", "guide")
            )
            guide = np.full(guide.shape, np.nanmean(guide), guide.dtype) if blank else guide
            output = model.run([source, guide], Direction.FORWARD, steps, seed)
            fused = as_tensor(output, self.peak["target"])
            hint = resize(filled(as_tensor(guide, self.peak["guide"])), tuple(fused.shape[2:]))
            return fused if model.aim == self.name else pyramid_fusion(fused, hint)

        return fuse

    def preview(self, model: Model) -> bytes:
        """Evenly spaced scenes, one per condition in turn, above the strongest controls."""
        conditions = list(self.conditions.values())
        chosen = [conditions[k % len(conditions)] for k in range(COLUMNS)]
        positions = [rows[k * len(rows) // COLUMNS] for k, rows in enumerate(chosen)]
        inputs = [self.pictures(position) for position in positions]
        lines = {
            "input": [each[0] for each in inputs],
            "guide": [each[1] for each in inputs],
            "output": list(map(self.fuser(model, model.default_steps), positions)),
            **{name: [CONTROLS[name](*each) for each in inputs] for name in list(CONTROLS)[-2:]},
            "clean target": [each[2] for each in inputs],
        }
        return png(
            tiled({title: list(map(_shown, each)) for title, each in lines.items()}, (2.9, 1.9))
        )

    def pictures(self, position: int) -> tuple[Tensor, Tensor, Tensor]:
        """A test sample's source, guide and clean target, at the target's size."""
        rows = {"source": self.rows, "guide": self.rows, "target": self.truths}
        hazy, guide, clean = (
            filled(as_tensor(self.store.values(side, each[[position]]), self.peak[side]))
            for side, each in rows.items()
        )
        size = tuple(clean.shape[2:])
        return resize(hazy, size), resize(guide, size), clean

    def _of_model(self, model: Model, steps: int, seed: int) -> dict[str, Scores]:
        measured = self._models.setdefault(model, {})
        if (key := (steps, seed)) not in measured:
            fuse = self.fuser(model, steps, seed)
            measured[key] = {
                name: self._score(fuse, rows) for name, rows in self.conditions.items()
            }
        return measured[key]

    def _by_condition(self, name: str, fuse: Fuser) -> dict[str, Scores]:
        if name not in self._measured:
            score = partial(self._score, lambda position: fuse(*self.pictures(position)))
            self._measured[name] = {each: score(rows) for each, rows in self.conditions.items()}
        return self._measured[name]

    def _score(self, fuse: Callable[[int], Tensor], positions: np.ndarray) -> Scores:
        metrics = FusionMetrics(self.names, len(positions))
        for position in positions:
            _, guide, clean = self.pictures(position)
            metrics.add(fuse(position), clean, guide)
        return metrics.means()

    def _overall(self, scores: dict[str, Scores]) -> Scores:
        return _mean([row for name, row in scores.items() if name != CLEAR])


def _shown(picture: Tensor) -> Image.Image:
    planes = picture[0] if picture.shape[1] == 3 else luma(picture)[0].expand(3, -1, -1)
    shown = Image.fromarray((255 * planes.clamp(0, 1)).round().byte().movedim(0, -1).numpy())
    shown.thumbnail((350, 230))
    return shown


def _mean(rows: list[Scores]) -> Scores:
    return {name: fmean(row[name] for row in rows) for name in (rows[0] if rows else ())}
