"""Solvers against the exact denoiser of a Gaussian target."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from bridgecore.bridges.noise import SampleNoise
from bridgecore.bridges.processes import Brownian, Process, VarianceExploding, VariancePreserving
from bridgecore.bridges.solvers import (
    Direct,
    Dynamics,
    EulerMaruyama,
    HybridHeun,
    Posterior,
    rollout,
)
from bridgecore.losses.cycles import mirrored_noise

MEAN, DEVIATION, SOURCE = 0.8, 0.4, -0.5


def exact_walk(process, count, calls=None):
    generator = torch.Generator().manual_seed(0)
    source = torch.full((count,), SOURCE, dtype=torch.float64)

    def denoise(state, t):
        if calls is not None:
            calls.append(float(t))
        a, b, c = process.weights(t)
        gain = b * DEVIATION**2 / ((b * DEVIATION) ** 2 + c**2 + 1e-300)
        return MEAN + gain * (state - a * source - b * MEAN)

    return Dynamics(
        process, source, denoise, lambda: torch.randn(count, generator=generator).double()
    )


def solve(solver, dynamics, steps):
    return list(rollout(solver, dynamics, solver.times(dynamics.process, steps)))[-1]


@pytest.mark.parametrize("name", Process.table)
@pytest.mark.parametrize(
    ("solver", "steps"),
    [
        (Posterior(spacing=3), 300),
        (Posterior(eta=0, spacing=3), 150),
        (Posterior(eta=0, order=2, spacing=3), 60),
        (Posterior(eta=0, order=3, spacing=3), 60),
        (HybridHeun(), 150),
        (EulerMaruyama(), 500),
    ],
    ids=str,
)
def test_solvers_draw_the_target_distribution(name, solver, steps):
    process = VarianceExploding(noise=3) if name == "ve" else Process.table[name]()
    samples = solve(solver, exact_walk(process, 8000), steps)
    assert float(samples.mean()) == pytest.approx(MEAN, abs=0.02)
    assert float(samples.std()) == pytest.approx(DEVIATION, rel=0.05)


@pytest.mark.parametrize(
    ("solver", "order", "steps"),
    [(Posterior(eta=0), 1, 200), (Posterior(eta=0, order=2), 2, 200), (HybridHeun(churn=0), 2, 20)],
    ids=str,
)
def test_deterministic_solvers_converge_at_their_order(solver, order, steps):
    """Heun is measured on a coarser grid: on a fine one, its error is that of the rates."""
    ratio = flow_error(solver, steps) / flow_error(solver, 2 * steps)
    assert math.log2(ratio) == pytest.approx(order, abs=0.3)


def test_the_third_order_beats_the_second():
    third, second = (flow_error(Posterior(eta=0, order=order), 40, True) for order in (3, 2))
    assert third < second / 5


def flow_error(solver, steps, warm=False):
    """The probability flow keeps a state's quantile, which gives the exact solution."""
    process = VariancePreserving()

    def exact(t):
        a, b, c = process.weights(t)
        return (a * SOURCE + b * MEAN + ((b * DEVIATION) ** 2 + c**2).sqrt()).view(1)

    dynamics, times = (
        exact_walk(process, 1),
        torch.linspace(0.8, 0.2, steps + 1, dtype=torch.float64),
    )
    state = exact(times[0])
    for index in range(steps):
        state = solver.step(dynamics, state, times[index], times[index + 1])
        if warm and index < 2:  # the first steps have too little history for the full order
            state = exact(times[index + 1])
    return abs(float(state - exact(times[-1])))


@pytest.mark.parametrize(
    ("solver", "evaluations"),
    [
        (HybridHeun(), 119),
        (HybridHeun(churn=0), 79),
        (Posterior(eta=0, order=3), 40),
        (Direct(), 1),
    ],
    ids=str,
)
def test_forty_steps_take_the_papers_number_of_evaluations(solver, evaluations):
    calls = []
    solve(solver, exact_walk(VariancePreserving(), 1, calls), 40)
    assert len(calls) == evaluations


@pytest.mark.parametrize("solver", [Posterior(), EulerMaruyama(), HybridHeun()], ids=str)
def test_one_step_gives_the_mean(solver):
    assert float(solve(solver, exact_walk(Brownian(), 1), 1)) == pytest.approx(MEAN, abs=1e-3)


def test_mirrored_noise_retraces_a_path():
    process, times = Brownian(), torch.tensor([1, 0.8, 0.5, 0.2, 0], dtype=torch.float64)
    ends = torch.tensor([[-1.0], [2.0]], dtype=torch.float64)
    noises = list(torch.tensor([[0.3], [-1.2], [0.9]], dtype=torch.float64))
    replay, mirrored = iter(noises), mirrored_noise(process, times, noises)
    there = Dynamics(process, ends[0], lambda state, t: ends[1], lambda: next(replay))
    back = Dynamics(process, ends[1], lambda state, t: ends[0], lambda: mirrored(ends[0]))
    out, home = (
        torch.cat(list(rollout(Posterior(), dynamics, times))[:-1]) for dynamics in (there, back)
    )
    torch.testing.assert_close(home, out.flip(0))


def test_noise_keyed_by_samples_is_standard_and_independent():
    noise = SampleNoise(np.arange(20_000.0)[:, None], seed=0, draw=0, device=torch.device("cpu"))
    draws = torch.cat([noise(torch.zeros(20_000, 3)) for _ in range(2)], 1).numpy()
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(draws.T) - np.eye(6)).max() < 0.03
