"""Sets of pictures of one object."""

from typing import TYPE_CHECKING

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.modalities.base import Modality

if TYPE_CHECKING:
    from bridgecore.data.samples import Samples

from bridgecore.modalities.pictures import Pictures

MOST_VIEWS = 256


class Views(Modality, name="views"):
    """A sample is (V, H, W, C). Samples may differ in V."""

    axes, noun = 3, "sets of views"
    automatic = pictorial = unordered = True
    direct = False
    metrics, score_metrics = Pictures.metrics, Pictures.score_metrics
    extra_metrics, error, autoencoder = Pictures.extra_metrics, Pictures.error, "multiview"

    def holds(self, dtype: str, shape: tuple[int, ...]) -> bool:
        return len(shape) > 3

    def check(self, dtype: str, shape: tuple[int, ...]) -> None:
        found = f"samples of shape {shape}"
        if len(shape) > 4:
            raise BridgecoreError(f"{found} have too many axes; views are (V, H, W, C)")
        if shape[3] > 4:
            raise BridgecoreError(f"{found} are not views (V, H, W, C) with up to 4 channels")
        if shape[0] > MOST_VIEWS:
            raise BridgecoreError(f"{shape[0]} views exceed the limit of {MOST_VIEWS}")
        if dtype == "bool" and len(set(shape[:3])) == 1:
            raise BridgecoreError(f"{found} look like voxels; save them without the last axis")
        Pictures().check(dtype, shape[1:])

    def describe_size(self, size: tuple[int, ...]) -> str:
        return "{0} of {2}×{1}".format(*size)

    def draw(self, samples: "Samples", rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random choice of each sample's views, cut or repeated to the usual count."""
        if samples.uniform:
            return samples.take(rows)
        count = samples.domain.size[0]
        chosen = (np.sort(rng.permutation(len(samples[row]))[:count]) for row in rows)
        return np.stack(
            [samples[r][np.resize(c, count)] for r, c in zip(rows, chosen, strict=True)]
        )

    def preview(self, values: np.ndarray) -> np.ndarray:
        """The first four, two by two."""
        return np.vstack([np.hstack(row) for row in np.resize(values, (2, 2, *values.shape[1:]))])
