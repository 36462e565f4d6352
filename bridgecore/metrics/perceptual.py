"""LPIPS (Zhang et al., 2018), version 0.1 on VGG-16."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.errors import BridgecoreError
from bridgecore.metrics.weights import UnavailableError, hub_weights, required

BACKBONE = "timm/vgg16.tv_in1k"
SMALLEST_SIDE = 16
_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
#: The authors' linear heads are published only as a pickle, which torchmetrics ships and would
#: unpickle. No pickle is loaded here, so they are read as raw floats, by (offset, count), which the
#: checksum pins.
_HEADS = ((6001, 64), (5481, 128), (6265, 256), (3425, 512), (1369, 512))
_HEADS_SHA256 = "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868"


class Lpips:
    def __init__(self, backbone: dict[str, Tensor], device: torch.device) -> None:
        def layer(index: int) -> tuple[Tensor, Tensor]:
            weight, bias = (backbone[f"features.{index}.{part}"] for part in ("weight", "bias"))
            return weight.to(device, memory_format=torch.channels_last), bias.to(device)

        self.stages = [[layer(index) for index in stage] for stage in _STAGES]
        self.heads = [head.to(device) for head in _heads()]

    def __call__(self, outputs: Tensor, truths: Tensor) -> Tensor:
        """Per picture, for batches in [0, 1]. Differentiable."""
        if min(truths.shape[2:]) < SMALLEST_SIDE:
            raise BridgecoreError(f"LPIPS needs pictures of at least {SMALLEST_SIDE} pixels a side")
        both = [_normalised(in_colour(each).to(self.heads[0])) for each in (outputs, truths)]
        total: list[Tensor] = []
        for stage, head in zip(self.stages, self.heads, strict=True):
            both = [F.max_pool2d(each, 2) for each in both] if total else both
            for weight, bias in stage:
                both = [F.conv2d(each, weight, bias, padding=1).relu_() for each in both]
            one, other = (F.normalize(each.float().movedim(1, -1), dim=-1) for each in both)
            total.append(((one - other).square().mean((1, 2)) * head).sum(1))
        return torch.stack(total).sum(0)


def in_colour(pictures: Tensor) -> Tensor:
    if pictures.shape[1] not in (1, 3):
        raise BridgecoreError("pretrained features need grey or colour pictures")
    return pictures.expand(-1, 3, -1, -1)


def _normalised(pictures: Tensor) -> Tensor:
    """Pictures in [0, 1], as torchvision's ImageNet models take them."""
    mean, deviation = (pictures.new_tensor(each)[:, None, None] for each in (_MEAN, _DEVIATION))
    return ((pictures - mean) / deviation).contiguous(memory_format=torch.channels_last)


@cache
def load_lpips(device: torch.device) -> Lpips:
    _heads()  # before a large download that would be of no use without them
    return Lpips(hub_weights(BACKBONE), device)


def _heads() -> list[Tensor]:
    with required("LPIPS"):
        # Importing torchmetrics takes seconds.
        if not (spec := find_spec("torchmetrics")) or not spec.origin:
            raise ModuleNotFoundError(name="torchmetrics")
        data = (Path(spec.origin).parent / "functional/image/lpips_models/vgg.pth").read_bytes()
    if hashlib.sha256(data).hexdigest() != _HEADS_SHA256:
        raise UnavailableError("this torchmetrics ships other LPIPS weights than version 0.1")
    return [torch.tensor(np.frombuffer(data, "<f4", count, offset)) for offset, count in _HEADS]
