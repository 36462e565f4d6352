"""`auto` beside simple regressors on real two-sided vectors, from few pairs to all of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from bridgecore import api
from bridgecore.data.store import Store
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.benchmark import Benchmark
from bridgecore.evaluation.vectors import measure_band, measure_rivals
from bridgecore.files import existing
from bridgecore.modalities.domains import SIDES

#: 0 stands for all of them.
PAIRS = (5, 25, 100, 500, 0)
FEW = 25
MOST_TEST = 1000
Spoil = Callable[[np.ndarray, np.random.Generator], np.ndarray]
#: What may take the place of the unpaired rows. The other population has the same rows, with
#: their columns shuffled, stretched and moved.
SPOILT: dict[str, Spoil] = {
    "noise": lambda rows, rng: rng.normal(size=rows.shape),
    "another population": lambda rows, rng: 1.5 * rng.permutation(rows, axis=1) + rows.std(0),
}


class Case(NamedTuple):
    file: Path
    pairs: int
    seed: int
    seconds: float
    unpaired: str = "real"

    def measure(self, folder: Path) -> dict[str, Any]:
        """The test R² of each method, and the bands of `auto` and of ridge."""
        store, found = _prepare(self, folder), dict[str, Any]()
        benchmark = Benchmark(store)
        benchmark.names = ["r2"]
        real = self.unpaired == "real"
        for method in ("auto", *["paired"] * bool(self.pairs and real)):
            model = api.train(folder / "data.h5", folder / method, method=method, time=self.seconds)
            found[method] = benchmark.measure_model(model, [model.default_steps])[
                model.default_steps
            ]
            found[method]["seconds"] = model.lineage["seconds"]
            if method == "auto" and real:
                found[method] |= measure_band(benchmark, model)
        if real:
            found |= measure_rivals(benchmark, model.lineage["request"], alone=False)
        return {name: dict(row) for name, row in found.items()}


def plan_cases(folder: Path, pairs: list[int], seeds: int, seconds: float) -> list[Case]:
    """For each .npz file of the folder, with row i of `source` matching row i of `target`."""
    if not (files := sorted(existing(folder).glob("*.npz"))):
        raise BridgecoreError(f"{folder}: holds no .npz file, and no SET/train/source")
    cases = []
    for file in files:
        rows = len(_read(file)[0])
        for count in (count for count in pairs if count < rows - min(MOST_TEST, rows // 5)):
            kinds = ["real", *(SPOILT if count == FEW else ())]
            cases += [Case(file, count, s, seconds, k) for k in kinds for s in range(seeds)]
    return cases


def _read(file: Path) -> list[np.ndarray]:
    try:
        with np.load(file) as arrays:
            sides = [arrays[side] for side in SIDES]
    except (KeyError, ValueError, TypeError, EOFError, BadZipFile) as error:
        raise BridgecoreError(f"{file}: needs the arrays source and target ({error})") from error
    if {each.ndim for each in sides} != {2} or len({len(each) for each in sides}) > 1:
        raise BridgecoreError(f"{file}: source and target must be tables with as many rows")
    if len(sides[0]) < 20:
        raise BridgecoreError(f"{file}: has fewer than 20 rows")
    return sides


def _prepare(case: Case, folder: Path) -> Store:
    """The first fifth of the shuffled rows tests, and the next are the pairs. The rest go in turn
    to the unpaired sources and targets, so none has its partner in the data."""
    sides, rng = _read(case.file), np.random.default_rng(case.seed)
    order = rng.permutation(len(sides[0]))
    test, rest = np.split(order, [min(MOST_TEST, len(order) // 5)])
    paired, unpaired = np.split(rest, [case.pairs or len(rest)])
    files: dict[str, Any] = {}
    for at, (side, values) in enumerate(zip(SIDES, sides, strict=True)):
        lone = values[unpaired[at::2]]
        if case.unpaired in SPOILT:
            lone = SPOILT[case.unpaired](lone, rng).astype(np.result_type(values, np.float32))
        for name, rows in ((side, np.r_[values[paired], lone]), (f"test_{side}", values[test])):
            np.save(files.setdefault(name, folder / f"{name}.npy"), rows)
    lines = ["source,target", *(f"{row},{row}" for row in range(len(paired)))]
    (folder / "pairs.csv").write_text("\n".join(lines), encoding="utf-8")
    return api.prepare(
        **files, pairs=folder / "pairs.csv", test_pairs="rows", out=folder / "data.h5"
    )
