"""Transport plans between the cells of two sides.

Costs are mean squared differences of standardised features, so the constants need no scaling.

POT's solver is not used: at 2,048 cells it takes twice as long in single precision, and importing
it takes as long as fourteen plans.
"""

import torch
from scipy.sparse import csr_array
from torch import Tensor

from bridgecore.estimates.cells import Cells, distances

BLUR = 0.02
ITERATIONS = 20
#: What it costs to miss a marginal. The first plan nearly keeps both. Refinement may drop the
#: mass that only chance put there.
STRICT, LENIENT = 3.0, 0.2
REFINEMENTS = 4
HOPS = 2


def sinkhorn(cost: Tensor, rows: Tensor, columns: Tensor, blur: float, penalty: float) -> Tensor:
    """The entropic plan, with a KL penalty on its departure from the masses on both sides."""
    # The potentials f and g are folded into the kernel each time that the blur is lowered, so
    # single precision never underflows.
    f = cost.amin(1)
    g = (cost - f[:, None]).amin(0)
    for eps in (8 * blur, 3 * blur, blur):
        kernel = (f[:, None] + g).sub_(cost).div_(eps).clamp_(-40, 40).exp_()
        power, u, v = penalty / (penalty + eps), rows, columns
        row_pull, column_pull = ((-each / (penalty + eps)).clamp(-20, 20).exp() for each in (f, g))
        for _ in range(ITERATIONS):
            u = rows * row_pull * (kernel @ v) ** -power
            v = columns * column_pull * (u @ kernel) ** -power
        f, g = f + eps * (u / rows).log(), g + eps * (v / columns).log()
    return kernel.mul_(u[:, None]).mul_(v)


def balanced_plan(cost: Tensor, blur: float) -> Tensor:
    """A rough entropic plan between equal masses, as each row's shares. It uses `cost` up.

    Alignment needs hundreds of small plans, and gains nothing from more than five iterations.
    """
    kernel = cost.sub_(cost.amin(1, keepdim=True)).div_(-blur).clamp_(min=-30).exp_()
    columns = kernel.new_ones(kernel.shape[1])
    for _ in range(5):
        columns = 1 / ((kernel @ columns).reciprocal_() @ kernel)
    return kernel.mul_(columns).div_(kernel.sum(1, keepdim=True))


def guess_cost(first: Tensor, second: Tensor, to_second: Tensor, to_first: Tensor) -> Tensor:
    """The squared error of each side's guess of its partner, for every possible pair."""
    return distances(to_second, second).add_(distances(first, to_first))


def plain_cost(first: Cells, second: Cells) -> Tensor:
    shared = min(first.centres.shape[1], second.centres.shape[1])
    return distances(first.centres[:, :shared], second.centres[:, :shared])


def ties(first: Cells, second: Cells, pairs: tuple[Tensor, Tensor]) -> Tensor:
    """1 for two cells that lie around the two ends of a known pair, else 0."""
    if not len(pairs[0]):
        return first.centres.new_zeros(1, 1)
    return (_covered(first, pairs[0]).T @ _covered(second, pairs[1])).clamp_(max=1)


def _covered(cells: Cells, ends: Tensor) -> Tensor:
    """For each end of a pair, the cells that it speaks for: those within a few hops, unless
    another pair is clearly nearer to them."""
    gaps = distances(ends, cells.centres)
    near = (gaps <= cells.radius).float().scatter_(1, gaps.argmin(1, keepdim=True), 1)
    adjacent = csr_array(cells.adjacent(cells.radius).numpy(), dtype="float32")
    for _ in range(HOPS):
        near += torch.from_numpy(near.numpy() @ adjacent)
    return ((near > 0) & (gaps <= gaps.amin(0) + cells.radius / 2)).float()


def match(first: Cells, second: Cells, cost: Tensor, tied: Tensor) -> tuple[Tensor, float]:
    """A plan for `cost`, refined until neighbouring cells agree on their partners.

    A cell that is tied to some others pays for going elsewhere. Also returns the plan's mean
    cost, as a share of that of pairing at random.
    """
    fine = (1 - tied) * (tied.amax(1, keepdim=True) + tied.amax(0))
    # Far outliers would only overflow the potentials.
    cost = cost.clamp(max=50) * (1 - tied) + fine
    plan = sinkhorn(cost, first.mass, second.mass, BLUR, STRICT)
    error = float((plan * cost).sum() / plan.sum())
    closeness = error / max(float(first.mass @ cost @ second.mass), 1e-12)
    # A match cannot be resolved on a scale much finer than its own error.
    near, far = (cells.smoother(max(cells.radius, error / 2)) for cells in (first, second))
    for _ in range(REFINEMENTS):
        plan.clamp_(min=1e-30)
        forward = near @ (plan @ second.centres / plan.sum(1)[:, None])
        backward = far @ (plan.T @ first.centres / plan.sum(0)[:, None])
        cost = guess_cost(first.centres, second.centres, forward, backward).clamp_(max=50) + fine
        plan = sinkhorn(cost, first.mass, second.mass, BLUR, LENIENT)
    return plan.clamp_(min=1e-30), closeness
