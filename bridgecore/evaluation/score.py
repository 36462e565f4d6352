"""Scores any tool's outputs against their truths."""

from pathlib import Path
from typing import Any

import numpy as np

from bridgecore.data.domains import Domain, conform
from bridgecore.data.pairing import partners
from bridgecore.data.readers import Collection, open_collection, refuse_problems
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.evaluation.measures import (
    PAIRED,
    PICTURES_ONLY,
    UNPAIRED,
    Cloud,
    Tally,
    as_tensor,
    peak_of,
)
from bridgecore.metrics.catalogue import METRICS


def score(
    outputs: Path, truth: Path, names: list[str], size: int | None = None, peak: float | None = None
) -> dict[str, Any]:
    """Files match by name and arrays by row. `size` resizes the truths as `prepare` would."""
    for name in set(names) - {*PAIRED, *UNPAIRED}:
        raise unknown("metric", name, [*PAIRED, *UNPAIRED])
    made, real = open_collection(outputs), open_collection(truth, size)
    peak = peak or peak_of(batch for _, batch in real.read())
    tally = Tally(name for name in names if name in PAIRED)
    results: dict[str, float] = {}
    if tally.values:
        _compare(made, real, tally, peak)
        results |= tally.means()
    if distances := [name for name in names if name in UNPAIRED]:
        results |= _cloud(made, real, peak).distances(_cloud(real, real, peak), distances)
    refuse_problems(made, real)
    if len(results) < len(set(names)):
        raise BridgecoreError(f"{outputs}: too few samples to compare distributions")
    return {
        "metrics": {name: results[name] for name in names},
        "samples": len(made),
        "truths": len(real),
        "peak": peak,
        "protocol": {name: METRICS[name].protocol for name in names},
    }


def _compare(made: Collection, real: Collection, tally: Tally, peak: float) -> None:
    rows_of_truth = partners(made, real)
    for rows, outputs in made.read():
        if outputs.ndim < 3 and (wrong := set(PICTURES_ONLY) & set(tally.values)):
            raise BridgecoreError(
                f"{made.path}: {min(wrong)} needs pictures; try --metrics mse,swd"
            )
        done = 0
        for found, truths in real.read(rows_of_truth[rows]):
            part, label = outputs[done : done + len(found)], made.label(rows[done])
            if not real.problems:
                part, truths = _alike(part, truths, f"{label} against {real.label(found[0])}")
                if part.shape != truths.shape:
                    raise BridgecoreError(
                        f"{label} has shape {part.shape[1:]} but {real.label(found[0])} has"
                        f" {truths.shape[1:]}; --size resizes the truths"
                    )
                tally.add(as_tensor(part, peak), as_tensor(truths, peak))
            done += len(found)


def _cloud(collection: Collection, real: Collection, peak: float) -> Cloud:
    cloud, first = Cloud(len(collection)), next(real.read(), None)
    for rows, batch in collection.read() if first else ():
        assert first is not None
        cloud.add(as_tensor(_alike(batch, first[1][:1], collection.label(rows[0]))[0], peak))
    refuse_problems(collection, real)
    return cloud


def _alike(outputs: np.ndarray, truths: np.ndarray, where: str) -> tuple[np.ndarray, np.ndarray]:
    """Both in the truths' units. A grey file among colour ones counts as colour."""
    widest = max(truths, outputs, key=lambda batch: Domain("", batch.shape[1:]).channels)
    domain = Domain(truths.dtype.name, widest.shape[1:])
    try:
        return conform(outputs, domain), conform(truths, domain)
    except BridgecoreError as error:
        raise BridgecoreError(f"{where}: {error}") from error
