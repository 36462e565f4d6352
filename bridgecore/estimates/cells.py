"""Cuts a set of points into a few thousand cells, so that matching costs the same at any size.

scikit-learn's k-means is not used: for 2,048 cells of 18,000 points it takes four times as long.
"""

import torch
from torch import Tensor

#: Cells are found on this many points at most. All points are then assigned to them.
MOST_POINTS = 30_000
NEIGHBOUR = 5
_BLOCK = 256


def distances(first: Tensor, second: Tensor) -> Tensor:
    """Mean squared differences between all rows."""
    lengths = first.square().sum(1, keepdim=True) + second.square().sum(1)
    return lengths.addmm_(first, second.T, alpha=-2).clamp_(min=0).div_(first.shape[1])


def nearest(points: Tensor, others: Tensor) -> Tensor:
    """For each point, the index of the nearest of `others`."""
    lengths = others.square().sum(1)
    parts = (torch.addmm(lengths, part, others.T, alpha=-2) for part in points.split(_BLOCK))
    # On a CPU, NumPy's argmin is several times faster than torch's.
    return torch.cat(
        [p.argmin(1) if p.is_cuda else torch.from_numpy(p.numpy().argmin(1)) for p in parts]
    )


def principal_axes(points: Tensor, count: int, turns: int = 4) -> Tensor:
    """(D, count) orthonormal directions that hold most of the points' squared length."""
    generator = torch.Generator().manual_seed(0)
    axes = torch.randn(points.shape[1], min(count + 8, *points.shape), generator=generator).to(
        points
    )
    for _ in range(turns):  # subspace iteration; torch's own draws from the global generator
        axes = torch.linalg.qr(points.T @ (points @ axes)).Q
    turn: Tensor = torch.linalg.svd(points @ axes, full_matrices=False).Vh
    return (axes @ turn.T)[:, :count]


class Cells:
    def __init__(self, points: Tensor, count: int) -> None:
        """`points` come in random order. With `count` or fewer, each is a cell of its own."""
        sample = points[:MOST_POINTS]
        centres = sample[_farthest(sample, count)]
        for turn in (sample, sample, points):  # Lloyd's iteration
            self._anchors = centres
            self.cell = nearest(turn, centres)
            sizes = torch.bincount(self.cell, minlength=len(centres))
            used = sizes > 0
            centres = (torch.zeros_like(centres).index_add_(0, self.cell, turn) / sizes[:, None])[
                used
            ]
        self._anchors, self.cell = self._anchors[used], (used.cumsum(0) - 1)[self.cell]
        self.centres, self.sizes = centres, sizes[used]
        self._members, self._starts = (
            self.cell.argsort(stable=True),
            self.sizes.cumsum(0) - self.sizes,
        )
        #: A mean squared distance that takes in a cell's close neighbourhood.
        self.radius, self.mass = self._weigh(sample)

    def locate(self, points: Tensor) -> Tensor:
        return nearest(points, self._anchors)

    def members(self, cells: Tensor, draws: Tensor) -> Tensor:
        """One point of each cell, chosen by uniform draws."""
        return self._members[self._starts[cells] + (draws * self.sizes[cells]).long()]

    def adjacent(self, radius: float) -> Tensor:
        return (distances(self.centres, self.centres) <= radius).fill_diagonal_(True)

    def smoother(self, radius: float) -> Tensor:
        """A matrix that averages values of cells over their neighbourhoods."""
        weights = self.adjacent(radius) * self.sizes
        return weights / weights.sum(1, keepdim=True)

    def _weigh(self, sample: Tensor) -> tuple[float, Tensor]:
        """Each cell's mass, with the sampling noise taken out of the local density.

        Two samples of one distribution differ in their local counts by chance. An assignment
        that had to honour those counts would send the excess to false partners.
        """
        probe = distances(sample[:500], sample)
        rank = min(NEIGHBOUR, len(sample))
        radius = 2 * float(probe.kthvalue(rank).values.median())
        counts = torch.cat(
            [(distances(c, sample) <= radius).sum(1) for c in self.centres.split(256)]
        )
        counts, weights = counts.clamp(min=1).float(), self.sizes / self.sizes.sum()
        mean = weights @ counts
        # Counts are Poisson, so a variance up to their mean is chance alone.
        real = (1 - mean / (weights @ (counts - mean) ** 2)).clamp(min=0)
        mass = weights * (mean + real * (counts - mean)) / counts
        return radius, mass / mass.sum()


def _farthest(points: Tensor, count: int) -> list[int]:
    """Farthest-point sampling, which leaves no small cluster without a cell."""
    lengths = points.square().sum(1)
    gaps, chosen = torch.full_like(lengths, torch.inf), [0]
    for _ in range(min(count, len(points)) - 1):
        last = chosen[-1]
        torch.minimum(
            gaps, torch.addmv(lengths + lengths[last], points, points[last], alpha=-2), out=gaps
        )
        chosen.append(int(gaps.argmax()))
    return chosen
