import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from bridgecore.couplings.base import Independent, Transport
from bridgecore.couplings.teachers.base import BackTranslation, Teacher
from bridgecore.couplings.teachers.patches import _Bank
from bridgecore.couplings.teachers.review import judge_on_pairs
from bridgecore.couplings.winners import WinnerTakesAll
from bridgecore.data.store import open_store
from bridgecore.data.supervision import reveal
from bridgecore.estimates.cells import Cells, distances, principal_axes
from bridgecore.estimates.transport import sinkhorn
from bridgecore.losses.denoising import Denoising
from bridgecore.modalities.domains import Direction
from bridgecore.recipes import resolve
from bridgecore.tasks.shapes.teachers import fit_camera
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Trainer

FORWARD = Direction.FORWARD


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def step(synthetic):
    data = reveal(open_store(synthetic(rows=600)), 0, "hidden")
    return Trainer(resolve(Request("sdb", 0), data), data, 0, torch.device("cpu")).context()


def test_a_strict_sharp_plan_is_the_optimal_assignment():
    cost, mass = distances(*normal(2, 40, 16)), torch.full((40,), 1 / 40)
    plan = sinkhorn(cost, mass, mass, blur=0.005, penalty=100)
    torch.testing.assert_close(plan.sum(0), mass, rtol=0.02, atol=0)
    best = cost[linear_sum_assignment(cost)].mean()
    assert float((plan * cost).sum()) == pytest.approx(float(best), rel=0.01)


def test_a_lenient_plan_has_the_closed_form_mass():
    """For one cell a side, minimising m·c + 2τ·KL(m) + ε·KL(m) gives m = exp(−c/(2τ + ε))."""
    plan = sinkhorn(torch.tensor([[0.5]]), torch.ones(1), torch.ones(1), blur=0.1, penalty=0.2)
    assert float(plan) == pytest.approx(np.exp(-0.5 / 0.5), rel=1e-3)


def test_cells_partition_the_points_and_miss_no_small_cluster():
    points = torch.cat([normal(2000, 4), normal(3, 4) + 50])
    cells = Cells(points, 20)
    assert cells.locate(points).equal(cells.cell)
    assert not set(cells.cell[:2000].tolist()) & set(cells.cell[2000:].tolist())
    chosen = cells.members(cells.cell, torch.rand(2003, generator=torch.Generator().manual_seed(0)))
    assert cells.cell[chosen].equal(cells.cell)


def test_principal_axes_hold_what_the_svd_holds():
    points = normal(300, 40) * 0.8 ** torch.arange(40)
    kept = (points @ principal_axes(points, 5)).square().sum()
    assert float(kept) == pytest.approx(
        float(torch.linalg.svdvals(points)[:5].square().sum()), rel=1e-3
    )


def test_patch_matching_redraws_a_real_picture_as_itself():
    real = normal(2, 3, 19, 26)
    torch.testing.assert_close(_Bank(real, real).redraw(real), real, atol=0.02, rtol=0)


@pytest.mark.parametrize("capacity", [1, 2])
def test_no_source_wins_more_often_than_its_capacity(step, capacity):
    coupling, rows = (
        WinnerTakesAll(capacity=capacity),
        len(step.loader.data.train.marginal("source")),
    )
    epoch = torch.cat([coupling.draw(step, FORWARD, 20).sides["source"] for _ in range(rows // 20)])
    assert epoch.unique(dim=0, return_counts=True)[1].max() == capacity
    for _ in range(2):
        coupling.draw(step, FORWARD, 20)
    assert step.memory["wins.source"].sum() <= 40  # a new epoch


def test_better_couplings_find_closer_pairs(step):
    couplings = [Independent(), WinnerTakesAll(2, None), WinnerTakesAll(8, None), Transport()]
    batches = [[each.draw(step, FORWARD, 60) for _ in range(10)] for each in couplings]
    losses = [
        sum(Denoising().loss(step, FORWARD, b).mean().item() for b in each) for each in batches
    ]
    assert losses[0] > losses[1] > losses[2]
    assert losses[0] > 2 * losses[3]


@pytest.mark.parametrize(
    ("rho", "error", "trusted"), [(0.005, 0.8, False), (0.005, 0.3, True), (0.1, 0.8, True)]
)
def test_a_few_held_out_pairs_cannot_vouch_for_a_small_lead(synthetic, rho, error, trusted):
    class Rival(Teacher):
        title = "a rival"

        def invent(self, step, direction, batch):
            return batch.sides["source"] + error

    class Own(BackTranslation):
        def invent(self, step, direction, batch):
            return batch.sides["source"] + 1

    data = reveal(open_store(synthetic()), rho)
    step = Trainer(resolve(Request("auto"), data), data, 0, torch.device("cpu")).context()
    assert judge_on_pairs(step, FORWARD, [Rival(), Own()]).teacher == (0 if trusted else 1)


@pytest.mark.parametrize("look", ["turned and tinted", "depth from above"])
def test_cameras_fitted_to_a_few_pairs_render_other_shapes(solids, look):
    views, grids = solids(60, 16, 48)
    if look == "depth from above":
        pictures = (
            np.where(grids.any(2), grids.argmax(2) / 16, -1).repeat(2, 1).repeat(3, 2)[..., None]
        )
    else:
        pictures, grids = 1 - views[:, 1, ::-1] / [130, 200, 255], grids.transpose(0, 3, 1, 2)
    rendered = fit_camera(grids[:20], pictures[:20]).render(grids[20:])
    error, plain = (np.abs(each - pictures[20:]).mean() for each in (rendered, pictures.mean(0)))
    assert error < 0.1 * plain
