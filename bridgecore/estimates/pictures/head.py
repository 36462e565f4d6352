"""Ridge regression from each patch's pretrained features to the target's pixels there."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.networks.dino import WIDTH, Dino
from bridgecore.pixel_maps import map_pixels
from bridgecore.pixels import resize

#: A patch predicts this many values a side.
CELLS = 3
#: Per patch, as shares of the features' mean variance.
PENALTIES = (0.03, 0.3, 3.0)


class Head(nn.Module):
    weights: Tensor

    def __init__(self, wanted: int) -> None:
        super().__init__()
        self.dino = Dino()
        self.register_buffer("weights", torch.zeros(WIDTH + 1, wanted * CELLS**2))

    def forward(self, pictures: Tensor) -> Tensor:
        """A coarse estimate of each whole picture's target."""
        return self.each(map(self.dino, pictures.split(1)))

    def each(self, features: Iterable[Tensor]) -> Tensor:
        """The same from each picture's features. All take the first one's size."""
        maps = [F.pixel_shuffle(map_pixels(each, self.weights), CELLS) for each in features]
        return torch.cat([resize(each, tuple(maps[0].shape[2:])) for each in maps])

    def fit(self, features: list[Tensor], targets: list[Tensor]) -> None:
        """One whole picture in each entry. Holding out each in turn chooses the penalty."""
        tables = []
        for seen, target in zip(features, targets, strict=True):
            cells = F.adaptive_avg_pool2d(target, (CELLS * seen.shape[2], CELLS * seen.shape[3]))
            parts = (seen, torch.ones_like(seen[:, :1]), F.pixel_unshuffle(cells, CELLS))
            tables.append(torch.cat(parts, 1)[0].flatten(1).double())
        moments = torch.stack([table @ table.T / table.shape[1] for table in tables])
        total, cut = moments.sum(0), WIDTH + 1
        variance = torch.cat(tables, 1)[:WIDTH].var(1).mean()

        def solved(moment: Tensor, penalty: float) -> Tensor:
            gram = moment[:cut, :cut].clone()
            gram.diagonal()[:WIDTH] += penalty * variance * len(tables) ** 0.5 + 1e-6
            return torch.linalg.solve(gram, moment[:cut, cut:])

        def error(penalty: float) -> float:
            """Less a constant, on up to eight of the pictures."""
            fits = ((solved(total - own, penalty), own) for own in moments[:8])
            return sum(float((w * (m[:cut, :cut] @ w - 2 * m[:cut, cut:])).sum()) for w, m in fits)

        best = min(PENALTIES, key=error) if len(tables) > 1 else PENALTIES[-1]
        self.weights.copy_(solved(total, best))
