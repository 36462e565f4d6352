"""One side's rows, and the ways of measuring distance among them."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from bridgecore.estimates.cells import distances, principal_axes
from bridgecore.estimates.predictors import NEAR, Affine, Interpolation, Predictor, Standardised

#: Distances are taken on this many principal axes, found on at most this many rows.
AXES, AXES_ROWS = 64, 4096
GRAPH_ROWS, GRAPH_NEIGHBOURS, GRAPH_AXES = 1536, 10, 48


class Scale(NamedTuple):
    """How columns weigh against each other. No one choice suits all data."""

    #: 0 weighs all columns alike, and 1 keeps their own units.
    native: float
    #: Whether heavy tails are squashed first.
    squash: bool


STANDARD, NATIVE = Scale(0, False), Scale(1, False)
SQUASHED, BALANCED = Scale(0, True), Scale(0.5, True)


class View(NamedTuple):
    """Coordinates with a mean square of 1, the widest first."""

    predictor: Predictor
    paired: Tensor
    unpaired: Tensor


class Side:
    """`paired` (P, D) and `unpaired` (U, D) are in random order. `units` (D) is the size of 1 in
    each column's own unit. All scaling is fitted to both; `alone` knows the pairs only."""

    def __init__(self, paired: Tensor, unpaired: Tensor, units: Tensor) -> None:
        self.paired, self.unpaired, self.units = paired, unpaired, units
        self.width = paired.shape[1]
        rows = self.rows(len(paired) + len(unpaired))
        self.mean, self.low, self.high = rows.mean(0), rows.amin(0), rows.amax(0)
        self.deviation = rows.std(0, correction=0) * (self.high > self.low)
        self.gain = torch.where(self.deviation > 0, 1 / self.deviation, 0)
        self._views: dict[tuple[str, Scale], View] = {}

    @cached_property
    def alone(self) -> "Side":
        return Side(self.paired, self.unpaired[:0], self.units) if len(self.unpaired) else self

    def rows(self, most: int) -> Tensor:
        return _first(self.paired, self.unpaired, most)

    def standardised(self, squash: bool = False, error: float = 1.0) -> Standardised:
        """New rows are held near the known range, since a column that barely varied among few
        rows would blow up. A map whose held-out `error`, as a share of the targets' variance, is
        small has earned more room."""
        margin = (self.high - self.low) * min(max(0.5, 0.15 / max(error, 1e-9)), 20)
        return Standardised(self.low - margin, self.high + margin, self.mean, self.gain, squash)

    def weights(self, scale: Scale) -> Tensor:
        own = self.deviation * self.units
        weights = (own / own.max().clamp(min=1e-300)).float() ** scale.native
        # Between the two ends, no column is drowned out, however small its unit.
        return weights.clamp(min=0.15) if scale.native < 1 else weights

    def view(self, scale: Scale) -> View:
        """The leading principal components."""
        if ("axes", scale) not in self._views:
            inner, weights = self.standardised(scale.squash), self.weights(scale)
            sample = inner(self.rows(AXES_ROWS))
            centre = sample.mean(0)
            axes = weights[:, None] * principal_axes((sample - centre) * weights, AXES)
            sizes = ((sample - centre) @ axes).square().mean(0)
            kept = max(1, int((sizes > 1e-8 * sizes[0]).sum()))
            axes = axes[:, :kept] / sizes[:kept].mean().sqrt().clamp(min=1e-12)
            predictor = Affine(inner, axes, -centre @ axes)
            points = (predictor(rows) for rows in (self.paired, self.unpaired))
            self._views["axes", scale] = View(predictor, *points)
        return self._views["axes", scale]

    def diffusion(self, scale: Scale) -> View:
        """Diffusion coordinates (Coifman and Lafon, 2006): rows are close if many short paths
        through the data join them."""
        if ("graph", scale) not in self._views:
            view = self.view(scale)
            nodes = _first(view.paired, view.unpaired, GRAPH_ROWS)
            values = _diffused(nodes)
            predictor = Interpolation(view.predictor, nodes, values, GRAPH_NEIGHBOURS, 0.25)
            sides = (self.paired, self.unpaired[:GRAPH_ROWS])
            points = (torch.cat(list(map(predictor, rows.split(2048)))) for rows in sides)
            self._views["graph", scale] = View(predictor, *points)
        return self._views["graph", scale]


def _first(paired: Tensor, unpaired: Tensor, most: int) -> Tensor:
    """At most so many rows, of each kind in proportion."""
    share = min(1, most / (len(paired) + len(unpaired)))
    parts = [rows[: round(share * len(rows))] for rows in (paired, unpaired)]
    return torch.cat(parts) if len(unpaired) else parts[0]


def _diffused(nodes: Tensor) -> Tensor:
    """The neighbour graph's leading eigenvectors, each damped by 8 steps of a random walk."""
    gaps = distances(nodes, nodes)
    radii = gaps.topk(min(GRAPH_NEIGHBOURS + 1, len(nodes)), largest=False).values[:, -1] + NEAR
    linked = gaps <= torch.maximum(radii[:, None], radii)
    weights = (-gaps / (radii[:, None] * radii).sqrt()).clamp(min=-30).exp() * linked
    # A weak link between all nodes keeps a few outliers from taking the leading vectors.
    weights += 0.02 * weights.mean()
    roots = weights.sum(1).sqrt()
    walk = weights / roots / roots[:, None] - roots.outer(roots) / roots.square().sum()
    axes = principal_axes(walk, GRAPH_AXES, 10)
    values = axes / roots[:, None] * (axes * (walk @ axes)).sum(0).clamp(min=0.05) ** 8
    values = values - values.mean(0)
    return values / values.square().mean().sqrt().clamp(min=1e-30)
