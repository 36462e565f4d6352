"""One direction's estimate of a picture: a weighted mean of networks and of simple maps."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from bridgecore.estimates.pictures.head import Head
from bridgecore.estimates.pictures.spread import Spread
from bridgecore.modalities.domains import Direction, Task
from bridgecore.networks.base import Given
from bridgecore.networks.regressor import Regressor
from bridgecore.networks.unet import UNet
from bridgecore.pixel_maps import (
    KNOTS,
    count_features,
    fit_pixels,
    local_features,
    map_pixels,
    with_own_channels,
)
from bridgecore.pixels import gaussian, resize
from bridgecore.scenes import look_up, survey, survey_step

#: The two networks: the first sees pairs alone.
PAIRS, UNPAIRED = "pairs", "unpaired"
SOURCE, LOCAL, MEAN, PRETRAINED = "source", "local", "mean", "pretrained"
TITLES = {
    PAIRS: "the pairs' network",
    UNPAIRED: "the network with unpaired pictures",
    SOURCE: "the source",
    LOCAL: "a map of local features",
    MEAN: "the mean picture",
    PRETRAINED: "a head on pretrained features",
}
CANDIDATES = tuple(TITLES)
MEAN_SIZE = (64, 64)
#: A blur of this many pixels parts a picture's shapes from its detail.
BAND = 2.0


def shapes_of(pictures: Tensor) -> Tensor:
    return gaussian(pictures, BAND)


def blend(candidates: dict[str, Tensor], weights: Tensor) -> Tensor:
    """`weights` is (2, candidates): for the shapes, and for the detail."""
    table = dict(zip(CANDIDATES, weights.T.tolist(), strict=True))
    total = torch.stack([table[name][1] * each for name, each in candidates.items()]).sum(0)
    gaps = {name: table[name][0] - table[name][1] for name in candidates}
    if any(gaps.values()):
        total += shapes_of(torch.stack([gaps[n] * each for n, each in candidates.items()]).sum(0))
    return total


class Ensemble(nn.Module):
    weights: Tensor
    local: Tensor
    mean: Tensor
    detail: Tensor

    def __init__(self, design: UNet, task: Task, way: Direction, members: tuple[str, ...]) -> None:
        super().__init__()
        given = sum(task.domains[side].channels for side in task.inputs(way))
        self.task, self.way, wanted = task, way, task.domains[way.end].channels
        #: Whether the source can stand for the target.
        self.alike = task.domains[way.start].channels == wanted
        self.members = nn.ModuleDict({name: Regressor(design, given, wanted) for name in members})
        self.head, self.spread = Head(wanted), Spread(wanted)
        self.register_buffer("weights", torch.eye(len(CANDIDATES))[[0, 0]])
        self.register_buffer("local", torch.zeros(count_features(given) + given + 1, wanted))
        self.register_buffer("mean", torch.zeros(1, wanted, *MEAN_SIZE))
        #: How much of its bridge's detail a draw takes.
        self.register_buffer("detail", torch.zeros(()))

    def member(self, name: str) -> Regressor:
        return cast(Regressor, self.members[name])

    @property
    def used(self) -> list[str]:
        kept = self.weights.sum(0).tolist()
        return [name for name, weight in zip(CANDIDATES, kept, strict=True) if weight]

    def surveyed(self, pictures: Tensor) -> tuple[Tensor, Tensor | None]:
        """The `scene` and the `prior` of whole inputs, or of every `survey_step`-th pixel."""
        sources = pictures[:, : self.task.domains[self.way.start].channels]
        return survey(pictures), self.head(sources) if PRETRAINED in self.used else None

    def aligned(self, given: Given) -> Given:
        """As candidates read it: at the target's size, with the guide stacked on the source. Unless
        a scene comes along, the pictures are taken to be whole."""
        pictures, size = given.stacked(), tuple(given.source.shape[2:])
        if given.scene is None:
            scene, prior = self.surveyed(pictures[:, :, :: survey_step(size), :: survey_step(size)])
            given = given._replace(scene=scene, prior=prior)
        pictures = resize(pictures, self.task.output_size(self.way, size))
        return given._replace(source=pictures, guide=None)

    def fit_local(self, given: Given, target: Tensor) -> None:
        features = self._features(given)
        planes = np.arange(features.shape[1]).reshape(-1, given.source.shape[1])
        common, *bends = planes[: 1 + len(KNOTS)]
        *blurs, own = planes[1 + len(KNOTS) :]
        subsets = ([common, *blurs], [own, *blurs], [common, *bends, *blurs], planes)
        tables = with_own_channels(list(map(np.array, subsets)), target.shape[1])
        self.local.copy_(fit_pixels(features, target, tables))

    def candidate(self, name: str, given: Given) -> tuple[Tensor, Tensor | None]:
        """For aligned inputs: an estimate, and for a network its expected error."""
        assert given.scene is not None
        if name in self.members:
            return self.member(name)(given)
        if name == SOURCE:
            return given.source[:, : self.mean.shape[1]], None
        if name == LOCAL:
            return map_pixels(self._features(given), self.local), None
        maps = self.mean.expand(len(given.source), -1, -1, -1) if name == MEAN else given.prior
        return look_up(cast(Tensor, maps), given.scene, tuple(given.source.shape[2:])), None

    def forward(self, given: Given) -> Tensor:
        given = self.aligned(given)
        return self.combined({name: self.candidate(name, given) for name in self.used})

    def combined(self, found: dict[str, tuple[Tensor, Tensor | None]]) -> Tensor:
        """(B, 2C, H, W): the estimate, and then the error that its networks expect."""
        estimate = blend({name: each for name, (each, _) in found.items()}, self.weights)
        errors = [error for _, error in found.values() if error is not None]
        expected = torch.stack(errors).mean(0) if errors else torch.ones_like(estimate)
        return torch.cat([estimate, expected], 1)

    def _features(self, given: Given) -> Tensor:
        common, own = self.member(PAIRS).values(given).chunk(2, 1)
        return torch.cat([local_features(common / 2), own], 1)
