"""Codecs, networks, batches and windows sized to the data and the device. Methods share them."""

import math
from dataclasses import dataclass
from operator import itemgetter

from bridgecore.codecs import Autoencoder, Blocks, Codecs, Lift, MultiView, VoxelAutoencoder
from bridgecore.codecs.base import CodecDesign
from bridgecore.data.domains import SIDES, Task
from bridgecore.devices import pick_device
from bridgecore.networks import MLP, DTDiT, UNet
from bridgecore.networks.base import Design
from bridgecore.objectives import Pairs, Term
from bridgecore.objectives.feed import plan_windows
from bridgecore.objectives.terms import Objective

WIDEST_MLP = 1024
#: Between kinds of data, the way back gets this share of a batch. It is mostly a means to an end.
REVERSE = 0.25


@dataclass(frozen=True)
class Sizing:
    network: Design
    batch: int
    crop: int
    codecs: Codecs
    reverse: float = 1.0

    def on_pairs(self, objective: Objective) -> dict[str, Term]:
        return {"pairs": Term(objective, Pairs(), self.batch, reverse=self.reverse)}


def on_gpu() -> bool:
    return pick_device().type == "cuda"


def size_for(task: Task, codecs: Codecs | None = None) -> Sizing:
    """With the lossless codecs that suit the task, unless others are given."""
    gpu, codecs = on_gpu(), codecs or _codecs_for(task)
    crop = 256 if gpu else 128
    spaces = itemgetter(*SIDES)(codecs.spaces(task, plan_windows(task, crop)))
    channels = max(space.channels for space in spaces)
    if task.kind == "vector":
        width = 128 if channels <= 8 else min(max(384, 2 * channels), WIDEST_MLP)
        return Sizing(MLP(width=width), 2048 if gpu else 512, crop, codecs)
    side, axes = max(max(space.size) for space in spaces), len(spaces[0].size)
    width = max(128 if gpu else 64, 2 * channels if codecs.plain else min(channels, 256))
    # The largest block that leaves a picture 16 cells across, or a volume 8, and fits in the
    # first level.
    cells = 16 if axes == 2 else 8
    patch = next((p for p in (4, 2) if side >= cells * p and channels * p**axes <= width), 1)
    network = UNet(patch=patch, width=width if axes == 2 else 48)
    if gpu:
        network = UNet(patch=patch, width=width, multipliers=(1, 2, 2, 3), depth=2)
    if task.kind == "mixed":
        return Sizing(network, 128 if gpu else 16, crop, codecs, REVERSE)
    return Sizing(network, 32 if gpu else 12, crop, codecs)


def _codecs_for(task: Task) -> Codecs:
    """Sides of one kind need no latents. Otherwise a grid keeps all its detail, in blocks, and the
    other side is lifted to its shape."""
    if task.kind != "mixed":
        return Codecs()
    source, target = (task.domains[side] for side in SIDES)
    if grids := [domain for domain in (source, target) if domain.kind == "voxels"]:
        kind, cells = "voxels", min(math.ceil(max(grid.size[0] for grid in grids) / 4), 16)
    else:
        longest = max(max(d.size) if d.kind == "image" else 1 for d in (source, target))
        kind, cells = "image", min(math.ceil(longest / 4), 32)
    return Codecs(*(Blocks(cells) if d.kind == kind else Lift() for d in (source, target)))


def size_for_lddbm(task: Task) -> Sizing:
    """LDDBM's parts, with 64 tokens. The `paper` profiles set its published sizes."""
    gpu, usual = on_gpu(), size_for(task)
    side = max(max(window, default=1) for window in plan_windows(task, usual.crop).values())
    # Each level of the autoencoder halves the picture, down to 8×8.
    halvings = max(1, math.ceil(math.log2(side / 8)))
    patch = 2 ** min(2, halvings - 1)
    levels = (1, 1.5, 2, 2, 2)[: halvings + 1 - min(2, halvings - 1)]
    learnt: dict[str, CodecDesign] = {
        "image": Autoencoder(64 if gpu else 32, patch, 96 if gpu else 32, levels),
        "voxels": VoxelAutoencoder(64) if gpu else VoxelAutoencoder(16, light=True),
        "views": MultiView(32 if gpu else 8),
        "vector": Lift(),
    }
    kinds = [task.domains[side].kind for side in SIDES]
    if set(kinds) == {"image", "voxels"}:
        learnt["image"] = Lift()
    network = DTDiT() if gpu else DTDiT(width=64, heads=2, depth=2)
    codecs = Codecs(*(learnt[kind] for kind in kinds))
    return Sizing(network, usual.batch, usual.crop, codecs, REVERSE)
