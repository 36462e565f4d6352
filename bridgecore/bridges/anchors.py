"""A bridge needs endpoints of one shape. The anchor is the source, brought to the target's."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.networks.base import zeroed
from bridgecore.networks.layers import convolution
from bridgecore.pixels import resize
from bridgecore.settings import Count, Range

#: Above this many features a linear map costs more than it is worth.
MOST_FEATURES = 2048
ROWS_PER_FEATURE = 10


@dataclass(frozen=True)
class Refiner:
    """DiWa's initial predictor: plain convolutions that correct the anchor. Depth 0 is none."""

    depth: Annotated[int, Range(0)] = 0
    width: Count = 64

    def create(self, axes: int, channels: int) -> nn.Module | None:
        if not (self.depth and axes):
            return None
        widths, layers = [channels, *[self.width] * (self.depth - 1)], list[nn.Module]()
        for given in widths[:-1]:
            layers += [convolution(axes, given, self.width, 3), nn.ReLU()]
        return nn.Sequential(*layers, zeroed(convolution(axes, widths[-1], channels, 3)))


class Anchor(nn.Module):
    """Resizes pictures, then maps channels: by a fitted affine map, or else as they are."""

    def __init__(self, given: int, wanted: int, scale: tuple[Fraction, ...], linear: bool) -> None:
        super().__init__()
        self.wanted, self.scale = wanted, scale
        self.affine: Tensor | None
        self.register_buffer("affine", torch.zeros(given + 1, wanted) if linear else None)

    def forward(self, source: Tensor) -> Tensor:
        if self.affine is not None:
            with torch.autocast(source.device.type, enabled=False):
                source = (source.movedim(1, -1) @ self.affine[:-1] + self.affine[-1]).movedim(-1, 1)
        elif source.shape[1] != self.wanted and source.ndim == 2:
            source = F.pad(source, (0, self.wanted - source.shape[1]))  # pads with zeros, or cuts
        elif source.shape[1] != self.wanted:
            source = source.mean(1, keepdim=True).repeat_interleave(self.wanted, 1)
        return self._resized(source)

    def _resized(self, source: Tensor) -> Tensor:
        return resize(source, self.size(tuple(source.shape[2:])))

    def size(self, source_size: tuple[int, ...]) -> tuple[int, ...]:
        """The output's height and width for a source of this size."""
        return tuple(max(1, round(n * k)) for n, k in zip(source_size, self.scale, strict=True))

    def fit(self, source: Tensor, target: Tensor) -> None:
        """Least squares, with just enough ridge to survive constant or repeated features."""
        if self.affine is not None:
            x = self._resized(source).movedim(1, -1).flatten(0, -2).double()
            y = target.movedim(1, -1).flatten(0, -2).double()
            x = torch.cat([x, torch.ones_like(x[:, :1])], 1)
            gram = x.T @ x / len(x)
            gram.diagonal().add_(1e-6)
            self.affine.copy_(torch.linalg.solve(gram, x.T @ y / len(x)))


def supports_linear_fit(source: Tensor, target: Tensor) -> bool:
    """Whether these pairs determine an affine map well enough to trust it on new data."""
    rows = min(source[:, 0].numel(), target[:, 0].numel())
    features = max(source.shape[1], target.shape[1])
    return features <= MOST_FEATURES and rows >= ROWS_PER_FEATURE * (source.shape[1] + 1)
