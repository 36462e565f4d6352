"""Codecs, networks, batches and windows sized to the data and the device. Methods share them."""

import math
from dataclasses import dataclass
from operator import itemgetter

from bridgecore.codecs import Autoencoder, Blocks, Codecs, Lift, MultiView, VoxelAutoencoder
from bridgecore.codecs.base import CodecDesign
from bridgecore.couplings.base import Pairs
from bridgecore.devices import pick_device
from bridgecore.losses.base import Objective
from bridgecore.modalities.domains import SIDES, Task
from bridgecore.networks.base import Design
from bridgecore.networks.dtdit import DTDiT
from bridgecore.settings import build, describe
from bridgecore.training.terms import Term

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
    """What the task's modality asks for, with lossless codecs unless others are given."""
    gpu, codecs, modality = on_gpu(), codecs or _codecs_for(task), task.modality
    crop = 256 if gpu else 128
    spaces = itemgetter(*SIDES)(codecs.spaces(task, task.windows(crop)))
    channels, size = max(s.channels for s in spaces), max((s.size for s in spaces), key=_longest)
    network = build(
        Design, describe(modality.network(channels, size, codecs.plain, gpu)), "network"
    )
    return Sizing(network, modality.batch(gpu), crop, codecs, REVERSE if task.mixed else 1.0)


def _longest(size: tuple[int, ...]) -> int:
    return max(size, default=1)


def _codecs_for(task: Task) -> Codecs:
    """Sides of one modality need no latents. Otherwise the grid with the most axes keeps all its
    detail, in blocks, and the other side is lifted to its shape."""
    if not task.mixed:
        return Codecs()
    domains = [task.domains[side] for side in SIDES]
    grids = [each for each in domains if each.modality.cells(each)]
    grids = [each for each in grids if len(each.size) == max(len(g.size) for g in grids)]
    cells = max((each.modality.cells(each) for each in grids), default=0)
    return Codecs(*(Blocks(cells) if each in grids else Lift() for each in domains))


def size_for_lddbm(task: Task) -> Sizing:
    """LDDBM's parts, with 64 tokens. The `paper` profiles set its published sizes."""
    gpu, usual = on_gpu(), size_for(task)
    side = max(_longest(window) for window in task.windows(usual.crop).values())
    # Each level of the autoencoder halves the picture, down to 8×8.
    halvings = max(1, math.ceil(math.log2(side / 8)))
    patch = 2 ** min(2, halvings - 1)
    levels = (1, 1.5, 2, 2, 2)[: halvings + 1 - min(2, halvings - 1)]
    learnt: dict[str, CodecDesign] = {
        "autoencoder": Autoencoder(64 if gpu else 32, patch, 96 if gpu else 32, levels),
        "voxel": VoxelAutoencoder(64) if gpu else VoxelAutoencoder(16, light=True),
        "multiview": MultiView(32 if gpu else 8),
    }
    modalities = [task.domains[side].modality for side in SIDES]
    codecs = [learnt.get(m.autoencoder) or CodecDesign.named(m.autoencoder)() for m in modalities]
    axes = [modality.axes for modality in modalities]
    if axes[0] != axes[1] and not any(
        codec.follows for codec in codecs
    ):  # their grids would differ
        codecs[axes.index(min(axes))] = Lift()
    network = DTDiT() if gpu else DTDiT(width=64, heads=2, depth=2)
    return Sizing(network, usual.batch, usual.crop, Codecs(*codecs), REVERSE)
