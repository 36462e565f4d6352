"""Scores any tool's outputs against their truths."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bridgecore.data.geometry import MOST_SCALE
from bridgecore.data.pairing import find_pairs, partners
from bridgecore.data.prepare import holds_classes
from bridgecore.data.preprocessing import Preprocessing
from bridgecore.data.readers import PLAIN, Collection, list_notes, open_collection, refuse_problems
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.measures import (
    SampleMetrics,
    SetMetrics,
    as_tensor,
    is_paired,
    usable,
)
from bridgecore.evaluation.peaks import Scale, scale_of
from bridgecore.formats.tables import table_format
from bridgecore.metrics.catalogue import METRICS
from bridgecore.modalities.domains import Domain, conform


def score(
    outputs: Path,
    truth: Path,
    names: list[str],
    preprocessing: Preprocessing = PLAIN,
    peak: float | None = None,
) -> dict[str, Any]:
    """Files match by name, tables by id, and arrays by row. Truths resize as in `prepare`."""
    made, real = _open(outputs, truth, preprocessing)
    if preprocessing.size:
        real.preprocessing = replace(preprocessing, classes=holds_classes(real))
    first = next((batch for _, batch in real.read()), np.empty(0))
    if not len(first):
        refuse_problems(real)
    domain = preprocessing.domain(first)
    made.preprocessing = replace(made.preprocessing, bands=domain.channels)
    asked, warnings = bool(names), list_notes(made, real)
    try:
        names, missing = usable(names or domain.modality.score_metrics, domain)
    except BridgecoreError as error:
        raise BridgecoreError(f"{truth}: {error}") from error
    order = partners(made, real) if any(map(is_paired, names)) else _order(made, real)
    rows = np.arange(len(real)) if order is None else order
    scale = Scale(peak or 1.0)
    if domain.modality.pictorial and not peak:
        scale = scale_of(lambda: (batch for _, batch in real.read(rows)), len(rows))
    paired = SampleMetrics(names, scale.black)
    if paired.names and _compare(made, real, rows, paired, scale.peak):
        warnings.append("the truths' far edges were cut, to a multiple of the scale")
    results = paired.means()
    if paired.lacking:
        share = paired.lacking / paired.known
        warnings.append(
            f"the outputs lack {share:.2%} of the truths' values, which were not scored"
        )
    if of_sets := [name for name in names if not is_paired(name)]:
        ours, theirs = (
            _set_metrics(made, domain, scale, [*of_sets, "copies"]),
            _set_metrics(
                real, domain, scale, [*of_sets, "copies"], order if "nna" in names else None
            ),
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


def _open(
    outputs: Path, truth: Path, preprocessing: Preprocessing
) -> tuple[Collection, Collection]:
    """Of a table of truths, the outputs' columns are read; it may hold the sources too."""
    own = replace(preprocessing, size=None, table=replace(preprocessing.table, sheet=""))
    made = open_collection(outputs, own)
    if not (made.table and table_format(truth)):
        return made, open_collection(truth, preprocessing)
    columns = made.table.schema.columns
    table = replace(preprocessing.table, schema=made.table.schema, more_categories=True)
    real = open_collection(truth, replace(preprocessing, table=table))
    assert real.table
    if real.table.schema.columns != columns:
        made = open_collection(
            outputs, replace(own, table=replace(own.table, schema=real.table.schema))
        )
    return _with_truths(made, real), real


def _with_truths(made: Collection, real: Collection) -> Collection:
    """Few rows of a table may have a truth. The others are left out, and counted."""
    if not (made.table and made.named and real.named):
        return made
    rows = find_pairs("name", made, real)[:, 0]
    lacking, own = len(made) - len(rows), made.table
    notes = own.notes + [f"{lacking:,} of the outputs have no truth, and were not scored"] * bool(
        lacking
    )
    table = replace(own, numbers=own.numbers[rows], notes=notes)
    return replace(
        made, names=[made.names[row] for row in rows], array=own.values[rows], table=table
    )


def _compare(
    made: Collection, real: Collection, order: np.ndarray, paired: SampleMetrics, peak: float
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
                paired.add(
                    *(as_tensor(each, peak, real.preprocessing.kind) for each in (part, truths))
                )
            done += len(found)
    return cut


def _lacks_remainder(outputs: np.ndarray, truths: np.ndarray) -> bool:
    """As `prepare` cuts it."""
    made, real = (np.array(each.shape[1:3]) for each in (outputs, truths))
    if not Domain.of(truths).modality.windowed or (made == real).all():
        return False
    return any((real // scale * scale == made).all() for scale in range(2, MOST_SCALE + 1))


def _order(made: Collection, real: Collection) -> np.ndarray | None:
    """The truths' rows in the outputs' order, if every output has one."""
    try:
        return partners(made, real)
    except BridgecoreError:
        return None


def _set_metrics(
    samples: Collection,
    like: Domain,
    scale: Scale,
    names: list[str],
    order: np.ndarray | None = None,
) -> SetMetrics:
    whole, example = (
        SetMetrics(len(samples), names, scale.black),
        np.zeros((1, *like.shape), like.dtype),
    )
    for rows, batch in samples.read(order):
        whole.add(
            as_tensor(_alike(batch, example, samples.label(rows[0]))[0], scale.peak, like.kind)
        )
    refuse_problems(samples)
    return whole


def _alike(outputs: np.ndarray, truths: np.ndarray, where: str) -> tuple[np.ndarray, np.ndarray]:
    """Both in the truths' units. A grey file among colour ones counts as colour."""
    widest = max(truths, outputs, key=lambda batch: Domain.of(batch).channels)
    domain = Domain(truths.dtype.name, widest.shape[1:])
    try:
        return conform(outputs, domain), conform(truths, domain)
    except BridgecoreError as error:
        raise BridgecoreError(f"{where}: {error}") from error
