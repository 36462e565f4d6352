import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bridgecore.bridges.predictions import Karras, Prediction, Residual
from bridgecore.bridges.processes import (
    Brownian,
    OrnsteinUhlenbeck,
    Process,
    VarianceExploding,
    VariancePreserving,
)

PROCESSES = [kind() for kind in Process.table.values()]
every_process = pytest.mark.parametrize("process", PROCESSES, ids=lambda process: process.name)
inner_times = st.floats(0.01, 0.99)


def double(value):
    return torch.tensor(value, dtype=torch.float64)


def weights(process, t):
    return [float(each) for each in process.weights(double(t))]


@every_process
def test_a_bridge_is_pinned_at_both_ends_and_a_diffusion_ends_in_noise(process):
    kept = float((1 - torch.linspace(1e-6, 1e-2, 2000).double()).prod().sqrt())  # DDPM's √ᾱ
    assert weights(process, 0.0) == pytest.approx([0, 1, 0], abs=1e-12)
    ends = {"diffusion": [0, 1, 80], "residual-diffusion": [1 - kept, kept, 1]}
    expected, slack = ends.get(process.name, [1, 0, 0]), 1e-12 if process.pinned else 3e-4
    assert weights(process, 1.0) == pytest.approx(expected, abs=slack)


@given(inner_times)
def test_brownian_and_ve_match_their_closed_forms(t):
    assert weights(Brownian(), t) == pytest.approx([t, 1 - t, math.sqrt(2 * t * (1 - t))])
    expected = [t**2, 1 - t**2, 80 * t * math.sqrt(1 - t**2)]
    assert weights(VarianceExploding(), t) == pytest.approx(expected)


def test_vp_and_gou_match_their_reference_values():
    assert weights(VariancePreserving(), 0.5) == pytest.approx(
        [0.26042, 0.71046, 0.46253], abs=1e-5
    )
    expected = [1 - 0.36076, 0.36076, 0.10971]
    assert weights(OrnsteinUhlenbeck(noise=30 / 255), 0.5) == pytest.approx(expected, abs=1e-5)


@given(inner_times)
def test_gou_matches_its_hyperbolic_form(t):
    process = OrnsteinUhlenbeck()
    spent, total = -float(process.signal(double(t)).log()), -math.log(0.005)
    b = math.sinh(total - spent) / math.sinh(total)
    c = process.noise * math.sqrt(2 * b * math.sinh(spent))
    assert weights(process, t) == pytest.approx([1 - b, b, c])


@given(inner_times)
def test_rates_match_the_papers(t):
    assert [float(x) for x in VariancePreserving().rates(double(t))] == pytest.approx(
        [-(0.1 + 2 * t) / 2, 0.1 + 2 * t], rel=1e-4
    )
    assert float(VarianceExploding().rates(double(t))[1]) == pytest.approx(2 * 80**2 * t, rel=1e-4)
    decay, diffusion = OrnsteinUhlenbeck().rates(double(t))
    assert float(diffusion) == pytest.approx(-2 * (60 / 255) ** 2 * float(decay), rel=1e-4)


@every_process
# Within rounding of 1, the noise is too small for this check to divide by.
@given(t=st.floats(0.02, 1 - 1e-6) | st.just(1.0), share=st.floats(0.0, 0.99), eta=st.floats(0, 1))
def test_every_posterior_keeps_the_marginals(process, t, share, eta):
    t, s, target, source = double(t), double(t * share), double(0.7), double(-1.3)
    now, then = process.weights(t), process.weights(s)
    centre = now.source * source + now.target * target
    mean, deviation = process.posterior(centre, target, source, t, s, eta)
    carried = process.posterior(centre + now.noise, target, source, t, s, eta)[0] - mean
    assert float(mean) == pytest.approx(float(then.source * source + then.target * target))
    assert float(carried**2 + deviation**2) == pytest.approx(float(then.noise**2), abs=1e-9)


@every_process
@pytest.mark.parametrize("stochastic", [True, False])
def test_the_reverse_drift_carries_one_marginal_to_another(process, stochastic):
    generator = torch.Generator().manual_seed(0)
    target, source, times = double(0.7), double(-1.3), torch.linspace(0.9, 0.4, 501).double()

    def noise():
        return torch.randn(20_000, generator=generator).double()

    state = process.state(target, source, times[0], noise())
    for t, dt in zip(times, times.diff(), strict=False):
        state = state + dt * process.drift(state, target, source, t, stochastic=stochastic)
        if stochastic:
            state = state + (-dt * process.rates(t)[1]).sqrt() * noise()
    a, b, c = weights(process, 0.4)
    assert float(state.mean()) == pytest.approx(-1.3 * a + 0.7 * b, abs=0.03 * c)
    assert float(state.std()) == pytest.approx(c, rel=0.03)


@every_process
@given(t=inner_times)
def test_each_prediction_reads_its_own_quantity(process, t):
    target, source, noise = double(0.7), double(-1.3), double(0.4)
    state, now = process.state(target, source, double(t), noise), process.weights(double(t))
    outputs = {"clean": target, "noise": noise, "displacement": state - target}
    if process.pinned:
        outputs["velocity"] = (target - state) / now.source
    for name, output in outputs.items():
        frame = Prediction.table[name]().frame(state, source, now, 1.0)
        assert float(frame.base + frame.gain * output) == pytest.approx(0.7)


@every_process
@pytest.mark.parametrize("t", [0.05, 0.5, 0.95])
def test_preconditioning_gives_unit_variance_in_and_out(process, t):
    generator = torch.Generator().manual_seed(0)
    first, second, noise = torch.randn(3, 50_000, generator=generator).double()
    cases = [(Karras(0.5), first / 2, second / 2), (Residual(), second + 0.3 * first, second)]
    for prediction, target, source in cases:
        state = process.state(target, source, double(t), noise)
        frame = prediction.frame(state, source, process.weights(double(t)), 0.3)
        assert float(frame.input.std()) == pytest.approx(1, abs=0.02)
        assert float(((target - frame.base) / frame.gain).std()) == pytest.approx(1, abs=0.02)
