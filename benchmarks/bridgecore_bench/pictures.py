"""`auto` beside simple rivals on real registered pictures, from few pairs to all of them."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridgecore import api
from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.benchmark import Benchmark
from bridgecore.evaluation.pictures import measure_pixel_band
from bridgecore.modalities.domains import SIDES, cast
from bridgecore.pixels import resize, with_channels
from bridgecore_bench.picture_rivals import RIVALS, Pictures
from bridgecore_bench.tables import markdown

#: `auto`, with the next set's pictures as its unpaired ones.
FOREIGN = "foreign"
METHODS = ("auto", "paired", FOREIGN, *RIVALS)
#: Those that need unpaired pictures, or only differ from `auto` by leaving them out.
_FEW_ONLY = ("paired", FOREIGN, "back-translation")
#: By the count of pairs, of which 0 stands for all, the seconds that each method gets.
CASES = {8: 120.0, 0: 60.0}


class Case(NamedTuple):
    file: Path
    pairs: int
    seed: int
    seconds: float
    method: str

    def measure(self, folder: Path) -> dict[str, Any]:
        """Test scores of the estimate, and for `auto` the band of its draws."""
        sides, paired = _read(self.file, folder), self.pairs or None
        order = np.random.default_rng(self.seed).permutation(len(sides["source"]))
        rest = order[paired or len(order) :]
        pairs = {side: sides[side][order[:paired]] for side in SIDES}
        lone = {side: sides[side][rest[at::2]] for at, side in enumerate(SIDES)}
        if self.method == FOREIGN:
            sets = find_sets(self.file.parent)
            other = _read(sets[(sets.index(self.file) + 1) % len(sets)], folder)
            lone = {s: _like(other[s][at::2], lone[s]) for at, s in enumerate(SIDES)}
        benchmark = Benchmark(_prepare(pairs, lone, sides, folder))
        benchmark.names = ["psnr", "ssim"]
        if self.method in RIVALS:
            data = Pictures(*map(_scaled, (pairs["source"], pairs["target"], lone["target"])))
            made = RIVALS[self.method](data, self.seconds, self.seed)(_scaled(sides["test_source"]))
            outputs = _stored(made).reshape(sides["test_target"].shape)
            return {self.method: dict(benchmark.measure([outputs]))}
        method = "auto" if self.method == FOREIGN else self.method
        model = api.train(
            folder / "data.h5", folder / "run", method=method, time=self.seconds, seed=self.seed
        )
        found = dict(benchmark.measure_model(model, [1])[1]) | measure_pixel_band(benchmark, model)
        controls = benchmark.measure_controls()
        return {self.method: found} | {n: dict(row) for n, row in controls.items() if "psnr" in row}


def find_sets(folder: Path) -> list[Path]:
    return sorted(path.parents[1] for path in folder.glob("*/train/source"))


def plan_cases(
    sets: list[Path], pairs: list[int], seeds: int, seconds: float | None, methods: list[str]
) -> list[Case]:
    return [
        Case(each, count, seed, seconds or CASES[8 if count else 0], method)
        for seed in range(seeds)
        for count in pairs or CASES
        for each in sets
        if count + 2 <= len(list((each / "train" / "source").iterdir()))
        for method in methods or METHODS
        if count or method not in _FEW_ONLY
    ]


def page(cases: list[dict[str, Any]]) -> str:
    """Markdown tables of means over the draws."""
    sets, values = list(dict.fromkeys(case["file"] for case in cases)), defaultdict(list)
    for case in cases:
        for method, row in case["scores"].items():
            for metric, value in row.items():
                values[metric, case["pairs"], case["seconds"], method, case["file"]].append(value)
    tables = []
    for metric, title in (("psnr", "PSNR"), ("coverage", "5–95% band's coverage")):
        rows = []
        for key in dict.fromkeys(key[:4] for key in values if key[0] == metric):
            cells = [values.get((*key, name)) for name in sets]
            shown = [f"{fmean(cell):.2f}" if cell else "" for cell in cells]
            rows.append([str(key[1] or "All"), f"{key[2]:g}", key[3], *shown])
        tables.append(markdown(["Pairs", "Seconds", title, *sets], sorted(rows)))
    return "\n\n".join(tables)


def _read(folder: Path, scratch: Path) -> dict[str, np.ndarray]:
    paths: dict[str, Any] = {side: folder / "train" / side for side in SIDES}
    paths |= {f"test_{side}": folder / "test" / side for side in SIDES}
    store, found = (
        api.prepare(**paths, pairs="name", out=scratch / f"all-{folder.name}.h5"),
        dict[str, np.ndarray](),
    )
    domains = [store.samples[side].domain for side in SIDES]
    plain = all(store.samples[s].uniform for s in SIDES) and domains[0].size == domains[1].size
    if not plain or {domain.dtype for domain in domains} != {"uint8"}:
        raise BridgecoreError(f"{folder}: the rivals need 8-bit pictures, all of one size")
    known = np.r_[store.pairs_in(Split.TRAIN), store.pairs_in(Split.VALIDATION)]
    for prefix, pairs in (
        ("", known[known[:, 0].argsort()]),
        ("test_", store.pairs_in(Split.TEST)),
    ):
        found |= {prefix + s: store.samples[s].take(pairs[:, at]) for at, s in enumerate(SIDES)}
    return found


def _prepare(
    pairs: dict[str, np.ndarray],
    lone: dict[str, np.ndarray],
    sides: dict[str, np.ndarray],
    folder: Path,
) -> Store:
    """No unpaired picture has its own partner in the data, though a set may hold near copies."""
    arrays = {side: np.r_[pairs[side], lone[side]] for side in SIDES}
    arrays |= {f"test_{side}": sides[f"test_{side}"] for side in SIDES}
    files: dict[str, Any] = {name: folder / f"{name}.npy" for name in arrays}
    for name, values in arrays.items():
        np.save(files[name], values)
    lines = ["source,target", *(f"{row},{row}" for row in range(len(pairs["source"])))]
    (folder / "pairs.csv").write_text("\n".join(lines), encoding="utf-8")
    return api.prepare(
        **files, pairs=folder / "pairs.csv", test_pairs="rows", out=folder / "data.h5"
    )


def _like(pictures: np.ndarray, model: np.ndarray) -> np.ndarray:
    """At most as many as `model` has, with its size and channels."""
    channels = model.shape[3] if model.ndim == 4 else 1
    scaled = with_channels(resize(_scaled(pictures[: len(model)]), model.shape[1:3]), channels)
    return _stored(scaled).reshape(-1, *model.shape[1:])


def _scaled(pictures: np.ndarray) -> Tensor:
    planes = pictures if pictures.ndim == 4 else pictures[..., None]
    return torch.from_numpy(planes).movedim(-1, 1) / 127.5 - 1


def _stored(scaled: Tensor) -> np.ndarray:
    return cast((scaled.movedim(1, -1).numpy() + 1) * 127.5, "uint8")
