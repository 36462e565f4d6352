"""A frozen codec's latents. Each is computed once, when first needed, and kept on disk."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bridgecore.codecs.pretrained import FrozenCodec
from bridgecore.data.samples import Samples
from bridgecore.errors import BridgecoreError
from bridgecore.model.tensors import read_tensors, write_tensors
from bridgecore.stamps import Format

MOST_IN_MEMORY = 4096
FORMAT = Format("latent", 1, 1)


class LatentCache:
    def __init__(self, codec: FrozenCodec, samples: Samples, folder: Path | None) -> None:
        self.codec, self.samples, self.folder = codec, samples, folder
        self._latent = lru_cache(MOST_IN_MEMORY)(self._fetch)

    def __getitem__(self, row: int) -> np.ndarray:
        """(H, W, C). Where the side has gaps, one more channel says which cells are missing."""
        return self._latent(row)

    def _fetch(self, row: int) -> np.ndarray:
        latent, codec = self._encoded(sample := self.samples[row]), self.codec
        if codec.domain.gaps:
            gaps = codec.encode_gaps(codec.scaling.gaps(sample[None]), latent.movedim(-1, 0)[None])
            latent = torch.cat([latent, gaps[0, 0, ..., None].to(latent)], -1)
        return latent.numpy()

    def _encoded(self, sample: np.ndarray) -> Tensor:
        codec = self.codec
        scaling = [getattr(codec.scaling, name).tolist() for name in ("centre", "scale", "knee")]
        # Named by all that it depends on, so that runs share it and it is never stale.
        setting = (codec.design.digest, codec.design.config, codec.side.zoom, scaling, sample.shape)
        key = hashlib.sha256(repr(setting).encode() + sample.tobytes()).hexdigest()
        path = self.folder and self.folder / "latents" / f"{key[:32]}.safetensors"
        if path:
            with suppress(BridgecoreError):  # what is missing or damaged is computed again
                return read_tensors(path, FORMAT)[1]["latent"]
        latent = codec.read(sample[None])[0].movedim(0, -1).cpu()
        if path:
            write_tensors(path, FORMAT, {}, {"latent": latent})
        return latent
