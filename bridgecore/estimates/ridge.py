"""Ridge regression whose penalty is chosen by leaving out each group, in closed form."""

from typing import NamedTuple

import torch
from torch import Tensor

#: As shares of the largest eigenvalue of the features' Gram matrix.
PENALTIES = torch.logspace(-8, 1.5, 20, dtype=torch.float64)
#: The penalty is chosen on at most this many columns.
COLUMNS = 256
#: With this many pairs, a column's own errors count as much as all columns' in its choice.
OWN_PENALTY = 300


class Ridge(NamedTuple):
    """targets ≈ features @ axes @ loads + bias."""

    axes: Tensor
    loads: Tensor
    bias: Tensor
    held_out: Tensor


def spectrum(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues of rowsᵀ·rows that stand above rounding, falling, and their vectors."""
    wide = rows.shape[1] > len(rows)
    values, vectors = torch.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    floor = 1e-11 if rows.dtype == torch.float64 else 1e-6
    kept = values > floor * values[-1].clamp(min=1e-20)
    values, vectors = values[kept].flip(0), vectors[:, kept].flip(1)
    return values, rows.T @ vectors / values.sqrt() if wide else vectors


def ridge(features: Tensor, targets: Tensor, groups: Tensor, intercept: bool = True) -> Ridge:
    """Fit (P, F) features to (P, D) targets, which should weigh alike.

    With the hat matrix H, a left-out group's errors are (I − H_gg)⁻¹ times its residuals.
    """
    centre = features.mean(0) * intercept
    values, axes = spectrum(features := features - centre)
    ones = features.new_full((len(features), int(intercept)), len(features) ** -0.5)
    basis = torch.cat([features @ (axes / values.sqrt()), ones], 1)
    penalties = (PENALTIES * values[:1].sum()).to(values)
    shrinks = torch.cat(
        [values / (values + penalties[:, None]), values.new_ones(len(penalties), int(intercept))], 1
    )
    few = targets[:, :: -(-targets.shape[1] // COLUMNS)].to(basis)
    loads, slack = basis.T @ few, (1 - shrinks @ basis.square().T).clamp(min=1e-9)

    def residuals(shrink: Tensor) -> Tensor:
        return torch.addmm(few, basis, shrink[:, None] * loads, alpha=-1)

    errors = torch.stack(
        [s**-2 @ residuals(shrink).square() for s, shrink in zip(slack, shrinks, strict=True)]
    )
    choice, blocks = errors.sum(1).argmin().view(1), _blocks(groups)
    if blocks:  # related pairs flatter a small penalty, so the best is this one or a larger one
        tried = range(int(choice), len(shrinks), 2)
        found = [_left_out(basis, shrinks[at], residuals(shrinks[at]), blocks) for at in tried]
        choice[0] = tried[int(torch.stack([each.square().sum() for each in found]).argmin())]
    elif few.shape == targets.shape:
        choice = (errors + OWN_PENALTY / len(few) * errors.mean(1, keepdim=True)).argmin(0)
    if few.shape != targets.shape:  # double precision would double the cost of wide targets
        basis, shrinks, slack = basis.float(), shrinks.float(), slack.float()
        loads = basis.T @ targets
    loads = shrinks[choice].T * loads
    left = torch.addmm(targets.to(basis), basis, loads, alpha=-1)
    left = _left_out(basis, shrinks[choice[0]], left, blocks) if blocks else left / slack[choice].T
    loads = loads[: len(values)] / values.sqrt().to(loads)[:, None]
    bias = targets.mean(0) * intercept - (centre @ axes).to(loads) @ loads
    return Ridge(axes.float(), loads.float(), bias.float(), targets - left.float())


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
