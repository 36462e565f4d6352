"""Fits a recipe's estimates before its bridges train, and keeps them in the checkpoint."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor
from tqdm import tqdm

from bridgecore import ranks
from bridgecore.data.supervision import Supervision
from bridgecore.estimates.candidates import Problem
from bridgecore.estimates.estimate import Estimate, HeldOut
from bridgecore.estimates.fitting import fit_estimate
from bridgecore.estimates.sampling import Inputs
from bridgecore.estimates.storage import pack, unpack
from bridgecore.modalities.domains import SIDES
from bridgecore.training.recipe import Recipe

#: The share of a time budget by which the first direction's estimate should be fitted, and the
#: share for all. The rest is the bridges'.
FIRST_SHARE, SHARE = 0.45, 0.7


@dataclass
class Estimates:
    """By the side that a direction ends at."""

    fitted: dict[str, Estimate] = field(default_factory=dict)
    held_out: dict[str, HeldOut] = field(default_factory=dict)
    open_ends: dict[str, tuple[bool, bool]] = field(default_factory=dict)
    #: The sides whose unpaired rows were left out.
    foreign: list[str] = field(default_factory=list)
    #: These two are by direction, and a run keeps them in its progress.
    notes: dict[str, str] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        header, tensors = {}, dict[str, Tensor]()
        for side, estimate in self.fitted.items():
            records, own = pack(estimate, f"estimate.{side}.")
            header[side] = {"parts": records, "open_ends": self.open_ends[side]}
            tensors |= own
            tensors |= {f"held_out.{side}.{k}": v for k, v in self.held_out[side]._asdict().items()}
        return {"fitted": header, "foreign": self.foreign}, tensors

    @classmethod
    def unpack(cls, header: dict[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        found = cls(foreign=header.get("foreign", []))
        for side, entry in header.get("fitted", {}).items():
            found.fitted[side] = unpack(entry["parts"], tensors)
            found.held_out[side] = HeldOut(
                *(tensors[f"held_out.{side}.{k}"] for k in HeldOut._fields)
            )
            found.open_ends[side] = tuple(entry["open_ends"])
        return found


def fit_estimates(
    recipe: Recipe,
    data: Supervision,
    seed: int,
    steps: int | None = None,
    span: tuple[float, float] | None = None,
) -> Estimates:
    """`steps` is a budget of steps. `span` is one of time: its start on the monotonic clock, and
    its seconds."""
    found, ways = Estimates(), recipe.ways
    if not (settings := recipe.estimate):
        return found
    inputs = Inputs(data, settings)
    found.foreign = inputs.foreign
    for side in found.foreign:
        found.notes[f"foreign.{side}"] = (
            f"The unpaired {side}s were left out: they lie far from the paired ones, as noise or"
            " another population would."
        )

    def late() -> bool:
        share = SHARE if len(found.fitted) == len(ways) - 1 else FIRST_SHARE
        return bool(span and ranks.agreed(time.monotonic() > span[0] + share * span[1])[0])

    for way in tqdm(ways, desc="fitting the estimates", leave=False, disable=None):
        problem = replace(inputs.problem(way), seed=seed, steps=steps or Problem.steps, late=late)
        fitted = fit_estimate(problem, settings.candidates)
        starts = torch.from_numpy(inputs.pairs(way)[:, SIDES.index(way.start)])
        rows, order = starts.sort(stable=True)
        found.fitted[way.end], found.open_ends[way.end] = fitted.estimate, fitted.open_ends
        found.held_out[way.end] = HeldOut(rows, fitted.guesses[order])
        found.errors[way.label] = fitted.error
        found.notes[f"estimate.{way.label}"] = f"{way.label}: {fitted.note}"
    return found
