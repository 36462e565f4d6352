"""Fitted functions of vectors, as plain tensors: they are stored, moved and exported as such."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.estimates.cells import distances
from bridgecore.estimates.storage import Stored

#: Mean squared distances below this are rounding, among points of unit variance.
NEAR = 1e-4
Evaluate = Callable[["Predictor"], Tensor]


def squashed(values: Tensor) -> Tensor:
    """asinh, in operations that a CPU does several times faster than that one."""
    return values.sign() * (values.abs() + (values * values + 1).sqrt()).log()


class Predictor(Stored):
    """A fitted function. A subclass is a frozen dataclass of tensors, and gives `compute`."""

    def __call__(self, inputs: Tensor) -> Tensor:
        """(B, D) → (B, outputs). A predictor that several others read runs once."""
        results: dict[int, Tensor] = {}

        def evaluate(predictor: Predictor) -> Tensor:
            if id(predictor) not in results:
                results[id(predictor)] = predictor.compute(inputs, evaluate)
            return results[id(predictor)]

        outputs = evaluate(self)
        results.clear()  # the closure refers to itself, and would keep them until a collection
        return outputs

    def compute(self, inputs: Tensor, evaluate: Evaluate) -> Tensor:
        """(B, D) → (B, outputs). `evaluate` gives another predictor's outputs for these inputs."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Constant(Predictor, name="constant"):
    value: Tensor

    def compute(self, inputs: Tensor, evaluate: Evaluate) -> Tensor:
        return self.value.expand(len(inputs), -1)


@dataclass(frozen=True, eq=False)
class Standardised(Predictor, name="standardised"):
    """The inputs, held within limits and scaled per column. `squash` tames heavy tails."""

    low: Tensor
    high: Tensor
    centre: Tensor
    gain: Tensor
    squash: bool = False

    def compute(self, inputs: Tensor, evaluate: Evaluate) -> Tensor:
        values = (inputs.clamp(self.low, self.high) - self.centre) * self.gain
        return squashed(values) if self.squash else values


@dataclass(frozen=True, eq=False)
class Affine(Predictor, name="affine"):
    inner: Predictor
    matrix: Tensor
    bias: Tensor

    def compute(self, inputs: Tensor, evaluate: Evaluate) -> Tensor:
        return torch.addmm(self.bias, evaluate(self.inner), self.matrix)


@dataclass(frozen=True, eq=False)
class Sum(Predictor, name="sum"):
    parts: tuple[Predictor, ...]
    weights: tuple[float, ...]

    def compute(self, inputs: Tensor, evaluate: Evaluate) -> Tensor:
        first, *rest = (w * evaluate(p) for p, w in zip(self.parts, self.weights, strict=True))
        return sum(rest, first)


@dataclass(frozen=True, eq=False)
class Similarity(Predictor, name="similarity"):
    """A Gaussian kernel to each landmark, plus `linear` times the mean product with it."""

    inner: Predictor
    landmarks: Tensor
    sharpness: float
    linear: float = 0.0

    def compute(self, inputs: Tensor, evaluate: Evaluate) -> Tensor:
        return self.of(evaluate(self.inner))

    def of(self, points: Tensor) -> Tensor:
        # The floor keeps out subnormal numbers, which slow a CPU down a hundredfold.
        kernel = (distances(points, self.landmarks) * -self.sharpness).clamp(min=-30).exp()
        return kernel.addmm(points, self.landmarks.T, alpha=self.linear / points.shape[1])


@dataclass(frozen=True, eq=False)
class Nearest(Predictor, name="nearest"):
    """The mean squared distance to the nearest of some points."""

    inner: Predictor
    points: Tensor

    def compute(self, inputs: Tensor, evaluate: Evaluate) -> Tensor:
        return distances(evaluate(self.inner), self.points).amin(1, keepdim=True)


@dataclass(frozen=True, eq=False)
class Interpolation(Predictor, name="interpolation"):
    """The values of the `count` nearest points, weighed by squared distance to the −`power`.

    If `reach` is set, the result fades to 0 once the nearest point is farther than that.
    """

    inner: Predictor
    points: Tensor
    values: Tensor
    count: int
    power: float
    reach: float = 0.0

    def compute(self, inputs: Tensor, evaluate: Evaluate) -> Tensor:
        gaps = distances(evaluate(self.inner), self.points)
        return self.among(*gaps.topk(min(self.count + 1, len(self.points)), largest=False))

    def among(self, gaps: Tensor, rows: Tensor) -> Tensor:
        """From the distances and the rows of the nearest points, the nearest first."""
        gaps, rows = gaps[:, : self.count + 1], rows[:, : self.count + 1]
        weights = ((gaps[:, :1] + NEAR) / (gaps + NEAR)).clamp(min=1e-3) ** self.power
        # The last weighs nothing, so that the result has no jump where two points change places.
        weights = weights - weights[:, -1:] + 1e-4 * weights
        weights = weights * (self.trust(gaps) / weights.sum(1, keepdim=True))
        return (weights[:, None] @ self.values[rows])[:, 0]

    def trust(self, gaps: Tensor) -> Tensor | float:
        return 1 / (1 + (gaps[:, :1] / self.reach).clamp(max=100) ** 6) if self.reach else 1.0


@dataclass(frozen=True, eq=False)
class Forest(Predictor, name="forest"):
    """Trees in one table of nodes. A leaf is its own child, and names a row of `values`."""

    inner: Predictor
    roots: Tensor
    features: Tensor
    thresholds: Tensor
    #: (nodes, 2): where values up to the threshold go, and where the others do.
    children: Tensor
    rows: Tensor
    values: Tensor
    depth: int

    def compute(self, inputs: Tensor, evaluate: Evaluate) -> Tensor:
        points, children = evaluate(self.inner), self.children.flatten()
        nodes = self.roots.expand(len(points), -1)
        for _ in range(self.depth):
            above = points.gather(1, self.features[nodes].long()) > self.thresholds[nodes]
            nodes = children[2 * nodes + above].long()
        return self.values[self.rows[nodes].long()].mean(1)


@dataclass(frozen=True, eq=False)
class Perceptrons(Predictor, name="perceptrons"):
    """The mean of several residual MLPs. Weights are (members, in, out)."""

    inner: Predictor
    weights: tuple[Tensor, ...]
    biases: tuple[Tensor, ...]

    def compute(self, inputs: Tensor, evaluate: Evaluate) -> Tensor:
        points = evaluate(self.inner)
        return self.each(points.expand(len(self.weights[0]), -1, -1)).mean(0)

    def each(self, points: Tensor) -> Tensor:
        """(members, B, in) → (members, B, out)."""
        first, *blocks, last = zip(self.weights, self.biases, strict=True)
        hidden = torch.baddbmm(first[1], points, first[0])
        for weight, bias in blocks:
            hidden = hidden + F.silu(torch.baddbmm(bias, hidden, weight))
        return torch.baddbmm(last[1], hidden, last[0])
