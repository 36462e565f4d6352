"""Scores any tool's fusions against their clean visible pictures and their guides."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bridgecore.data.pairing import partners
from bridgecore.data.preprocessing import Preprocessing
from bridgecore.data.readers import Collection, open_collection, refuse_problems
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.measures import as_tensor, usable
from bridgecore.evaluation.peaks import USUAL
from bridgecore.metrics.catalogue import METRICS
from bridgecore.modalities.domains import Domain
from bridgecore.pixels import filled
from bridgecore.tasks.fusion.benchmarks import FRECHET, FusionMetrics
from bridgecore.tasks.fusion.metrics import FUSION


def score_fusion(
    outputs: Path,
    truth: Path,
    guide: Path,
    names: list[str],
    preprocessing: Preprocessing,
    peak: float | None,
) -> dict[str, Any]:
    """Each of the three is brought to grey levels by its own type and range."""
    made, *sources = sides = [
        open_collection(outputs, replace(preprocessing, size=None)),
        *(open_collection(p, preprocessing) for p in (truth, guide)),
    ]
    names = ["psnr_ab" if name == "psnr" else name for name in names or FUSION]
    _, missing = usable([name for name in names if name in FRECHET], Domain("uint8", (1, 1)))
    metrics = FusionMetrics([name for name in names if name not in missing], len(made))
    peaks = [_full_scale(side, peak) for side in sides]
    refuse_problems(*sides)
    matched = [partners(made, source) for source in sources]
    for row in range(len(made)):
        rows = (row, *(int(each[row]) for each in matched))
        pictures = [
            as_tensor(side.sample(at), top)
            for side, at, top in zip(sides, rows, peaks, strict=True)
        ]
        for side, at, picture in zip(sides, rows, pictures, strict=True):
            if picture.ndim != 4 or picture.shape[2:] != pictures[0].shape[2:]:
                raise BridgecoreError(
                    f"{side.label(at)}: must be a picture of the size of {made.label(row)}"
                )
        try:
            metrics.add(*map(filled, pictures))
        except BridgecoreError as error:
            raise BridgecoreError(f"{made.label(row)}: {error}") from error
    scores = metrics.means()
    if set(names) - scores.keys() - missing.keys():
        raise BridgecoreError(f"{outputs}: too few samples to compare distributions")
    return {
        "metrics": scores,
        "unavailable": missing,
        "samples": len(made),
        "truths": len(sources[0]),
        "peak": peaks[0],
        "protocol": {name: METRICS[name].protocol for name in scores},
    }


def _full_scale(side: Collection, peak: float | None) -> float:
    """8 and 16 bits have their type's. Others span 0 to 1, or to 255, give or take overshoot."""
    low = high = 0.0
    typed = None
    for _, batch in side.read():
        low, high = min(low, float(np.nanmin(batch))), max(high, float(np.nanmax(batch)))
        typed = USUAL.get(batch.dtype.name)
    fitting = next((top for top in (1.0, 255.0) if -0.25 * top <= low and high <= 1.25 * top), None)
    if not (found := typed or peak or fitting):
        raise BridgecoreError(
            f"{side.path}: its values span {low:g} to {high:g}; give their full scale with --peak"
        )
    return found
