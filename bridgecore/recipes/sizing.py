"""Networks, batches and windows sized to the data and the device. All methods share them."""

from dataclasses import dataclass

from bridgecore.data.domains import SIDES, Task
from bridgecore.devices import pick_device
from bridgecore.networks import MLP, UNet
from bridgecore.networks.base import Design
from bridgecore.objectives import Pairs, Term
from bridgecore.objectives.feed import plan_windows
from bridgecore.objectives.terms import Objective

WIDEST_MLP = 1024


@dataclass(frozen=True)
class Sizing:
    network: Design
    batch: int
    crop: int

    def on_pairs(self, objective: Objective) -> dict[str, Term]:
        return {"pairs": Term(objective, Pairs(), self.batch)}


def size_for(task: Task) -> Sizing:
    gpu = pick_device().type == "cuda"
    crop = 256 if gpu else 128
    channels = max(task.domains[side].channels for side in SIDES)
    if task.kind == "vector":
        width = 128 if channels <= 8 else min(max(384, 2 * channels), WIDEST_MLP)
        return Sizing(MLP(width=width), 2048 if gpu else 512, crop)
    side = max(max(window) for window in plan_windows(task, crop).values())
    width = max(128 if gpu else 64, 2 * channels)
    # The largest block that leaves the grid 16 cells across, and fits in the first level.
    patch = next((p for p in (4, 2) if side >= 16 * p and channels * p**2 <= width), 1)
    if gpu:
        return Sizing(UNet(patch=patch, width=width, multipliers=(1, 2, 2, 3), depth=2), 32, crop)
    return Sizing(UNet(patch=patch, width=width), 12, crop)
