"""How far draws lie apart: as far as the estimate erred on held-out pairs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.metrics.regression import BAND
from bridgecore.networks.layers import crop_to, round_up

#: Draws vary smoothly, since grain would only spoil them: over these many pixels, by these weights.
SCALES = {4: 0.4, 16: 0.7, 32: 0.9}
#: The band of this many draws should hold this share of the true values. Perfect ones hold 0.85.
DRAWS, COVERAGE = 32, 0.88
#: A network expects too little error where it has memorised. These shares of its mean may be added.
FLOORS = (0.0, 0.3, 1.0, 3.0)
MOST_VALUES = 2**19


class Spread(nn.Module):
    colour: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        #: A root of the correlation between the channels' errors.
        self.register_buffer("colour", torch.eye(channels))
        #: The deviation is affine in the expected error: its slope and its floor.
        self.register_buffer("scale", torch.tensor([1.0, 0.0]))

    def forward(self, expected: Tensor, noise: Tensor) -> Tensor:
        """What to add to a draw, given the expected error and standard noise of its shape."""
        return (self.scale[0] * expected + self.scale[1]) * self._field(noise)

    def fit(self, errors: Tensor, expected: Tensor, doubt: float) -> None:
        """`errors` are held-out truths less single draws, or NaN. Few pictures show too little of
        what can go wrong, so the band is widened by the share `doubt`."""
        table = (errors / expected).nan_to_num().transpose(0, 1).flatten(1).double()
        products = table @ table.T / table.shape[1]
        products.diagonal().mul_(1.001).add_(1e-9)
        sizes = products.diagonal().sqrt()
        self.colour.copy_(torch.linalg.cholesky(products / sizes.outer(sizes)))
        noise = torch.randn(DRAWS, len(table), 64, 64, generator=torch.Generator().manual_seed(0))
        field = self._field(noise.to(errors))[..., ::3, ::3]
        ends = field.quantile(field.new_tensor(BAND), 0).abs().flatten()
        if not (known := ~errors.isnan()).any():
            return
        errors, expected = errors[known], expected[known]
        step = 1 + 2 * (errors.numel() // (2 * MOST_VALUES))
        errors, expected = (each.flatten()[::step] for each in (errors.abs(), expected))
        # How far the band's nearer end would reach at each pixel, at a deviation of 1.
        reach = ends.repeat(1 + len(errors) // len(ends))[: len(errors)].clamp(min=1e-3)
        options = []
        for floor in expected.mean() * expected.new_tensor(FLOORS):
            slope = (errors / reach / (expected + floor)).quantile(COVERAGE)
            options.append((float(slope * (expected.mean() + floor)), float(slope), float(floor)))
        _, slope_, floor_ = min(options)
        self.scale.copy_(torch.tensor([1, floor_]) * slope_ * (1 + doubt))

    def _field(self, noise: Tensor) -> Tensor:
        size, parts = tuple(noise.shape[2:]), []
        padded = round_up(size, max(SCALES))
        for side, weight in SCALES.items():
            # Cells at the far edges cover fewer pixels, and must be standard normal too.
            cover = _sums(torch.ones_like(noise[:1, :1]), padded, side).clamp(min=1)
            cells = torch.einsum(
                "ij,bjhw->bihw", self.colour, _sums(noise, padded, side) / cover.sqrt()
            )
            parts.append(weight * F.interpolate(cells.float(), padded, mode="bilinear"))
        return crop_to(sum(parts[1:], parts[0]), size)


def _sums(planes: Tensor, padded: tuple[int, ...], side: int) -> Tensor:
    below, beside = (wanted - n for wanted, n in zip(padded, planes.shape[2:], strict=True))
    return F.avg_pool2d(F.pad(planes, (0, beside, 0, below)), side) * side**2
