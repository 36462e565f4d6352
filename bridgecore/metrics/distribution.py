"""Metrics on sets of vectors, each (N, D). SDB's appendix C.3 defines them."""

import torch
from torch import Tensor

PROJECTIONS = 256
NEIGHBOURS = 5
_BLOCK_VALUES = 2**22


def sliced_wasserstein(first: Tensor, second: Tensor, projections: int = PROJECTIONS) -> float:
    """Wasserstein-1 between equally large sets, averaged over fixed random directions."""
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(projections, first.shape[1], generator=generator).double()
    directions /= directions.norm(dim=1, keepdim=True)
    one, other = ((directions @ each.double().T).sort().values for each in (first, second))
    return float((one - other).abs().mean())


def median_distance(points: Tensor) -> float:
    """The median heuristic for a kernel's bandwidth, on the first thousand points."""
    return float(torch.pdist(points[:1000].double()).median()) or 1.0


def mmd2(first: Tensor, second: Tensor, bandwidth: float) -> float:
    """Unbiased MMD² under exp(−‖x − y‖²/(2·bandwidth²)). It can be slightly negative."""
    centre = second.double().mean(0)
    x, y = ((each.double() - centre) / bandwidth for each in (first, second))

    def total(a: Tensor, b: Tensor) -> float:
        return sum(
            float(torch.cdist(part, b).square_().div_(-2).exp_().sum()) for part in _blocks(a, b)
        )

    within = sum((total(a, a) - len(a)) / (len(a) * (len(a) - 1)) for a in (x, y))
    return within - 2 * total(x, y) / (len(x) * len(y))


def content_accuracy(outputs: Tensor, labels: Tensor, known: Tensor, known_labels: Tensor) -> float:
    """The share of outputs whose 5 nearest known points vote for the right label.

    A tied vote goes to the nearer neighbour.
    """
    known, count = known.float(), min(NEIGHBOURS, len(known))
    parts = _blocks(outputs.float(), known)
    nearest = torch.cat([torch.cdist(p, known).topk(count, largest=False).indices for p in parts])
    votes = known_labels[nearest]
    support = (votes[:, :, None] == votes[:, None]).sum(2)
    winners = votes.gather(1, support.argmax(1, keepdim=True))[:, 0]
    return float((winners == labels).double().mean())


def _blocks(rows: Tensor, against: Tensor) -> tuple[Tensor, ...]:
    return torch.split(rows, max(1, _BLOCK_VALUES // len(against)))
