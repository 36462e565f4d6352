"""Metrics on pretrained networks, against other implementations with the same random weights."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.linalg import sqrtm

from bridgecore.metrics.inception import (
    FID_VARIABLE,
    frechet_distance,
    inception_score,
    load_inception,
)
from bridgecore.metrics.perceptual import Lpips, load_lpips

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    yield
    load_inception.cache_clear()
    load_lpips.cache_clear()


def test_lpips_is_torchmetrics(blocks):
    from torchmetrics.functional.image.lpips import _LPIPS

    reference = _LPIPS(net="vgg", pnet_rand=True)
    weights = {
        f"features.{name.partition('.')[2]}": t for name, t in reference.net.state_dict().items()
    }
    one, other = (torch.tensor(blocks(4, 32, 40)).movedim(-1, 1) / 255).chunk(2)
    expected = reference(one, other, normalize=True).flatten()
    torch.testing.assert_close(Lpips(weights, CPU)(one, other), expected, rtol=1e-3, atol=0)


def test_the_standard_inception_is_torch_fidelitys(blocks, tmp_path, monkeypatch):
    from torch_fidelity import feature_extractor_inceptionv3 as theirs

    kind = theirs.FeatureExtractorInceptionV3
    monkeypatch.setattr(theirs, "load_state_dict_from_url", lambda *_, **__: {})
    monkeypatch.setattr(kind, "load_state_dict", lambda *_: None)
    reference = kind("inception", ["2048", "logits_unbiased"])
    for weight in (p for p in reference.parameters() if p.ndim == 4):
        torch.nn.init.kaiming_normal_(weight)
    save_file(reference.state_dict(), tmp_path / "weights.safetensors")
    monkeypatch.setenv(FID_VARIABLE, str(tmp_path / "weights.safetensors"))
    pictures = torch.tensor(blocks(2, 299, 299)).movedim(-1, 1)
    for ours, expected in zip(
        load_inception(True, CPU)(pictures / 255), reference(pictures), strict=True
    ):
        assert (ours - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("count", [10, 200])
def test_the_frechet_distance_is_the_textbooks(count):
    one, other = torch.randn(2, count, 20, dtype=torch.float64)
    other = other @ torch.randn(20, 20, dtype=torch.float64) + 1
    a, b = np.cov(one.T), np.cov(other.T)
    expected = (one - other).mean(0).square().sum() + np.trace(a + b - 2 * sqrtm(a @ b).real)
    assert frechet_distance(one, other) == pytest.approx(float(expected), rel=1e-6)


def test_the_inception_score_is_torch_fidelitys():
    from torch_fidelity.metric_isc import isc_features_to_metric

    logits = 3 * torch.randn(100, 30, dtype=torch.float64)
    expected = isc_features_to_metric(logits, splits=1)["inception_score_mean"]
    assert inception_score(logits) == pytest.approx(expected)


def test_missing_weights_make_a_metric_unavailable(python, folder, blocks, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty"), FID_VARIABLE: ""}
    command = ("score", folder("a", blocks(3)), folder("b", blocks(3, seed=1)), "--json")
    done = python(
        "-m", "bridgecore", *command, "--metrics", "psnr,lpips,fid,fd_tv", cwd=tmp_path, **offline
    )
    result = json.loads(done.stdout)
    assert (list(result["metrics"]), list(result["unavailable"])) == (
        ["psnr"],
        ["lpips", "fid", "fd_tv"],
    )
