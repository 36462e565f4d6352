"""Rows of numbers: spectra, cells, measurements."""

import math
from typing import TYPE_CHECKING

from bridgecore.errors import BridgecoreError
from bridgecore.modalities.base import Modality, Settings

if TYPE_CHECKING:
    from bridgecore.modalities.domains import Domain

MOST_FEATURES = 16_384
WIDEST_MLP = 1024


class Vectors(Modality, name="vector"):
    """A sample is (D,), or () for one number."""

    axes, noun = 0, "vectors"
    automatic = tabular = True
    metrics = ("r2", "foscttm", "top1", "mse", "swd", "mmd2")
    score_metrics, extra_metrics, error = ("r2", "mse"), ("l1",), "r2"
    variety, probe_size = 1.0, 256

    def check(self, dtype: str, shape: tuple[int, ...]) -> None:
        if math.prod(shape) > MOST_FEATURES:
            raise BridgecoreError(f"{shape[0]:,} features exceed the limit of {MOST_FEATURES:,}")

    def describe(self, domain: "Domain") -> str:
        return f"{domain.dtype} vectors of length {domain.channels}"

    def is_single(self, shape: tuple[int, ...], domain: "Domain", channels_first: bool) -> bool:
        return not shape or (len(shape) == 1 and domain.channels > 1)

    def network(self, channels: int, size: tuple[int, ...], plain: bool, gpu: bool) -> Settings:
        width = 128 if channels <= 8 else min(max(384, 2 * channels), WIDEST_MLP)
        return {"name": "mlp", "width": width}

    def batch(self, gpu: bool) -> int:
        return 2048 if gpu else 512
