"""A store's test split, ready to measure any translation of it."""

import copy
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from bridgecore.data.resizing import holes
from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.controls import controls
from bridgecore.evaluation.measures import (
    MOST_POINTS,
    SampleMetrics,
    SetMetrics,
    as_tensor,
    means_of,
    usable,
)
from bridgecore.evaluation.peaks import Scale, scale_of
from bridgecore.metrics.catalogue import METRICS
from bridgecore.metrics.distribution import content_accuracy
from bridgecore.missing import is_missing, with_gaps
from bridgecore.modalities.domains import SIDES, Direction
from bridgecore.model.model import Model
from bridgecore.model.translator import TARGET
from bridgecore.settings import Choice

MOST_REFERENCE_PICTURES = 500
MOST_LABELLED = 50_000
#: Few steps and many, since a model can be right at one step count alone.
VECTOR_STEPS = (4, 40)
REAL, REDRAWN = "real targets", "second speckle draw"
#: Values on which quality is measured against the step count, and those counts.
CURVE_VALUES, CURVE_STEPS = 2**18, (1, 2, 4, 8, 16)
Scores = dict[str, float]


class Measured(Scores):
    """Scores, with the error of each test sample if there are truths."""

    errors: np.ndarray = np.empty(0)


def split_rows(
    store: Store, split: Split, direction: Direction, with_unchanged: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """A split's input rows, and their truths' rows, which are empty if it has no pairs."""
    pairs = store.pairs_in(split)
    simulation, conditions = store.about.simulation, store.about.conditions
    if simulation and simulation.unchanged in conditions and not with_unchanged:
        pairs = pairs[store.conditions[pairs[:, 0]] != conditions.index(simulation.unchanged)]
    if not len(pairs):
        return store.rows(direction.start, split), pairs[:, 0]
    return pairs[:, SIDES.index(direction.start)], pairs[:, SIDES.index(direction.end)]


def translate_rows(
    model: Model, store: Store, direction: Direction, rows: np.ndarray, steps: int, seed: int = 0
) -> np.ndarray:
    inputs = [store.values(side, rows) for side in store.about.task.inputs(direction)]
    return model.run(inputs, direction, steps, seed)


class Benchmark(Choice, name=TARGET, module="benchmarks"):
    """Scores outputs against the targets. A subclass serves the models whose aim has its name."""

    #: Whether to test simulated sources that equal their targets, where the identity is exact.
    with_unchanged: ClassVar[bool] = False
    #: The rows among the controls that bound what a model can reach, and are no rivals.
    ceilings: ClassVar[tuple[str, ...]] = (REAL, REDRAWN)
    #: Its own leading metrics, the first of which decides verdicts and the registry's gate.
    headlines: ClassVar[tuple[str, ...]] = ()
    #: A Jinja template for its own section of a report.
    section: ClassVar[Path | None] = None

    def __init__(
        self, store: Store, direction: Direction = Direction.FORWARD, extra: Iterable[str] = ()
    ) -> None:
        """`extra` names metrics beyond the usual ones, such as those that need weights."""
        self.store, self.direction, self.task = store, direction, store.about.task
        self.sources, self.targets = store.samples[direction.start], store.samples[direction.end]
        self.rows, self.truths = split_rows(store, Split.TEST, direction, self.with_unchanged)
        if not len(self.truths) and len(self.rows) < 2:
            raise BridgecoreError(
                "the store has too few test samples; prepare it with --test-source"
            )
        self.modality = self.targets.domain.modality
        self.sensor = self.task.domains[direction.end].sensor
        names = [*self.modality.metrics, *(self.sensor.metrics if self.sensor else ()), *extra]
        self.names, self.unavailable = usable(names, self.targets.domain)
        self.names += ["copies"] * ("nna" in self.names)
        self.real = self.truths if len(self.truths) else store.rows(direction.end, Split.TEST)
        # Outputs are compared with training targets. Their own truths would share their sampling
        # noise, and so make the distance look smaller than between two real samples.
        known = np.random.default_rng(0).permutation(store.rows(direction.end, Split.TRAIN))
        self.labelled = np.sort(known[:MOST_LABELLED])
        self.known = np.sort(
            known[: MOST_POINTS if self.modality.tabular else MOST_REFERENCE_PICTURES]
        )
        rows = dict(zip(direction.value, (self.rows, self.real), strict=True))
        self.scales = {side: self._scale(side, rows[side]) for side in SIDES}
        self.peak = {side: scale.peak for side, scale in self.scales.items()}

    def narrowed(self, count: int) -> Self:
        """The same on at most `count` evenly spaced test samples."""
        few = copy.copy(self)
        few.rows, few.truths, few.real = (
            rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]
            for rows in (self.rows, self.truths, self.real)
        )
        vars(few).pop("_real", None)
        return few

    def protocol(self) -> dict[str, Any]:
        about = self.store.about
        return {
            "direction": self.direction.label,
            "origin": about.origin,
            "simulated": about.simulated,
            "data_digest": self.store.digest,
            "test_samples": len(self.rows),
            "test_paired": bool(len(self.truths)),
            "test_overlap": about.test_overlap,
            "peak": self.peak[self.direction.end] if self.modality.pictorial else None,
            "unavailable": self.unavailable,
            "aim": self.name,
        }

    def measure_controls(self) -> dict[str, Scores]:
        """The controls' scores, and the real targets' as the ceiling and the floor."""
        results = {
            name: self.measure(
                control(self.store.values(self.direction.start, rows)) for rows in self._batches()
            )
            for name, control in controls(self.store, self.direction, self.known).items()
        }
        if len(self.real) and (scores := self._of_set(self._real, self.real)):
            if "histogram" in scores:
                scores |= self._reference.likeness(self._real)
            results[REAL] = scores
        if self.sensor and (redrawn := self.store.redrawn):
            rows = np.searchsorted(self.store.rows(self.direction.end, Split.TEST), self.truths)
            results[REDRAWN] = self.measure(map(redrawn.take, redrawn.batches(rows)))
        return results

    def measure_ceiling(self, model: Model) -> Scores:
        """The truths through the model's codec and back. Empty if that loses nothing."""
        if not (len(self.real) and model.translator.codec(self.direction.end).lossy):
            return {}
        batches = map(self._wanted, self.targets.batches(self.real))
        return self.measure((model.reconstruct(b, self.direction.end) for b in batches), self.real)

    def measure_model(
        self, model: Model, steps: Iterable[int] = (), seed: int = 0
    ) -> dict[int, Scores]:
        """Scores by step count, the model's default among them unless `steps` are given."""
        usual = {
            model.default_steps,
            model.mean_steps,
            model.draw_steps,
            *VECTOR_STEPS * self.task.modality.tabular,
        }
        counts = model.step_counts(steps or usual)
        return {count: self._measure_steps(model, count, seed) for count in counts}

    def against_steps(self, model: Model) -> dict[int, Scores]:
        """On a few test samples: their error, distance and seconds, by step count."""
        few = self.narrowed(min(max(2, CURVE_VALUES // self.targets[self.known[0]].size), 1000))
        few.names, few.real = [self.modality.error, *{"swd"} & set(self.names)], self.real[:0]
        curve = {}
        for steps in model.step_counts([*CURVE_STEPS, model.draw_steps]):
            start = time.perf_counter()
            outputs = [
                translate_rows(model, self.store, self.direction, rows, steps)
                for rows in few._batches()
            ]
            seconds = (time.perf_counter() - start) / len(few.rows)
            curve[steps] = few.measure(outputs) | {"seconds": seconds}
        return curve

    def controls_by_condition(self) -> dict[str, dict[str, Scores]]:
        """Per condition of the test set, where results are broken down so."""
        return {}

    def model_by_condition(self, model: Model, seed: int = 0) -> dict[str, Scores]:
        return {}

    def analyse(self, model: Model) -> tuple[Scores, dict[str, bytes]]:
        """Figures and PNGs of a model's inner workings, for the report's `section`."""
        return {}, {}

    def preview(self, model: Model) -> bytes | None:
        """A PNG of test samples, if the usual pictures do not suit this aim."""
        return None

    def _measure_steps(self, model: Model, steps: int, seed: int) -> Scores:
        back = self.direction.opposite
        # Between kinds of data the way back is barely trained, so a round trip says little.
        cycles = (
            steps == model.default_steps
            and not self.task.mixed
            and not (self.task.sensors and len(self.truths))  # both ways have truths of their own
            and len(self.task.inputs(back)) == 1
            and back in model.translator.directions
        )
        errors = SampleMetrics(["mse"] * cycles)

        def outputs() -> Iterator[np.ndarray]:
            for rows in self._batches():
                batch = translate_rows(model, self.store, self.direction, rows, steps, seed)
                if cycles:
                    home = model.run([batch], back, steps, seed)
                    if home.shape[1:] == tuple(self.sources.shapes[rows[0]]):
                        sources = self.store.values(back.end, rows)
                        errors.add(*(self._tensor(each, back.end) for each in (home, sources)))
                yield batch

        scores = self.measure(outputs())
        for error in errors.means().values():
            scores["cycle_mse"] = error
            if self._independent_error:
                scores["cycle_share"] = error / self._independent_error
        return scores

    def measure(self, outputs: Iterable[np.ndarray], wanted: np.ndarray | None = None) -> Scores:
        """Batches of outputs, against the test truths or the `wanted` rows."""
        own, end, black = wanted is None, self.direction.end, self.scales[self.direction.end].black
        wanted = self.truths if wanted is None else wanted
        paired, whole, done = (
            SampleMetrics(self.names, black),
            SetMetrics(len(self.rows), self.names, black),
            0,
        )
        for batch in outputs:
            part, values = slice(done, done + len(batch)), self._tensor(batch, end)
            whole.add(values)
            if len(wanted):
                truths = (
                    self.scored(self.rows[part], wanted[part])
                    if own
                    else self._wanted(wanted[part])
                )
                paired.add(values, self._tensor(truths, end))
            done += len(batch)
        each = paired.per_sample()
        scores = means_of(each) | self._of_set(whole, wanted)
        measured = Measured({name: scores[name] for name in METRICS if name in scores})
        if (errors := each.get(self.modality.error)) is not None:
            measured.errors = errors.view(done, -1).nanmean(1).numpy()
        return measured

    def scored(self, rows: np.ndarray, truths: np.ndarray) -> np.ndarray:
        """The truths of these inputs, missing too where `translate` leaves an output so."""
        start, end = (self.task.domains[side] for side in self.direction.value)
        values = self._wanted(truths)
        if (
            not self.task.modality.windowed
            or not start.gaps
            or not (end.nodata or values.dtype.kind == "f")
        ):
            return values
        gaps = holes(self.store.values(self.direction.start, rows), values.shape[1:3])
        gaps = is_missing(values) | (gaps[..., None] if end.tail else gaps)
        return with_gaps(np.ma.getdata(values), gaps)

    def _tensor(self, batch: np.ndarray, side: str) -> Tensor:
        return as_tensor(batch, self.peak[side], self.task.domains[side].kind)

    def _wanted(self, rows: np.ndarray) -> np.ndarray:
        return self.store.values(self.direction.end, rows, usual=True)

    def _of_set(self, whole: SetMetrics, truths: np.ndarray) -> Scores:
        scores = {}
        if (labels := self.store.labels.get(self.direction.end)) is not None and len(truths):
            known = as_tensor(self.targets.take(self.labelled))
            wanted, known_labels = (torch.from_numpy(labels[r]) for r in (truths, self.labelled))
            scores["accuracy"] = content_accuracy(whole.points(), wanted, known, known_labels)
        return (
            scores
            | whole.distances(self._reference)
            | (whole.likeness(self._real) if len(self.real) else {})
        )

    def _batches(self) -> Iterator[np.ndarray]:
        return self.sources.batches(self.rows)

    def _set_metrics(self, rows: np.ndarray, names: list[str]) -> SetMetrics:
        whole = SetMetrics(len(rows), names, self.scales[self.direction.end].black)
        for batch in self.targets.batches(rows):
            whole.add(self._tensor(self._wanted(batch), self.direction.end))
        return whole

    def _scale(self, side: str, rows: np.ndarray) -> Scale:
        if not (samples := self.store.samples[side]).domain.modality.pictorial:
            return Scale()
        rows = rows if len(rows) else self.store.rows(side, Split.TRAIN)
        return scale_of(
            lambda: (self.store.values(side, r) for r in samples.batches(rows)), len(rows)
        )

    @cached_property
    def _reference(self) -> SetMetrics:
        return self._set_metrics(self.known, ["histogram"] * ("histogram" in self.names))

    @cached_property
    def _real(self) -> SetMetrics:
        return self._set_metrics(self.real, self.names)

    @cached_property
    def _independent_error(self) -> float:
        """The mean squared difference between two test sources, which is twice their variance."""
        if not self.sources.uniform or len(self.rows) < 2:
            return 0.0
        rows = self.rows[: None if self.modality.tabular else MOST_REFERENCE_PICTURES // 5]
        values = self._tensor(self.store.values(self.direction.start, rows), self.direction.start)
        spread = (values - values.nanmean(0)).square().nanmean()
        return 2 * float(spread) * len(rows) / (len(rows) - 1)


def check_fit(model: Model, store: Store) -> None:
    """Refuse a store whose samples the model cannot have been made for."""
    ours, theirs = (
        ", ".join(f"{side} {domain}" for side, domain in task.domains.items())
        + f", scale {'×'.join(map(str, task.scale(Direction.FORWARD)))}" * task.modality.windowed
        for task in (model.task, store.about.task)
    )
    if ours != theirs:
        raise BridgecoreError(f"the model is for {ours}, but the store has {theirs}")
    for side, domain in model.task.domains.items():
        if (own := domain.schema) and (other := store.about.task.domains[side].schema):
            for one, two in zip(own.channels, other.channels, strict=True):
                if one != two:
                    raise BridgecoreError(
                        f"the model's {side} has '{one}' where the store has '{two}'"
                    )
