"""The early layers of ResNet-18 (He et al., 2016), frozen, to compare pictures by."""

import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.pixels import with_channels

#: The channels of the maps that it gives.
WIDTHS = (64, 64, 128)
#: ImageNet's pixels, on a scale of [−1, 1].
_MEAN, _DEVIATION = -0.1, 0.45
_BLOCKS = [f"layer{level}.{block}." for level in (1, 2) for block in (0, 1)]
_SHAPES = {"conv1": (64, 3, 7, 7), "layer2.0.downsample.0": (128, 64, 1, 1)}
_SHAPES |= {
    f"{at}conv{n}": (w, w, 3, 3)
    for at, w in zip(_BLOCKS, (64, 64, 128, 128), strict=True)
    for n in (1, 2)
}
_SHAPES["layer2.0.conv1"] = (128, 64, 3, 3)


class ResNet:
    def __init__(self, weights: dict[str, Tensor] | None, device: torch.device) -> None:
        """`weights` have torchvision's names. Without them, its filters are random."""
        self.layers, generator = {}, torch.Generator().manual_seed(0)
        for name, shape in _SHAPES.items():
            if weights:  # the batch norm is folded into its convolution
                norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
                gain = weights[f"{norm}.weight"] * (weights[f"{norm}.running_var"] + 1e-5).rsqrt()
                kernel = weights[f"{name}.weight"] * gain.view(-1, 1, 1, 1)
                bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
            else:
                kernel, bias = torch.randn(shape, generator=generator), torch.zeros(shape[0])
                kernel = (kernel - kernel.mean((2, 3), True) * (shape[2] > 3)) / kernel[
                    0
                ].numel() ** 0.5
            kernel = kernel.float().to(device, memory_format=torch.channels_last)
            self.layers[name] = kernel, bias.float().to(device)

    @staticmethod
    def fits(weights: dict[str, Tensor]) -> bool:
        found = {name: getattr(weights.get(f"{name}.weight"), "shape", None) for name in _SHAPES}
        return found == _SHAPES

    def __call__(self, pictures: Tensor) -> list[Tensor]:
        pixels = (with_channels(pictures, 3) - _MEAN) / _DEVIATION
        maps = [
            self._apply("conv1", pixels.contiguous(memory_format=torch.channels_last), 2).relu()
        ]
        hidden = F.max_pool2d(maps[0], 3, 2, 1)
        for at in _BLOCKS:
            halves = f"{at}downsample.0" in self.layers
            change = self._apply(f"{at}conv2", self._apply(f"{at}conv1", hidden, 1 + halves).relu())
            hidden = self._apply(f"{at}downsample.0", hidden, 2) if halves else hidden
            maps.append(hidden := (hidden + change).relu())
        return maps[::2]

    def _apply(self, name: str, hidden: Tensor, stride: int = 1) -> Tensor:
        kernel, bias = self.layers[name]
        return F.conv2d(hidden, kernel, bias, stride, kernel.shape[2] // 2)
