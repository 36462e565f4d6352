"""What a user would try first on registered pictures. Each gets a time, and none validates."""

import copy
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridgecore.devices import has_fast_bf16
from bridgecore.errors import BridgecoreError
from bridgecore.networks.base import zeroed
from bridgecore.networks.layers import crop_to, pad_to, round_up
from bridgecore.pixels import gaussian

Translation = Callable[[Tensor], Tensor]
TREE_PIXELS = 200_000
#: Back-translation's reverse network gets this share of the time, and its pairs this of a batch.
REVERSE_SHARE, INVENTED_SHARE = 0.3, 0.6


class Pictures(NamedTuple):
    """Each (N, C, H, W), of one size, in [−1, 1]."""

    sources: Tensor
    targets: Tensor
    unpaired_targets: Tensor


def _positions(pictures: Tensor) -> Tensor:
    axes = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in pictures.shape[2:]), indexing="ij")
    return torch.stack(axes).expand(len(pictures), -1, -1, -1)


def trees(data: Pictures, seconds: float, seed: int) -> Translation:
    """Boosted trees, on a pixel's values at four scales and its position. They need less time."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    def table(planes: Tensor) -> np.ndarray:
        return planes.movedim(1, -1).flatten(0, 2).numpy()

    def features(pictures: Tensor) -> np.ndarray:
        blurred = (gaussian(pictures, deviation) for deviation in (1, 2, 6))
        return table(torch.cat([pictures, *blurred, _positions(pictures)], 1))

    wanted = table(data.targets)
    rows = np.random.default_rng(seed).permutation(len(wanted))[:TREE_PIXELS]
    known = features(data.sources)[rows]
    models = [
        HistGradientBoostingRegressor(random_state=seed).fit(known, each) for each in wanted[rows].T
    ]

    def translate(pictures: Tensor) -> Tensor:
        asked = features(pictures)
        made = torch.from_numpy(np.stack([model.predict(asked) for model in models], 1))
        return made.view(len(pictures), *pictures.shape[2:], -1).movedim(-1, 1).float()

    return translate


class _Small(nn.Module):
    """Three levels on 2×2 blocks. After the source's channels, its input has the position, and
    then the whole picture's means and deviations."""

    def __init__(self, given: int, wanted: int, width: int = 32) -> None:
        super().__init__()
        self.given, wide = given, 2 * width
        self.read, self.tone = nn.Conv2d(4 * given + 2, width, 3, 1, 1), nn.Linear(2 * given, width)
        self.down = nn.ModuleList(nn.Conv2d(each, wide, 3, 2, 1) for each in (width, wide))
        self.mix = nn.ModuleList(nn.Conv2d(each, each, 3, 1, 1) for each in (wide, wide, width))
        self.narrow, self.skip = nn.Conv2d(wide, width, 1), nn.Conv2d(given, wanted, 1)
        self.write = zeroed(nn.Conv2d(width, 4 * wanted, 3, 1, 1))

    def forward(self, planes: Tensor) -> Tensor:
        source, position, tone = planes.split([self.given, 2, 2 * self.given], 1)
        if self.training:
            position = position + 0.03 * torch.randn(len(position), 2, 1, 1)
        blocks = torch.cat([F.pixel_unshuffle(source, 2), F.avg_pool2d(position, 2)], 1)
        fine = F.silu(self.read(blocks) + self.tone(tone[:, :, 0, 0])[..., None, None])
        middle = F.silu(self.down[0](fine))
        coarse = F.silu(self.down[1](middle))
        coarse = coarse + F.silu(self.mix[0](coarse))
        middle = F.silu(self.mix[1](middle + F.interpolate(coarse, scale_factor=2)))
        fine = fine + F.interpolate(self.narrow(middle), scale_factor=2)
        detail = F.pixel_shuffle(self.write(fine + F.silu(self.mix[2](fine))), 2)
        return detail.float() + self.skip(source).float()


def _with_context(pictures: Tensor) -> Tensor:
    tone = torch.cat([pictures.mean((2, 3), keepdim=True), pictures.std((2, 3), keepdim=True)], 1)
    return torch.cat([pictures, _positions(pictures), tone.expand(-1, -1, *pictures.shape[2:])], 1)


