"""Ridge regression whose penalty is chosen by leaving out each group, in closed form."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

#: As shares of the largest eigenvalue of the features' Gram matrix.
PENALTIES = torch.logspace(-8, 1.5, 20, dtype=torch.float64)
#: The penalty is chosen on at most this many columns.
COLUMNS = 256
#: With this many pairs, a column's own errors count as much as all columns' in its choice.
OWN_PENALTY = 300
#: More features than this are not copied.
IN_PLACE = 2**23


class Ridge(NamedTuple):
    """targets ≈ features @ axes @ loads + bias."""

    axes: Tensor
    loads: Tensor
    bias: Tensor
    held_out: Tensor


def _decomposed(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The singular value decomposition U·√values·Vᵀ, without what is only rounding, by way of the
    smaller Gram matrix. Returns U with room for one more column, the values, and V/√values."""
    wide = features.shape[1] > len(features)
    values, vectors = torch.linalg.eigh(features @ features.T if wide else features.T @ features)
    floor = 1e-11 if features.dtype == torch.float64 else 1e-6
    kept = values > floor * values[-1].clamp(min=1e-20)
    values, vectors = values[kept].flip(0), vectors[:, kept].flip(1)
    if wide:
        return F.pad(vectors, (0, 1)), values, (features.T @ (vectors / values)).float()
    if features.numel() <= IN_PLACE or features.shape[1] < COLUMNS:
        axes = vectors / values.sqrt()
        return features @ F.pad(axes, (0, 1)), values, axes.float()
    # U takes the features' memory, for which the weakest axis may have to make room.
    values = values[: features.shape[1] - 1]
    axes = vectors[:, : len(values)] / values.sqrt()
    for part in features.split(2048):
        part[:, : len(values)] = part @ axes
    return features[:, : len(values) + 1], values, axes.float()


def ridge(features: Tensor, targets: Tensor, groups: Tensor, intercept: bool = True) -> Ridge:
    """Fit (P, F) features, which are used up, to (P, D) targets, which should weigh alike.

    With the hat matrix H, a left-out group's errors are (I − H_gg)⁻¹ times its residuals.
    """
    centre = features.mean(0) * intercept
    basis, values, axes = _decomposed(features.sub_(centre))
    basis[:, -1] = intercept / len(basis) ** 0.5
    penalties = (PENALTIES * values[:1].sum()).to(values)
    shrinks = F.pad(values / (values + penalties[:, None]), (0, 1), value=1)
    few = targets[:, :: -(-targets.shape[1] // COLUMNS)].to(basis)
    leverages = torch.cat([shrinks @ part.square().T for part in basis.split(2048)], 1)
    loads, slack = basis.T @ few, (1 - leverages).clamp(min=1e-9)

    def residuals(shrink: Tensor) -> Tensor:
        return torch.addmm(few, basis, shrink[:, None] * loads, alpha=-1)

    errors = torch.stack(
        [s**-2 @ residuals(shrink).square() for s, shrink in zip(slack, shrinks, strict=True)]
    )
    choice, blocks = errors.sum(1).argmin().view(1), _blocks(groups)
    if blocks:  # related pairs flatter a small penalty, so the best is this one or a larger one
        tried = range(int(choice), len(shrinks), 2)
        found = (_left_out(basis, shrinks[at], residuals(shrinks[at]), blocks) for at in tried)
        choice[0] = tried[int(torch.stack([each.square().sum() for each in found]).argmin())]
    elif few.shape == targets.shape:
        choice = (errors + OWN_PENALTY / len(few) * errors.mean(1, keepdim=True)).argmin(0)
    shrink, fitted, held_out = shrinks[choice].T, [], []
    for part in targets.split(4 * COLUMNS, 1):
        loads = shrink * (basis.T @ part.to(basis))
        left = torch.addmm(part.to(basis), basis, loads, alpha=-1)
        left = _left_out(basis, shrink[:, 0], left, blocks) if blocks else left / slack[choice].T
        fitted.append(loads[:-1].float())
        held_out.append(part - left.float())
    loads = torch.cat(fitted, 1)
    bias = targets.mean(0) * intercept - centre.float() @ axes @ loads
    return Ridge(axes, loads, bias, torch.cat(held_out, 1))


def _blocks(groups: Tensor) -> list[Tensor]:
    """The groups' rows, as one (groups, size) table per size. Empty if each pair stands alone."""
    sizes = torch.bincount(groups)[groups]
    if sizes.max() == 1:
        return []
    order = groups.argsort(stable=True)
    return [order[sizes[order] == size].view(-1, size) for size in sizes.unique().tolist()]


def _left_out(basis: Tensor, shrink: Tensor, residuals: Tensor, blocks: list[Tensor]) -> Tensor:
    errors = torch.empty_like(residuals)
    for rows in blocks:
        own, left = basis[rows] * shrink.sqrt(), residuals[rows]
        small = own.shape[1] <= own.shape[2]
        hat = own @ own.mT if small else own.mT @ own
        system = (1 + 10 * torch.finfo(hat.dtype).eps) * torch.eye(hat.shape[1]).to(hat) - hat
        solved = torch.linalg.solve_ex(system, left if small else own.mT @ left).result
        errors[rows] = solved if small else left + own @ solved  # Woodbury's identity
    return errors.nan_to_num_(1e6, 1e6, -1e6)
