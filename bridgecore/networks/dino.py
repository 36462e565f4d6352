"""DINOv2's patch features (Oquab et al., 2024), from the weights of its small model."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from bridgecore.pixels import resize, with_channels

PATCH, WIDTH, HEADS, LAYERS = 14, 384, 6, 12
#: A picture is resized to about this many patches.
PATCHES = 300
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Dino:
    """Outside the module tree: copies of a translator share it, and checkpoints leave it out."""

    def __init__(self) -> None:
        self.weights: dict[str, Tensor] = {}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def adopt(self, weights: dict[str, Tensor]) -> None:
        """They are rounded as a model file keeps them."""
        self.weights = {name: each.half().float() for name, each in weights.items()}

    @staticmethod
    def fits(weights: dict[str, Tensor]) -> bool:
        last = weights.get(f"encoder.layer.{LAYERS - 1}.mlp.fc2.bias")
        return last is not None and len(last) == WIDTH

    def __call__(self, pictures: Tensor) -> Tensor:
        """(B, WIDTH, h, w), for whole pictures in [−1, 1]."""
        self.weights = {name: each.to(pictures.device) for name, each in self.weights.items()}
        height, width = pictures.shape[2:]
        rows = min(max(1, round((PATCHES * height / width) ** 0.5)), PATCHES)
        grid = (rows, PATCHES // rows)
        pixels = with_channels(resize(pictures, (grid[0] * PATCH, grid[1] * PATCH)), 3) / 2 + 0.5
        mean, deviation = (pixels.new_tensor(each)[:, None, None] for each in (_MEAN, _DEVIATION))
        read = self._of("embeddings.patch_embeddings.projection")
        patches = F.conv2d((pixels - mean) / deviation, *read, PATCH)
        places = self.weights["embeddings.position_embeddings"]
        side = round((places.shape[1] - 1) ** 0.5)
        square = places[:, 1:].mT.unflatten(2, (side, side))
        tokens = (patches + F.interpolate(square, grid, mode="bicubic")).flatten(2).mT
        first = self.weights["embeddings.cls_token"] + places[:, :1]
        tokens = torch.cat([first.expand(len(tokens), -1, -1), tokens], 1)
        for layer in range(LAYERS):
            tokens = self._layer(tokens, f"encoder.layer.{layer}.")
        return self._norm(tokens, "layernorm")[:, 1:].mT.unflatten(2, grid).float()

    def _layer(self, tokens: Tensor, at: str) -> Tensor:
        seen = self._norm(tokens, f"{at}norm1")
        parts = (
            F.linear(seen, *self._of(f"{at}attention.attention.{part}"))
            for part in ("query", "key", "value")
        )
        query, key, value = (each.unflatten(2, (HEADS, -1)).transpose(1, 2) for each in parts)
        mixed = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        mixed = F.linear(mixed, *self._of(f"{at}attention.output.dense"))
        tokens = tokens + mixed * self.weights[f"{at}layer_scale1.lambda1"]
        hidden = F.gelu(F.linear(self._norm(tokens, f"{at}norm2"), *self._of(f"{at}mlp.fc1")))
        change = F.linear(hidden, *self._of(f"{at}mlp.fc2"))
        return tokens + change * self.weights[f"{at}layer_scale2.lambda1"]

    def _norm(self, tokens: Tensor, name: str) -> Tensor:
        return F.layer_norm(tokens, (WIDTH,), *self._of(name), 1e-6)

    def _of(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