class _Training(NamedTuple):
    crops: int
    side: int
    rate: float
    context: Translation = lambda pictures: pictures


def _train(
    network: nn.Module, sets: list[tuple[Tensor, Tensor]], plan: _Training, seconds: float
) -> Translation:
    """Huber's loss on crops, AdamW with a linear fall, and averaged weights. A second set holds
    invented pairs."""
    start, rng = time.monotonic(), np.random.default_rng(torch.initial_seed())
    centre, scale = sets[0][0].mean(), sets[0][0].std()
    sets = [(plan.context((sources - centre) / scale), targets) for sources, targets in sets]
    network = network.to(memory_format=torch.channels_last)
    average, step = copy.deepcopy(network).eval(), 0
    optimiser = torch.optim.AdamW(network.parameters(), 0, (0.9, 0.99), 1e-8, 0.05, fused=True)
    side, fast = min(plan.side, *(n // 8 * 8 for n in sets[0][0].shape[2:])), torch.device("cpu")

    def crop() -> list[Tensor]:
        pair = sets[-1 if rng.random() < INVENTED_SHARE else 0]
        row, (top, left) = (
            rng.integers(len(pair[0])),
            rng.integers(np.array(pair[0].shape[2:]) - side + 1),
        )
        return [each[row, :, top : top + side, left : left + side] for each in pair]

    while (left := 1 - (time.monotonic() - start) / seconds) > 0:
        step += 1
        optimiser.param_groups[0]["lr"] = plan.rate * min(1, step / 30) * min(1, left / 0.6)
        given, wanted = map(torch.stack, zip(*(crop() for _ in range(plan.crops)), strict=True))
        with torch.autocast("cpu", torch.bfloat16, has_fast_bf16(fast)):
            made = network(given.contiguous(memory_format=torch.channels_last))
        optimiser.zero_grad()
        F.smooth_l1_loss(made.float(), wanted, beta=0.1).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        with torch.no_grad():
            old, new = (list[Tensor](each.parameters()) for each in (average, network))
            torch._foreach_lerp_(old, new, max(0.01, step**-0.7))

    @torch.no_grad()
    def translate(pictures: Tensor) -> Tensor:
        size = tuple(pictures.shape[2:])
        given = pad_to(plan.context((pictures - centre) / scale), round_up(size, 8))
        return crop_to(torch.cat(list(map(average, given.split(16)))), size).clamp(-1, 1)

    return translate


def _small(sets: list[tuple[Tensor, Tensor]], seconds: float) -> Translation:
    network = _Small(*(each.shape[1] for each in sets[0]))
    return _train(network, sets, _Training(12, 40, 4e-3, _with_context), seconds)


def small_network(data: Pictures, seconds: float, seed: int) -> Translation:
    torch.manual_seed(seed)
    return _small([(data.sources, data.targets)], seconds)


def back_translation(data: Pictures, seconds: float, seed: int) -> Translation:
    """The small network, with a source invented for each unpaired target: the reverse network's
    output, plus its error on a random pair."""
    torch.manual_seed(seed)
    reverse = _small([(data.targets, data.sources)], REVERSE_SHARE * seconds)
    errors = data.sources - reverse(data.targets)
    invented = reverse(data.unpaired_targets)
    invented += errors[torch.randint(len(errors), (len(invented),))]
    sets = [(data.sources, data.targets), (invented, data.unpaired_targets)]
    return _small(sets, (1 - REVERSE_SHARE) * seconds)


def segresnet(data: Pictures, seconds: float, seed: int) -> Translation:
    """MONAI's, of width 16."""
    try:
        from monai.networks.nets.segresnet import SegResNet
    except ModuleNotFoundError as error:
        raise BridgecoreError("the rival `monai` needs `pip install monai`") from error
    torch.manual_seed(seed)
    network = SegResNet(2, 16, data.sources.shape[1], data.targets.shape[1])
    return _train(network, [(data.sources, data.targets)], _Training(6, 64, 3e-3), seconds)


RIVALS: dict[str, Callable[[Pictures, float, int], Translation]] = {
    "trees": trees,
    "small": small_network,
    "back-translation": back_translation,
    "monai": segresnet,
}
