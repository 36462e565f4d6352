"""A frozen `AutoencoderKL` of diffusers, by hub name or folder."""

import hashlib
import json
import math
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bridgecore.codecs.base import Codec, CodecDesign, Side, Size, Space
from bridgecore.errors import BridgecoreError
from bridgecore.networks.layers import crop_to, pad_to, round_up
from bridgecore.pixels import resize


@dataclass(frozen=True)
class Pretrained(CodecDesign, name="pretrained"):
    takes = ("image",)
    #: A name on the Hugging Face hub, or a folder with `config.json` and safetensors weights.
    model: str = "stabilityai/sd-vae-ft-mse"
    #: The network's configuration as JSON, and its weights' hash. Training fills them in.
    config: str = ""
    digest: str = ""

    def pinned(self) -> "Pretrained":
        if self.digest:
            return self
        network = _load(self.model)
        config = {key: value for key, value in network.config.items() if key[0] != "_"}
        return Pretrained(self.model, json.dumps(config), _digest(network))

    @property
    def factor(self) -> int:
        return 2 ** (len(json.loads(self.config)["block_out_channels"]) - 1)

    def space(self, side: Side) -> Space:
        if side.domain.channels not in (1, 3):
            raise BridgecoreError(f"a pretrained codec needs grey or colour, not {side.domain}")
        size = tuple(math.ceil(n / self.factor) for n in side.zoomed(side.window))
        return Space(json.loads(self.config)["latent_channels"], size)

    def create(self, side: Side) -> Codec:
        return FrozenCodec(self, side)


class Backbone:
    """The network, outside the module tree: copies of a translator share it, and checkpoints
    leave it out. A model file carries its weights, so a trained model needs no download."""

    def __init__(self, design: Pretrained) -> None:
        self.design = design

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @cached_property
    def network(self) -> Any:
        network = _load(self.design.model)
        if _digest(network) != self.design.digest:
            raise BridgecoreError(f"{self.design.model}: its weights changed since this run began")
        return network

    def adopt(self, weights: dict[str, Tensor]) -> None:
        with torch.device("meta"):
            network = _autoencoder_class().from_config(json.loads(self.design.config))
        network.load_state_dict(weights, assign=True)
        self.network = network.eval().requires_grad_(False)


class FrozenCodec(Codec):
    """Its data are its latents, so that they can be computed once and kept."""

    frozen = True

    def __init__(self, design: Pretrained, side: Side) -> None:
        super().__init__(design, side)
        self.design, self.backbone = design, Backbone(design)
        config = json.loads(design.config)
        self.gain, self.shift = config["scaling_factor"], config.get("shift_factor") or 0.0

    @torch.no_grad()
    def read(self, samples: np.ndarray | Tensor) -> Tensor:
        pictures = super().read(samples)
        size = self.side.zoomed(tuple(pictures.shape[2:]))
        pictures = pad_to(resize(pictures, size), round_up(size, self.design.factor))
        network = self.backbone.network.to(pictures.device)
        # One at a time and in single precision, so that a latent never depends on its batch.
        with torch.autocast(pictures.device.type, enabled=False):
            parts = [network.encode(one.expand(-1, 3, -1, -1)) for one in pictures.split(1)]
        return (torch.cat([part.latent_dist.mean for part in parts]) - self.shift) * self.gain

    @torch.no_grad()
    def finish(self, data: Tensor, size: Size) -> Tensor:
        return self.render(data, size)

    def render(self, latents: Tensor, size: Size) -> Tensor:
        network = self.backbone.network.to(latents.device)
        parts = [network.decode(one / self.gain + self.shift).sample for one in latents.split(1)]
        pictures = resize(crop_to(torch.cat(parts).float(), self.side.zoomed(size)), size)
        return pictures.mean(1, keepdim=True) if self.domain.channels == 1 else pictures

    def features(self, pictures: Tensor) -> list[Tensor]:
        encoder = self.backbone.network.encoder
        maps = [encoder.conv_in(pictures.expand(-1, 3, -1, -1))]
        for block in encoder.down_blocks[:3]:
            maps.append(block(maps[-1]))
        return maps[1:]


def _autoencoder_class() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from diffusers import AutoencoderKL  # takes seconds

    return AutoencoderKL


@cache
def _load(model: str) -> Any:
    path, kind = Path(model).expanduser(), _autoencoder_class()
    if not path.is_dir() and (model.startswith((".", "/", "~")) or model.count("/") != 1):
        raise BridgecoreError(f"{model}: no such folder, and not a hub name such as OWNER/MODEL")
    source = str(path) if path.is_dir() else model
    try:
        if (found := kind.load_config(source).get("_class_name")) != kind.__name__:
            raise BridgecoreError(f"{model}: is a {found}, not an {kind.__name__}")
        # Left to itself, diffusers would fall back to a pickle.
        network = kind.from_pretrained(source, use_safetensors=True, low_cpu_mem_usage=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise BridgecoreError(f"{model}: cannot be loaded as a codec ({cause})") from error
    return network.eval().requires_grad_(False)


@cache
def _digest(network: Any) -> str:
    digest = hashlib.sha256()
    for _, tensor in sorted(network.state_dict().items()):
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()
