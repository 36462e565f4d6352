"""Fréchet distances and Inception scores. Figures from different weights have different names."""

import os
from functools import cache, partial
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from bridgecore.metrics.perceptual import in_colour
from bridgecore.metrics.weights import UnavailableError, hub_weights, required

TORCHVISION_WEIGHTS = "timm/inception_v3.tv_in1k"
#: Names the standard weights as safetensors. They are published only as a pickle.
FID_VARIABLE = "BRIDGECORE_FID_WEIGHTS"
SIDE = 299
SPLITS = 10


class Inception:
    def __init__(self, weights: dict[str, Tensor], standard: bool, device: torch.device) -> None:
        with required("Inception"):
            from timm.models.inception_v3 import InceptionV3  # takes seconds

        self.network, self.standard, self.device = (
            InceptionV3(len(weights["fc.bias"])),
            standard,
            device,
        )
        self.network.load_state_dict({k: v for k, v in weights.items() if "AuxLogits" not in k})
        self.network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for name, block in self.network.named_children():
            if standard and hasattr(block, "branch_pool"):
                block.register_forward_pre_hook(partial(_pool_as_in_2015, name == "Mixed_7c"))

    @torch.no_grad()
    def __call__(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Pooled features and class logits, for pictures in [0, 1]."""
        pictures = F.interpolate(pictures.float().to(self.device), (SIDE, SIDE), mode="bilinear")
        pictures = in_colour(2 * pictures - 1).contiguous(memory_format=torch.channels_last)
        features = self.network.forward_features(pictures).mean((2, 3))
        # The standard score leaves out the bias.
        logits = F.linear(
            features, self.network.fc.weight, None if self.standard else self.network.fc.bias
        )
        return features.double().cpu(), logits.double().cpu()


def _pool_as_in_2015(by_maximum: bool, block: Any, inputs: tuple[Tensor]) -> None:
    """The original network's averages ignore the padding, and its last block takes the maximum."""

    def replace(*_: object) -> Tensor:
        handle.remove()
        if by_maximum:
            return F.max_pool2d(inputs[0], 3, 1, 1)
        return F.avg_pool2d(inputs[0], 3, 1, 1, count_include_pad=False)

    handle = block.branch_pool.register_forward_pre_hook(replace)


@cache
def load_inception(standard: bool, device: torch.device) -> Inception:
    if not standard:
        return Inception(hub_weights(TORCHVISION_WEIGHTS), False, device)
    if not (path := os.environ.get(FID_VARIABLE)):
        raise UnavailableError(
            f"set {FID_VARIABLE} to the standard Inception weights, or use fd_tv and is_tv"
        )
    with required(path):
        weights = load_file(path)
    if len(weights.get("fc.bias", ())) != 1008:
        raise UnavailableError(f"{path} does not hold the standard Inception's 1,008 classes")
    return Inception(weights, True, device)


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Between Gaussians fitted to two sets of (N, D) features.

    With Σ = RᵀR, the trace of √(Σ₁Σ₂) is the sum of R₁R₂ᵀ's singular values. That needs no
    matrix root, and stays exact with fewer samples than features.
    """
    one, other = (
        torch.linalg.qr((each - each.mean(0)) / (len(each) - 1) ** 0.5, mode="r").R
        for each in (first, second)
    )
    spread = (
        one.square().sum() + other.square().sum() - 2 * torch.linalg.svdvals(one @ other.T).sum()
    )
    return float((first.mean(0) - second.mean(0)).square().sum() + spread.clamp(min=0))


def inception_score(logits: Tensor) -> float:
    """The mean over ten interleaved parts, or over fewer if a part would have under 500 samples."""
    count = min(SPLITS, max(1, len(logits) // 500))
    scores = []
    for part in (logits[start::count].log_softmax(1) for start in range(count)):
        overall = part.exp().mean(0).clamp(min=1e-300).log()
        scores.append((part.exp() * (part - overall)).sum(1).mean().exp())
    return float(torch.stack(scores).mean())
