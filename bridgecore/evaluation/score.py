"""Scores any tool's outputs against their truths."""

from pathlib import Path
from typing import Any

import numpy as np

from bridgecore.data.domains import Domain, conform
from bridgecore.data.pairing import partners
from bridgecore.data.readers import Collection, open_collection, refuse_problems
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.measures import PAIRED, Cloud, Tally, as_tensor, peak_of, usable
from bridgecore.metrics.catalogue import METRICS

DEFAULTS = {"vector": ["r2", "mse"], "voxels": ["iou", "chamfer"]} | {
    kind: ["psnr", "ssim"] for kind in ("image", "views")
}


def score(
    outputs: Path, truth: Path, names: list[str], size: int | None = None, peak: float | None = None
) -> dict[str, Any]:
    """Files match by name and arrays by row. `size` resizes the truths as `prepare` would."""
    made, real = open_collection(outputs), open_collection(truth, size)
    first = next((batch for _, batch in real.read()), np.empty(0))
    if not len(first):
        refuse_problems(real)
    domain = Domain(first.dtype.name, first.shape[1:])
    asked = bool(names)
    try:
        names, missing = usable(names or DEFAULTS[domain.kind], domain)
    except BridgecoreError as error:
        raise BridgecoreError(f"{truth}: {error}") from error
    peak = peak or peak_of(batch for _, batch in real.read())
    tally = Tally(names)
    if tally.values:
        _compare(made, real, tally, peak)
    results = tally.means()
    if of_sets := [name for name in names if name not in PAIRED]:
        order = _order(made, real) if "nna" in names else None
        ours, theirs = (
            _cloud(made, domain, peak, of_sets),
            _cloud(real, domain, peak, of_sets, order),
        )
        results |= ours.distances(theirs) | ours.likeness(theirs)
    refuse_problems(made, real)
    if not asked:  # R² is undefined where the truths do not vary
        names = [name for name in names if name in results]
    if len(results) < len(names):
        raise BridgecoreError(f"{outputs}: too few distinct samples for these metrics")
    return {
        "metrics": {name: results[name] for name in names},
        "unavailable": missing,
        "samples": len(made),
        "truths": len(real),
        "peak": peak,
        "protocol": {name: METRICS[name].protocol for name in names},
    }


def _compare(made: Collection, real: Collection, tally: Tally, peak: float) -> None:
    rows_of_truth = partners(made, real)
    for rows, outputs in made.read():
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


def _order(made: Collection, real: Collection) -> np.ndarray | None:
    """The truths' rows in the outputs' order, if every output has one."""
    try:
        return partners(made, real)
    except BridgecoreError:
        return None


def _cloud(
    samples: Collection,
    like: Domain,
    peak: float,
    names: list[str],
    order: np.ndarray | None = None,
) -> Cloud:
    cloud, example = Cloud(len(samples), names), np.zeros((1, *like.shape), like.dtype)
    for rows, batch in samples.read(order):
        cloud.add(as_tensor(_alike(batch, example, samples.label(rows[0]))[0], peak))
    refuse_problems(samples)
    return cloud


def _alike(outputs: np.ndarray, truths: np.ndarray, where: str) -> tuple[np.ndarray, np.ndarray]:
    """Both in the truths' units. A grey file among colour ones counts as colour."""
    widest = max(
        truths, outputs, key=lambda batch: Domain(batch.dtype.name, batch.shape[1:]).channels
    )
    domain = Domain(truths.dtype.name, widest.shape[1:])
    try:
        return conform(outputs, domain), conform(truths, domain)
    except BridgecoreError as error:
        raise BridgecoreError(f"{where}: {error}") from error
