"""Pictures of any size, depth and count of channels."""

import math
from typing import TYPE_CHECKING

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.modalities.base import Modality

if TYPE_CHECKING:
    from torch import Tensor

    from bridgecore.modalities.domains import Domain, Task

from bridgecore.modalities.voxels import Voxels

MOST_CHANNELS = 256
MOST_PIXELS = 64_000_000


class Pictures(Modality, name="image"):
    """A sample is (H, W, C), or (H, W) for grey."""

    axes, noun = 2, "pictures"
    automatic = pictorial = windowed = True
    mirror_axis = 1
    metrics, score_metrics = ("psnr", "ssim", "l1", "mse", "swd"), ("psnr", "ssim")
    extra_metrics = ("mmd2", "lpips", "histogram", "fid", "is", "fd_tv", "is_tv")
    error, autoencoder, unpaired_spread = "psnr", "autoencoder", 0.15

    def holds(self, dtype: str, shape: tuple[int, ...]) -> bool:
        return super().holds(dtype, shape) and not Voxels().holds(dtype, shape)

    def check(self, dtype: str, shape: tuple[int, ...]) -> None:
        if math.prod(shape[2:]) > MOST_CHANNELS:
            raise BridgecoreError(f"{shape[2]} channels exceed the limit of {MOST_CHANNELS}")
        if shape[0] * shape[1] > MOST_PIXELS:
            raise BridgecoreError(
                f"{shape[1]}×{shape[0]} pixels exceed the limit of {MOST_PIXELS:,}"
            )

    def is_single(self, shape: tuple[int, ...], domain: "Domain", channels_first: bool) -> bool:
        """(a, b, c) is one picture if it can have channels, and otherwise a batch of grey ones."""
        if len(shape) == 3:
            return shape[0 if channels_first else -1] in (1, 3, domain.channels)
        return len(shape) == 2

    def filled(self, values: "Tensor", gaps: "Tensor") -> "Tensor":
        from bridgecore.pixels import inpainted  # needs PyTorch

        return inpainted(values, gaps)

    def windows(self, task: "Task", crop: int) -> dict[str, tuple[int, ...]]:
        """The largest within `crop` that fit every picture and show one area on all sides."""
        units = {side: np.array(task.unit(side)) for side in task.domains}
        fits = [np.minimum(task.domains[side].size, crop) // units[side] for side in units]
        counts = np.min(fits, 0).clip(1)
        return {side: tuple((counts * unit).tolist()) for side, unit in units.items()}

    def cells(self, domain: "Domain") -> int:
        return min(math.ceil(max(domain.size) / 4), 32)

    def has_identity(self, given: "Domain", wanted: "Domain") -> bool:
        return given.dtype == wanted.dtype

    def preview(self, values: np.ndarray) -> np.ndarray:
        return values
