"""Ours: gives a sampled picture of a sensor the speckle and the tones of real ones.

Speckle is independent of the scene, and a small bridge smooths it away. So it is drawn afresh, at
the strength that the outputs lack. A rising curve then matches their levels to the real ones.
"""

import numpy as np
import torch
from torch import Tensor, nn

#: The curve's knots span amplitudes from 0 to `TOP`, where 1 is white.
KNOTS, TOP = 768, 1.5
#: Darker pixels, such as those around the field of view, say nothing of speckle.
LIT = 0.04


class Speckle(nn.Module):
    """Until it is fitted, it changes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.strength: Tensor
        self.curve: Tensor
        self.register_buffer("strength", torch.zeros(()))
        self.register_buffer("curve", torch.linspace(0, TOP, KNOTS))

    def forward(self, pictures: Tensor, noise: Tensor) -> Tensor:
        """Pictures are in [−1, 1]. The noise is standard, with one channel."""
        place = (self._grainy(pictures, noise) * ((KNOTS - 1) / TOP)).clamp(0, KNOTS - 1.001)
        index = place.long()
        return 2 * torch.lerp(self.curve[index], self.curve[index + 1], place - index) - 1

    def fit(self, made: Tensor, real: Tensor, inside: Tensor, noise: Tensor) -> None:
        """`inside` marks the field of view."""
        self.strength.fill_(max(0.0, _roughness(real) - _roughness(made)) ** 0.5)
        ours = np.sort(self._grainy(made, noise)[..., inside].cpu().numpy(), None)
        theirs = ((real[..., inside].cpu().numpy() + 1) / 2).ravel()
        # Stored levels are whole numbers. Each stands for the interval around it.
        theirs = np.sort(theirs + np.random.default_rng(0).uniform(-0.5, 0.5, len(theirs)) / 255)
        shares = np.searchsorted(ours, np.linspace(0, TOP, KNOTS)) / len(ours)
        self.curve.copy_(torch.from_numpy(theirs[(shares * (len(theirs) - 1)).astype(int)]))

    def _grainy(self, pictures: Tensor, noise: Tensor) -> Tensor:
        return (pictures + 1) / 2 * (self.strength * noise).exp()


def _roughness(pictures: Tensor) -> float:
    """The variance of log amplitude between pixels. A median ignores the edges of objects."""
    amplitude = (pictures.mean(1) + 1) / 2
    left, right = amplitude[..., :-1], amplitude[..., 1:]
    steps = (left / right)[torch.minimum(left, right) > LIT].log().abs()
    return (float(steps.median()) / 0.6745) ** 2 / 2 if len(steps) else 0.0
