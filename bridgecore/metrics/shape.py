"""Metrics on voxel grids, each batch boolean (N, R, R, R). Distances are in cells."""

import torch
from torch import Tensor

_BLOCK = 1024


def iou(outputs: Tensor, truths: Tensor) -> Tensor:
    """Per shape. Two empty grids agree."""
    both, either = (each.flatten(1).sum(1) for each in (outputs & truths, outputs | truths))
    return torch.where(either > 0, both.double() / either, 1.0)


def squared_distances(grids: Tensor) -> Tensor:
    """From every cell to the nearest occupied one, exactly. In an empty grid it is 3R²."""
    size, parts = grids.shape[1], []
    # Small batches stay in a CPU's cache. With the batch axis last, every slice is contiguous.
    for part in grids.split(_BLOCK if grids.is_cuda else 32):
        field = ~part.permute(1, 2, 3, 0).contiguous() * torch.tensor(
            3 * size**2, dtype=_whole(size)
        )
        for axis in range(3):  # a squared distance is a sum over axes, so its minimum separates
            before = field.clone()
            for shift in range(1, size):
                for here, there in ((0, shift), (shift, 0)):
                    view = field.narrow(axis, here, size - shift)
                    torch.minimum(
                        view, before.narrow(axis, there, size - shift) + shift**2, out=view
                    )
        parts.append(field.permute(3, 0, 1, 2))
    return torch.cat(parts)


def chamfer(outputs: Tensor, truths: Tensor) -> Tensor:
    """Per shape: the mean squared distance to the other shape, summed over both ways."""

    def one_way(start: Tensor, end: Tensor) -> Tensor:
        total = (squared_distances(end) * start).flatten(1).sum(1).double()
        return _averaged(total, start.flatten(1).sum(1), end.flatten(1).sum(1), start.shape[1])

    return one_way(outputs, truths) + one_way(truths, outputs)


def chamfer_matrix(grids: Tensor) -> Tensor:
    """Between all shapes: occupancy times the others' distance fields, plus its transpose."""
    cells = grids.flatten(1)
    used, counts = cells.any(0).nonzero()[:, 0], cells.sum(1)
    cells, total = cells[:, used], grids.new_empty((len(grids),) * 2, dtype=torch.float32)
    for part, columns in zip(grids.split(_BLOCK), total.split(_BLOCK, 1), strict=True):
        fields = squared_distances(part).flatten(1)[:, used].float()
        columns.copy_(torch.cat([rows.float() @ fields.T for rows in cells.split(_BLOCK)]))
    one_way = _averaged(total, counts[:, None], counts, grids.shape[1])
    return one_way + one_way.T


def nearest_neighbour_accuracy(made: Tensor, real: Tensor) -> float:
    """1-NNA: how often a shape's nearest other shape is from its own set. 0.5 is ideal.

    Equally near neighbours share the vote, so the order of the sets does not matter.
    """
    distances = chamfer_matrix(torch.cat([made, real])).fill_diagonal_(torch.inf)
    nearest = distances == distances.amin(1, keepdim=True)
    votes = nearest[:, : len(made)].sum(1) / nearest.sum(1)
    return float(torch.cat([votes[: len(made)], 1 - votes[len(made) :]]).double().mean())


def _averaged(total: Tensor, count: Tensor, other: Tensor, size: int) -> Tensor:
    """An empty shape is as far from any other as the grid allows."""
    return torch.where(count > 0, total / count, 3.0 * size**2 * (other > 0))


def _whole(size: int) -> torch.dtype:
    return torch.int16 if 4 * size**2 < 2**15 else torch.int32
