"""Metrics of a fused picture F against its two sources A and B.

Each batch is (N, 1, H, W) grey levels from 0 to 255, in double precision.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.metrics.catalogue import METRICS, Metric
from bridgecore.metrics.errors import mse, per_sample_mean
from bridgecore.metrics.image import HIGHEST_PSNR, gaussian
from bridgecore.pixels import blur

#: VIF's four scales need this many pixels a side.
SMALLEST_SIDE = 41


def sobel(grey: Tensor, border: str) -> tuple[Tensor, Tensor]:
    """Unnormalised derivatives, across and down."""
    x = F.pad(grey, (1, 1, 1, 1), mode=border)
    across, down = x[..., 2:] - x[..., :-2], x[:, :, 2:] - x[:, :, :-2]
    return (
        across[:, :, :-2] + 2 * across[:, :, 1:-1] + across[:, :, 2:],
        down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:],
    )


def _pearson(x: Tensor, y: Tensor) -> Tensor:
    """0 where either is constant."""
    x, y = (each.flatten(1) - each.flatten(1).mean(1, keepdim=True) for each in (x, y))
    return (x * y).sum(1) / (x.norm(dim=1) * y.norm(dim=1)).clamp(min=1e-12)


def _entropy(levels: Tensor, bins: int = 256) -> Tensor:
    """In nats."""
    rows = levels.flatten(1).long()
    counts = levels.new_zeros(len(rows), bins).scatter_add_(
        1, rows, levels.new_ones(()).expand(rows.shape)
    )
    return torch.special.entr(counts / rows.shape[1]).sum(1)


def _mutual_information(source: Tensor, fused: Tensor) -> Tensor:
    return _entropy(source) + _entropy(fused) - _entropy(256 * source + fused, 256**2)


def _vif(source: Tensor, fused: Tensor) -> Tensor:
    kept = offered = source.new_zeros(len(source))
    for size in (17, 9, 5, 3):
        taps = gaussian(size, size / 5)
        if size < 17:
            source, fused = (blur(each, taps)[:, :, ::2, ::2] for each in (source, fused))
        a, f = blur(source, taps), blur(fused, taps)
        spread_a, spread_f = (
            (blur(x * x, taps) - m * m).clamp(min=0) for x, m in ((source, a), (fused, f))
        )
        shared = blur(source * fused, taps) - a * f
        gain = (shared / (spread_a + 1e-10)).clamp(min=0) * (
            torch.minimum(spread_a, spread_f) >= 1e-10
        )
        residual = (spread_f - gain * shared).clamp(min=0)
        kept = kept + (gain**2 * spread_a / (residual + 2)).log1p().flatten(1).sum(1)
        offered = offered + (spread_a / 2).log1p().flatten(1).sum(1)
    return kept / offered.clamp(min=1e-6)


def _qabf(fused: Tensor, first: Tensor, second: Tensor) -> Tensor:
    def edges(grey: Tensor) -> tuple[Tensor, Tensor]:
        across, down = sobel(grey, "constant")
        return across.hypot(down), torch.where(across == 0, math.pi / 2, (down / across).atan())

    own, own_angle = edges(fused)
    kept = offered = fused.new_zeros(len(fused))
    for strength, angle in map(edges, (first, second)):
        ratio = torch.minimum(own, strength) / torch.maximum(own, strength).clamp(min=1e-12)
        aligned = 1 - (angle - own_angle).abs() / (math.pi / 2)
        quality = (
            0.9994 * (15 * (ratio - 0.5)).sigmoid() * 0.9879 * (22 * (aligned - 0.8)).sigmoid()
        )
        kept, offered = (
            kept + per_sample_mean(quality * strength),
            offered + per_sample_mean(strength),
        )
    return kept / (offered + 1e-12)


def _psnr(fused: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (10 * (2 * 255**2 / (mse(fused, first) + mse(fused, second))).log10()).clamp(
        max=HIGHEST_PSNR
    )


def _average_gradient(fused: Tensor, *_: Tensor) -> Tensor:
    down, across = torch.gradient(fused, dim=(2, 3))
    return per_sample_mean(across.hypot(down)) / 2**0.5


def _spatial_frequency(fused: Tensor, *_: Tensor) -> Tensor:
    down, across = (per_sample_mean(fused.diff(dim=axis).square()) for axis in (2, 3))
    return (down + across).sqrt()


FUSION: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "cc": lambda f, a, b: (_pearson(a, f) + _pearson(b, f)) / 2,
    "psnr_ab": _psnr,
    "scd": lambda f, a, b: _pearson(a, f - b) + _pearson(b, f - a),
    "vif": lambda f, a, b: _vif(a, f) + _vif(b, f),
    "qabf": _qabf,
    "mi": lambda f, a, b: _mutual_information(a, f) + _mutual_information(b, f),
    "en": lambda f, a, b: _entropy(f) / math.log(2),
    "sd": lambda f, a, b: f.flatten(1).std(1, correction=0),
    "ag": _average_gradient,
    "ei": lambda f, a, b: per_sample_mean(torch.hypot(*sobel(f, "replicate"))),
    "sf": _spatial_frequency,
}

_BOTH = "the clean target and the guide, in grey levels"
_NOISY = "noise raises it too"
METRICS.update(
    {
        "cc": Metric(
            "CC", True, f"mean Pearson correlation with {_BOTH}", ".3f", range=(-1.0, 1.0)
        ),
        "psnr_ab": Metric(
            "PSNR-AB",
            True,
            f"dB, of the mean squared error against {_BOTH}",
            ".2f",
            range=(-math.inf, 100.0),
        ),
        "scd": Metric(
            "SCD", True, f"r(A, F − B) + r(B, F − A), for {_BOTH}", ".3f", range=(-2.0, 2.0)
        ),
        "vif": Metric("VIF", True, f"in pixels at four scales, summed over {_BOTH}", ".3f"),
        "qabf": Metric(
            "Qabf",
            True,
            f"Sobel edges kept from {_BOTH}; a tie has ratio 1",
            ".3f",
            range=(0.0, 1.0),
        ),
        "mi": Metric("MI", True, f"mutual information in nats, summed over {_BOTH}", ".3f"),
        "en": Metric(
            "EN", True, "entropy of the output's 256 grey levels, in bits", ".2f", range=(0.0, 8.0)
        ),
        "sd": Metric("SD", True, "standard deviation of the output's grey levels", ".1f"),
        "ag": Metric(
            "AG", True, f"mean of √((Gx² + Gy²)/2), by central differences; {_NOISY}", ".2f"
        ),
        "ei": Metric("EI", True, f"mean Sobel magnitude; {_NOISY}", ".1f"),
        "sf": Metric(
            "SF", True, f"root of the mean squared steps across and down; {_NOISY}", ".2f"
        ),
    }
)
