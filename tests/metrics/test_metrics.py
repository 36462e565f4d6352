"""Metrics against independent libraries."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier

from bridgecore.evaluation.measures import as_tensor
from bridgecore.metrics.distribution import content_accuracy, mmd2, sliced_wasserstein
from bridgecore.metrics.errors import energy_score
from bridgecore.metrics.image import is_blank, psnr, ssim

seeds = st.integers(0, 1000)


@given(seeds, st.integers(11, 30), st.integers(11, 30), st.sampled_from([1, 3]))
def test_psnr_and_ssim_agree_with_scikit_image(seed, height, width, channels):
    rng = np.random.default_rng(seed)
    truth = rng.integers(256, size=(height, width, channels)).astype(np.uint8)
    output = (truth + rng.normal(0, 30, truth.shape)).clip(0, 255).astype(np.uint8)
    tensors = [as_tensor(each[None], 255) for each in (output, truth)]
    expected = structural_similarity(
        output, truth, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert float(ssim(*tensors)) == pytest.approx(expected)
    decibels = psnr((tensors[0] - tensors[1]).square().mean()[None], is_blank(tensors[1]))
    assert float(decibels) == pytest.approx(peak_signal_noise_ratio(truth, output))


@given(seeds)
def test_sliced_wasserstein_in_one_dimension_is_scipys(seed):
    x, y = np.random.default_rng(seed).normal([[[0]], [[1]]], 1, (2, 50, 1))
    found = sliced_wasserstein(torch.tensor(x), torch.tensor(y))
    assert found == pytest.approx(wasserstein_distance(x[:, 0], y[:, 0]))


def test_sliced_wasserstein_of_a_shift_is_its_mean_projection():
    x = torch.randn(100, 2, generator=torch.Generator().manual_seed(0))
    assert sliced_wasserstein(x, x + torch.tensor([3.0, 0])) == pytest.approx(6 / np.pi, rel=0.06)


@given(seeds, st.floats(0.3, 3))
def test_mmd_is_the_u_statistic(seed, bandwidth):
    rng, gamma = np.random.default_rng(seed), 0.5 / bandwidth**2
    x, y = rng.normal(size=(30, 3)), rng.normal(0.5, 1, (40, 3))
    within = sum(rbf_kernel(a, gamma=gamma)[~np.eye(len(a), dtype=bool)].mean() for a in (x, y))
    expected = within - 2 * rbf_kernel(x, y, gamma=gamma).mean()
    assert mmd2(torch.tensor(x), torch.tensor(y), bandwidth) == pytest.approx(expected, abs=1e-9)


@given(seeds)
def test_content_accuracy_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=200)  # two classes cannot tie
    points = rng.normal(labels[:, None], 1, (200, 4))
    expected = KNeighborsClassifier(5).fit(points[50:], labels[50:]).score(points[:50], labels[:50])
    parts = (points[:50], labels[:50], points[50:], labels[50:])
    assert content_accuracy(*map(torch.tensor, parts)) == pytest.approx(expected)


def test_the_energy_score_prefers_the_true_spread_to_blur_and_to_noise():
    one, other, truth = torch.randn(3, 20_000, 4, generator=torch.Generator().manual_seed(0))
    scores = {k: float(energy_score(k * one, k * other, truth).mean()) for k in (0, 0.7, 1, 1.4)}
    assert min(scores, key=scores.get) == 1
