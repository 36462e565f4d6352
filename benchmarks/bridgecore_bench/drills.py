"""Measurements that belong to no one task."""

import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import nn

from bridgecore import api
from bridgecore.cores import usable_cores
from bridgecore.data.splits import Split
from bridgecore.data.store import Store, write_store
from bridgecore.data.supervision import Supervision, reveal
from bridgecore.devices import pick_device
from bridgecore.evaluation.benchmark import Benchmark
from bridgecore.metrics.distribution import content_accuracy
from bridgecore.modalities.domains import SIDES
from bridgecore.model.model import FILE
from bridgecore.recipes import resolve
from bridgecore.tasks.synthetic.data import Synthetic
from bridgecore.training.runs import Request, read_progress
from bridgecore.training.trainer import Trainer
from bridgecore_bench.timing import Row, Timing, command, once

ACCURACY = 0.95
SCALES = ((10_000, 16), (100_000, 16), (1_000_000, 16), (2000, 1638), (2000, 16_384))
#: Budgets that we try in turn. torchcfm gets twice the one that succeeds, at each batch size.
BUDGETS, BATCHES = (4, 6, 9, 14, 20, 30), (64, 256, 1024)


def startup(folder: Path) -> Iterator[Row]:
    yield Row("--help", Timing(median(command("--help", folder=folder).seconds for _ in range(5))))


def step_seconds(trainers: list[Trainer], turns: int = 40) -> list[float]:
    """Timed in turns, so that a busy spell of the machine slows each alike."""
    times = [[once(trainer.step).seconds for trainer in trainers] for _ in range(turns)]
    return [median(each) for each in zip(*times, strict=True)]


def candidates(folder: Path) -> Iterator[Row]:
    data = reveal(Synthetic().generate(), 0.5, "hidden")
    requests = (Request("sdb", overrides={"terms.marginal.coupling.candidates": k}) for k in (8, 1))
    eight, one = step_seconds([Trainer(resolve(r, data), data, 0, pick_device()) for r in requests])
    yield Row(
        "a full sdb step, 8 candidates", Timing(eight), note=f"{eight / one:.2f}× that with 1"
    )


def transport(folder: Path) -> Iterator[Row]:
    """Without pairs, on 100 aligned classes. These scores choose nothing that is kept."""
    write_store(data := folder / "classes.h5", store := Synthetic(100).generate())
    for budget in BUDGETS:
        model = api.train(data, folder / f"auto-{budget}", rho=0, time=budget)
        scores = Benchmark(store).measure_model(model, [model.default_steps])
        if (accuracy := scores[model.default_steps]["accuracy"]) >= ACCURACY:
            break
    yield Row("auto", Timing(model.lineage["seconds"]), note=f"accuracy {accuracy:.3f}")
    for batch in BATCHES:
        work = f"torchcfm's OT-CFM, batch {batch}"
        if not find_spec("torchcfm"):
            yield Row(work, None, note="it needs `pip install torchcfm`")
            return
        best = _torchcfm(store, reveal(store, 0), batch, 2 * budget)
        yield Row(work, Timing(2 * budget), note=f"best accuracy {best:.3f}")


def _torchcfm(store: Store, data: Supervision, batch: int, seconds: float) -> float:
    """Its accuracy is checked five times, off the clock."""
    from torchcfm import ExactOptimalTransportConditionalFlowMatcher

    torch.manual_seed(0)
    sources, targets = (
        torch.from_numpy(data.samples[s].take(data.train.marginal(s))) for s in SIDES
    )
    layers = [nn.Linear(sources.shape[1] + 1, 256), nn.SELU()]
    layers += [nn.Linear(256, 256), nn.SELU(), nn.Linear(256, 256), nn.SELU()]
    network = nn.Sequential(*layers, nn.Linear(256, targets.shape[1]))
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    matcher, scores = ExactOptimalTransportConditionalFlowMatcher(0.0), []
    test, known = store.rows("source", Split.TEST), store.rows("target", Split.TRAIN)
    for _ in range(5):
        end = time.perf_counter() + seconds / 5
        while time.perf_counter() < end:
            ends = (side[torch.randint(len(side), (batch,))] for side in (sources, targets))
            t, state, velocity = matcher.sample_location_and_conditional_flow(*ends)
            optimiser.zero_grad()
            (network(torch.cat([state, t[:, None]], 1)) - velocity).square().mean().backward()
            optimiser.step()
        state = torch.from_numpy(store.samples["source"].take(test))
        with torch.no_grad():
            for step in range(20):
                state = state + network(nn.functional.pad(state, (0, 1), value=step / 20)) / 20
        labels = (
            store.labels["source"][test],
            store.samples["target"].take(known),
            store.labels["target"][known],
        )
        scores.append(content_accuracy(state, *map(torch.from_numpy, labels)))
    return max(scores)


def sweep(folder: Path) -> Iterator[Row]:
    if not (find_spec("ray") and find_spec("mlflow")):
        yield Row("a sweep", None, note="it needs the `pipeline` extra")
        return
    write_store(folder / "toy.h5", Synthetic().generate())
    timing = command("sweep", "toy.h5", "--out=sweep", "--seeds=12", "--time=30s", folder=folder)
    own = sum(read_progress(run).seconds for run in (folder / "sweep/trials").iterdir())
    at_once = min(12, torch.cuda.device_count() or usable_cores())
    note = f"{timing.seconds * at_once / own:.2f}× the trials' own time, {at_once} at once"
    yield Row("a sweep of 12 trials of 30 s", timing, note=note)


def streaming(folder: Path) -> Iterator[Row]:
    for count in (1000, 10_000):
        pictures = np.lib.format.open_memmap(
            path := folder / "noise.npy", "w+", np.uint8, (count, 128, 128, 3)
        )
        for part in np.array_split(pictures, count // 100):
            part[:] = np.random.default_rng().integers(256, size=part.shape, dtype=np.uint8)
        api.prepare(path, path, pairs="rows", out=folder / "noise.h5")
        flags = [
            f"--out=noise-{count}",
            "--steps=300",
            "--set=crop=16",
            "--set=terms.pairs.batch=32",
        ]
        gigabytes = (folder / "noise.h5").stat().st_size / 1e9
        yield Row(
            f"train on a store of {gigabytes:.1f} GB",
            command("train", "noise.h5", *flags, folder=folder),
        )


def scaling(folder: Path) -> Iterator[Row]:
    """Vectors at ten times the rows, and the features: half are pairs, of a smooth noisy map."""
    for rows, width in SCALES:
        rng = np.random.default_rng(0)
        causes = rng.standard_normal((rows, 8), np.float32)
        for side in SIDES:
            values = np.tanh(causes @ rng.standard_normal((8, width), np.float32) / 2)
            np.save(folder / f"{side}.npy", values + rng.standard_normal(values.shape, "f4") / 10)
        name, data = f"{rows}x{width}", folder / "scale.h5"
        api.prepare(folder / "source.npy", folder / "target.npy", pairs="rows", out=data)
        size = f"{rows:,} rows of {width:,} features"
        timing = command("train", data, f"--out={name}", "--rho=0.5", "--steps=1000", folder=folder)
        megabytes = (folder / name / FILE).stat().st_size / 1e6
        yield Row(f"train on {size}", timing, note=f"the model takes {megabytes:.0f} MB")
        flags = ["source.npy", "--out=out.npy"]
        yield Row(f"translate {size}", command("translate", name, *flags, folder=folder))
