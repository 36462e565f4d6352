"""Scores any tool's outputs against their truths."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bridgecore.data.domains import Domain, conform
from bridgecore.data.geometry import MOST_SCALE
from bridgecore.data.intake import Intake
from bridgecore.data.pairing import partners
from bridgecore.data.prepare import holds_classes
from bridgecore.data.readers import PLAIN, Collection, open_collection, refuse_problems
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.measures import PAIRED, Cloud, Tally, as_tensor, usable
from bridgecore.evaluation.peaks import Scale, scale_of
from bridgecore.metrics.catalogue import METRICS

DEFAULTS = {"vector": ["r2", "mse"], "voxels": ["iou", "chamfer"]} | {
    kind: ["psnr", "ssim"] for kind in ("image", "views")
}


def score(
    outputs: Path, truth: Path, names: list[str], intake: Intake = PLAIN, peak: float | None = None
) -> dict[str, Any]:
    """Files match by name and arrays by row. `intake` resizes the truths as `prepare` would."""
    made, real = (
        open_collection(outputs, replace(intake, size=None)),
        open_collection(truth, intake),
    )
    if intake.size:
        real.intake = replace(intake, classes=holds_classes(real))
    first = next((batch for _, batch in real.read()), np.empty(0))
    if not len(first):
        refuse_problems(real)
    domain = Domain(first.dtype.name, first.shape[1:])
    made.intake = replace(made.intake, bands=domain.channels)
    asked, warnings = bool(names), []
    try:
        names, missing = usable(names or DEFAULTS[domain.kind], domain)
    except BridgecoreError as error:
        raise BridgecoreError(f"{truth}: {error}") from error
    order = partners(made, real) if set(names) & PAIRED.keys() else _order(made, real)
    rows = np.arange(len(real)) if order is None else order
    scale = Scale(peak) if peak else scale_of(lambda: (b for _, b in real.read(rows)), len(rows))
    tally = Tally(names, scale.black)
    if tally.names and _compare(made, real, rows, tally, scale.peak):
        warnings.append("the truths' far edges were cut, to a multiple of the scale")
    results = tally.means()
    if tally.lacking:
        share = tally.lacking / tally.known
        warnings.append(
            f"the outputs lack {share:.2%} of the truths' values, which were not scored"
        )
    if of_sets := [name for name in names if name not in PAIRED]:
        ours, theirs = (
            _cloud(made, domain, scale, [*of_sets, "copies"]),
            _cloud(real, domain, scale, [*of_sets, "copies"], order if "nna" in names else None),
        )
        results |= ours.distances(theirs) | ours.likeness(theirs)
    refuse_problems(made, real)
    if not asked:  # R² is undefined where the truths do not vary
        names = [name for name in names if name in results]
    if not (names or missing) or set(names) - results.keys():
        raise BridgecoreError(f"{outputs}: too few distinct samples or values for these metrics")
    if copies := results.get("copies"):
        names.append("copies")
        warnings.append(
            f"{copies:.0%} of the outputs are copies of truths, which flatters these scores"
        )
    return {
        "metrics": {name: results[name] for name in names},
        "unavailable": missing,
        "warnings": warnings,
        "samples": len(made),
        "truths": len(real),
        "peak": scale.peak,
        "protocol": {name: METRICS[name].protocol for name in names},
    }


def _compare(
    made: Collection, real: Collection, order: np.ndarray, tally: Tally, peak: float
) -> bool:
    """Returns whether any truth's remainder was cut."""
    cut = False
    for rows, outputs in made.read():
        done = 0
        for found, truths in real.read(order[rows]):
            part, label = outputs[done : done + len(found)], made.label(rows[done])
            if not real.problems:
                part, truths = _alike(part, truths, f"{label} against {real.label(found[0])}")
                if _lacks_remainder(part, truths):
                    truths, cut = truths[:, : part.shape[1], : part.shape[2]], True
                if part.shape != truths.shape:
                    raise BridgecoreError(
                        f"{label} has shape {part.shape[1:]} but {real.label(found[0])} has"
                        f" {truths.shape[1:]}; --size resizes the truths"
                    )
                tally.add(as_tensor(part, peak), as_tensor(truths, peak))
            done += len(found)
    return cut


def _lacks_remainder(outputs: np.ndarray, truths: np.ndarray) -> bool:
    """As `prepare` cuts it."""
    made, real = (np.array(each.shape[1:3]) for each in (outputs, truths))
    if Domain(truths.dtype.name, truths.shape[1:]).kind != "image" or (made == real).all():
        return False
    return any((real // scale * scale == made).all() for scale in range(2, MOST_SCALE + 1))


def _order(made: Collection, real: Collection) -> np.ndarray | None:
    """The truths' rows in the outputs' order, if every output has one."""
    try:
        return partners(made, real)
    except BridgecoreError:
        return None


def _cloud(
    samples: Collection,
    like: Domain,
    scale: Scale,
    names: list[str],
    order: np.ndarray | None = None,
) -> Cloud:
    cloud, example = Cloud(len(samples), names, scale.black), np.zeros((1, *like.shape), like.dtype)
    for rows, batch in samples.read(order):
        cloud.add(as_tensor(_alike(batch, example, samples.label(rows[0]))[0], scale.peak))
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
