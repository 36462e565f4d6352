"""The fusion metrics, against SciPy, scikit-image, scikit-learn and torchmetrics."""

import json

import numpy as np
import pytest
import torch
from scipy import ndimage, stats
from skimage.measure import shannon_entropy
from sklearn.metrics import mutual_info_score

from bridgecore.tasks.fusion.classical import dark_channel_dehaze, pyramid_fusion
from bridgecore.tasks.fusion.metrics import FUSION


@pytest.fixture
def trio(blocks):
    """A fusion and its sources, in grey levels."""
    noise = np.random.default_rng(0).normal(0, 4, (3, 60, 70))
    a, b = blocks(2, 60, 70)[..., 0] * 0.8 + 20
    return (np.stack([0.6 * a + 0.4 * b, a, b]) + noise).round().clip(0, 255)


def measure(name, *pictures):
    return float(FUSION[name](*(torch.tensor(each)[None, None] for each in pictures)))


def qabf(f, a, b):
    def edges(picture):
        across, down = (ndimage.sobel(picture, axis, mode="constant") for axis in (1, 0))
        slope = np.divide(down, across, out=np.full_like(down, np.inf), where=across != 0)
        return np.hypot(across, down), np.arctan(slope)

    (own, turn), total = edges(f), 0
    for strength, angle in (edges(a), edges(b)):
        ratio = np.sort([own, strength], 0) + 1e-300
        size = 0.9994 / (1 + np.exp(-15 * (ratio[0] / ratio[1] - 0.5)))
        direction = 0.9879 / (1 + np.exp(-22 * (0.2 - abs(angle - turn) * 2 / np.pi)))
        total += (size * direction * strength).sum()
    return total / (edges(a)[0] + edges(b)[0]).sum()


def test_each_metric_agrees_with_another_implementation(trio):
    pytest.importorskip("torchmetrics")
    from torchmetrics.functional.image import visual_information_fidelity

    f, a, b = trio
    tensors = torch.tensor(trio)[:, None, None]
    expected = {
        "cc": (stats.pearsonr(f.ravel(), a.ravel())[0] + stats.pearsonr(f.ravel(), b.ravel())[0])
        / 2,
        "psnr_ab": 10 * np.log10(255**2 / np.mean([(f - a) ** 2, (f - b) ** 2])),
        "scd": sum(np.corrcoef(x.ravel(), (f - y).ravel())[0, 1] for x, y in ((a, b), (b, a))),
        "vif": float(sum(visual_information_fidelity(tensors[0], each) for each in tensors[1:])),
        "qabf": qabf(f, a, b),
        "mi": sum(
            mutual_info_score(*(x.astype(int).ravel() for x in (f, each))) for each in (a, b)
        ),
        "en": shannon_entropy(f),
        "sd": f.std(),
        "ag": np.sqrt(np.mean(np.square(np.gradient(f)), 0)).mean(),
        "ei": ndimage.generic_gradient_magnitude(f, ndimage.sobel, mode="nearest").mean(),
        "sf": np.sqrt(np.mean(np.diff(f, axis=0) ** 2) + np.mean(np.diff(f, axis=1) ** 2)),
    }
    assert {name: measure(name, *trio) for name in FUSION} == pytest.approx(expected, rel=1e-5)


def test_flat_pictures_give_finite_scores(trio):
    flat = np.full_like(trio[0], 7)
    for pictures in ((flat, *trio[1:]), (trio[0], flat, flat), (flat, flat, flat)):
        assert np.isfinite([measure(name, *pictures) for name in FUSION]).all()


def test_the_same_pixels_score_alike_in_any_type(trio, array, cli, refused):
    def score(*stored):
        f, a, b = (array(name, values[None]) for name, values in zip("fab", stored, strict=True))
        return json.loads(
            cli("score", f, a, "--guide", b, "--metrics", "psnr,vif,mi,qabf", "--json")
        )["metrics"]

    expected = score(*trio.astype(np.uint8))
    assert expected["psnr"] == pytest.approx(measure("psnr_ab", *trio))
    colour = np.repeat(trio[2][..., None], 3, 2).astype(np.uint8)
    assert score(np.float32(trio[0] / 255), np.uint16(trio[1] * 257), colour) == expected
    assert score(*trio) == expected
    paths = [array(name, values[None]) for name, values in zip("fab", trio, strict=True)]
    assert "b.npy row 0: must be a picture of the size" in refused(
        "score", *paths[:2], "--guide", array("b", trio[2:, :50])
    )
    assert "--peak" in refused("score", array("f", 100 * trio[:1]), paths[1], "--guide", paths[1])


def test_pyramid_fusion_keeps_a_picture_and_takes_detail_from_either(trio):
    a = torch.tensor(trio[1:2, None, :37, :53] / 255)
    torch.testing.assert_close(pyramid_fusion(a, a), a)
    fused = pyramid_fusion(torch.full_like(a, 0.5), a)
    assert float(fused.diff().abs().mean()) == pytest.approx(float(a.diff().abs().mean()), rel=0.05)


def test_the_dark_channel_removes_haze_from_a_scene_that_has_one():
    clean = torch.rand(
        1, 3, 90, 120, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )
    clean[:, :, :30] = 0.9  # sky, from which the airlight is read
    hazy = 0.4 * clean + 0.6 * 0.9
    assert (dark_channel_dehaze(hazy) - clean).abs().mean() < 0.3 * (hazy - clean).abs().mean()
