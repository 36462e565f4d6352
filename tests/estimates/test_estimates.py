"""The estimate's mathematics, against plain refits and scikit-learn."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from bridgecore.bridges.processes import Brownian, VariancePreserving
from bridgecore.bridges.solvers import Angular, Dynamics, rollout
from bridgecore.codecs.bounds import fit_bounds
from bridgecore.data.samples import Samples
from bridgecore.estimates import ridge
from bridgecore.estimates.candidates import Problem
from bridgecore.estimates.errors import fit_errors
from bridgecore.estimates.fitting import CANDIDATES, fit_estimate
from bridgecore.estimates.linear import Mean
from bridgecore.estimates.storage import pack, unpack
from bridgecore.estimates.views import Side
from bridgecore.estimates.weighing import on_simplex
from bridgecore.metrics import regression

seeds = st.integers(0, 2**31)


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def problem(source, target, pairs, groups=None, **options):
    """The rows past `pairs` go in turn to the unpaired sides."""
    sides = [
        Side(each[:pairs], each[pairs + at :: 2], torch.ones(each.shape[1]))
        for at, each in enumerate((source, target))
    ]
    return Problem(*sides, torch.arange(pairs) if groups is None else groups, **options)


@given(seeds, st.integers(1, 30), st.sampled_from([2, 5, 20]), st.booleans())
def test_ridge_leaves_out_groups_as_refitting_does(seed, features, count, intercept):
    x, y = normal(seed, 20, features).double(), normal(seed + 1, 20, 3)
    groups = torch.cat([torch.arange(count), normal(seed, 20 - count).abs().mul(9).long() % count])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ridge, "PENALTIES", torch.tensor([0.05], dtype=torch.float64))
        found = ridge.ridge(x.clone(), y, groups, intercept)
    penalty = 0.05 * float(torch.linalg.matrix_norm(x - x.mean(0) * intercept, 2) ** 2)

    def refit(rows):
        return Ridge(penalty, fit_intercept=intercept).fit(x[rows], y[rows]).predict(x)

    fitted = x.float() @ found.axes @ found.loads + found.bias
    np.testing.assert_allclose(fitted, refit(slice(None)), atol=1e-4)
    for group in range(count):
        own = groups == group
        np.testing.assert_allclose(found.held_out[own], refit(~own)[own], atol=1e-4)


@given(seeds, st.integers(1, 6))
def test_weights_are_the_best_on_the_simplex(seed, count):
    errors = (normal(seed, 30, count) + normal(seed + 1, 30, 1)).double().numpy()
    gram = errors.T @ errors
    weights, constraint = on_simplex(gram), {"type": "eq", "fun": lambda w: w.sum() - 1}
    best = minimize(
        lambda w: w @ gram @ w,
        np.ones(count) / count,
        bounds=[(0, 1)] * count,
        constraints=constraint,
    )
    assert (weights.min() >= 0, weights.sum()) == (True, pytest.approx(1))
    assert weights @ gram @ weights <= best.fun * (1 + 1e-4)


@pytest.mark.parametrize("candidate", [Mean(), *CANDIDATES], ids=lambda each: each.name)
def test_no_candidate_learns_a_groups_targets_from_the_group_itself(candidate):
    """Each group repeats one pair of unrelated rows, so only a leak could beat the mean."""
    source, target = (normal(seed, 500, 6) for seed in (0, 1))
    groups = torch.arange(200) % 50
    for at, side in enumerate((source, target)):
        side[:200] = side[groups] + 0.01 * normal(2 + at, 200, 6)
    whole = problem(source, target, 200, groups, steps=100)
    fits = [fit for each in (whole.alone, whole) for fit in candidate.fits(each)]
    assert fits
    for fit in fits:
        assert whole.error(fit.predictions(slice(None))) > 0.93


@pytest.mark.parametrize("candidate", CANDIDATES, ids=lambda each: each.name)
def test_each_candidate_beats_the_mean_by_what_it_claims(candidate):
    centres = 2 * normal(0, 8, 5)
    source = centres[torch.arange(1500) % 8][normal(1, 1500).argsort()] + 0.5 * normal(2, 1500, 5)
    target = source + source.sin() + 0.3 * normal(3, 1500, 5)
    known = problem(source[:1000], target[:1000], 150, steps=300)
    with torch.no_grad():
        fits = list(candidate.fits(known))
    assert fits
    for fit in fits:
        error = float(((fit.decoded()(source[1000:]) - target[1000:]) * known.gain).square().mean())
        assert error < 0.35
        assert error == pytest.approx(known.error(fit.predictions(slice(None))), rel=0.4)


def test_an_estimate_survives_json_and_keeps_shared_parts_once():
    source = normal(0, 300, 4)
    estimate = fit_estimate(problem(source, source.square(), 60, steps=50), CANDIDATES).estimate
    records, tensors = pack(estimate, "")
    again = unpack(json.loads(json.dumps(records)), tensors)
    assert again.guess(source).equal(estimate.guess(source))
    assert len({id(each) for each in tensors.values()}) == len(tensors)


def test_a_late_estimate_says_what_it_left_out():
    source = normal(0, 100, 4)
    fitted = fit_estimate(problem(source, 2 * source, 100, late=lambda: True), CANDIDATES)
    assert "no time for kernels" in fitted.note
    torch.testing.assert_close(fitted.estimate.guess(source)[:, :-1], 2 * source, atol=0.02, rtol=0)


@given(seeds)
def test_errors_become_latents_and_return(seed):
    guesses = torch.cat([normal(seed, 300, 3), normal(seed + 1, 300, 1).abs()], 1)
    errors = normal(seed + 2, 300, 3).exp() @ (normal(seed + 3, 3, 3) / 4 + torch.eye(3))
    model = fit_errors(guesses, guesses[:, :-1] + errors)
    latents = model.encode(guesses, guesses[:, :-1] + errors)
    assert (latents.T.cov() - torch.eye(3)).abs().max() < 0.45
    gaps = (model.decode(guesses, latents, torch.zeros(300, 3)) - errors).abs()
    assert gaps.median() < 0.05 * errors.std()


def test_the_errors_scale_follows_the_estimate():
    """Counts err more where they are large."""
    guesses = torch.cat([normal(0, 2000, 4), torch.ones(2000, 1)], 1)
    sizes = (0.5 * guesses[:, :-1]).exp()
    scales = fit_errors(guesses, guesses[:, :-1] + sizes * normal(1, 2000, 4)).scales(guesses)
    assert (scales / sizes / (2 / np.pi) ** 0.5).log().abs().mean() < 0.1


@pytest.mark.parametrize("process", [Brownian(1.5), VariancePreserving()], ids=str)
def test_angular_steps_keep_a_normal_spread_and_converge_on_two_modes(process):
    source, noise = torch.full((4000, 1), 3.0).double(), normal(0, 4000, 1).double()

    def draw(posterior_mean, steps):
        def denoise(state, t):
            a, b, c = process.weights(t)
            return source + posterior_mean(state - (a + b) * source, b, c)

        dynamics = Dynamics(process, source, denoise, lambda: noise)
        return [*rollout(Angular(), dynamics, Angular().times(process, steps))][-1] - source

    for steps in (2, 3, 16):
        torch.testing.assert_close(draw(lambda x, b, c: x * b / (b**2 + c**2), steps), noise)
    few, many = (draw(lambda x, b, c: (x * b / c**2).tanh(), steps) for steps in (4, 32))
    assert (many.abs() - 1).abs().mean() < min(0.01, (few.abs() - 1).abs().mean() / 4)
    assert many.sign().mean().abs() < 0.05


@given(seeds, st.integers(2, 40), st.integers(1, 5))
def test_r2_is_scikit_learns_without_the_constant_columns(seed, rows, width):
    outputs, truths = (normal(seed + at, rows, width + 1).double() for at in range(2))
    truths[:, 0] = 7
    expected = r2_score(truths[:, 1:], outputs[:, 1:], multioutput="raw_values")
    assert float(regression.r2(outputs, truths).mean()) == pytest.approx(expected.mean())
    np.testing.assert_allclose(regression.r2_by_column(outputs, truths)[1:], expected)


def test_partners_are_counted_as_by_hand():
    truths = torch.tensor([[0.0], [1.0], [3.0], [3.0]]).double()
    outputs = torch.tensor([[0.1], [2.9], [3.0], [0.0]]).double()
    assert regression.top1(outputs, truths).tolist() == [1, 0, 0.5, 0]
    assert (3 * regression.foscttm(outputs, truths)).tolist() == pytest.approx([0, 2, 0.5, 2.5])


def test_an_open_end_stops_at_piles_at_zero_and_for_shares_at_one():
    def bounds(values, open_ends):
        samples = Samples(values.ravel(), np.full((len(values), 1), values.shape[1]))
        return fit_bounds(samples, samples.domain, np.arange(len(values)), open_ends)

    rng = np.random.default_rng(0)
    values = np.c_[rng.normal(size=99), rng.lognormal(size=99), rng.normal(size=99).clip(max=0.5)]
    np.testing.assert_array_equal(bounds(values, (False, False)), [values.min(0), values.max(0)])
    low, high = bounds(values, (True, True))
    assert (low[0] < -10, low[1], high[1] > 100, high[2]) == (True, 0, True, 0.5)
    assert bounds(rng.random((9, 2)), (False, False)).tolist() == [[0, 0], [1, 1]]
