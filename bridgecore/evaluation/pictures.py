"""What only an ensemble is measured by: its own simple candidates, and the band of its draws."""

import copy

import numpy as np
import torch

from bridgecore.estimates.pictures.ensemble import CANDIDATES, LOCAL, PAIRS, UNPAIRED
from bridgecore.estimates.pictures.spread import DRAWS
from bridgecore.evaluation.benchmark import Benchmark, Scores, translate_rows
from bridgecore.evaluation.rivals import PAIRS_ALONE
from bridgecore.metrics.regression import BAND
from bridgecore.missing import as_floats
from bridgecore.model.model import Model

LOCAL_MAP = "map of local features"
#: The band is measured on at most this many test pictures and values, and never on larger pictures.
BAND_PICTURES, BAND_VALUES = 24, 2**21


def _applies(benchmark: Benchmark, model: Model) -> bool:
    return (
        bool(model.translator.ensembles and len(benchmark.truths)) and type(benchmark) is Benchmark
    )


def measure_candidates(benchmark: Benchmark, model: Model) -> dict[str, Scores]:
    """Its map of local features alone; and if it had unpaired pictures, its pairs' network."""
    if not _applies(benchmark, model):
        return {}
    way, found = benchmark.direction, {}
    single = Model(copy.deepcopy(model.translator), model.lineage)
    ensemble, names = single.translator.ensemble(way), {LOCAL_MAP: LOCAL}
    if UNPAIRED in ensemble.members:
        names[PAIRS_ALONE] = PAIRS
    for title, name in names.items():
        ensemble.weights.copy_(torch.eye(len(CANDIDATES))[CANDIDATES.index(name)])
        batches = benchmark.sources.batches(benchmark.rows)
        found[title] = benchmark.measure(
            translate_rows(single, benchmark.store, way, rows, 1) for rows in batches
        )
    return found


def measure_pixel_band(benchmark: Benchmark, model: Model, seed: int = 0) -> Scores:
    """The 5–95% band of its draws, value by value."""
    if not _applies(benchmark, model):
        return {}
    largest = int(benchmark.targets.shapes[benchmark.truths].prod(1).max())
    if not (count := min(BAND_PICTURES, BAND_VALUES // largest)):
        return {}
    few, way, parts = benchmark.narrowed(count), benchmark.direction, []
    for rows, truths in zip(few.rows[:, None], few.truths[:, None], strict=True):
        inputs = [few.store.values(side, rows) for side in few.task.inputs(way)]
        draws, truth = model.run(inputs, way, None, seed, DRAWS)[0], few.scored(rows, truths)
        if draws.shape[1:] == truth.shape[1:]:
            values = np.r_[np.quantile(draws.astype(float), BAND, 0), as_floats(truth)]
            parts.append(values[:, ~np.isnan(values).any(0)] / few.peak[way.end])
    if not sum(part.size for part in parts):
        return {}
    low, high, truths = np.concatenate(parts, 1)
    inside, deviation = (low <= truths) & (truths <= high), max(float(truths.std()), 1e-12)
    return {"coverage": float(inside.mean()), "band": float((high - low).mean()) / deviation}
