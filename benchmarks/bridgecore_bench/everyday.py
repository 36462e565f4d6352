"""Preparing, training, translating and scoring one task, through each interface."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bridgecore import api
from bridgecore.data.readers import PLAIN
from bridgecore.data.store import Store
from bridgecore.evaluation.benchmark import Benchmark, Scores, translate_rows
from bridgecore.evaluation.score import score
from bridgecore.metrics.catalogue import METRICS
from bridgecore.modalities.domains import Direction
from bridgecore.model.model import Model
from bridgecore.recipes.launch import train
from bridgecore.tasks.fusion.score import score_fusion
from bridgecore.training.callbacks import OnStep
from bridgecore.training.runs import Request
from bridgecore_bench import reference
from bridgecore_bench.served import serving
from bridgecore_bench.tasks import Workload, papers_sampler
from bridgecore_bench.timing import Row, Timing, command, once, steady

#: Output values that are translated in one call at the large size.
LARGE = 2**20
#: LPIPS would need a download.
OFFLINE: dict[str, object] = {"terms.pairs.realism.features": "codec"}
#: How much worse than the reference still counts as equal: a difference, or a share of it.
ALLOWED = {"psnr": 0.1, "psnr_ab": 0.1, "iou": 0.01}
ALLOWED_SHARE = {"lpips": 0.03, "fd_tv": 0.1, "fid": 0.1}


def preparation(workload: Workload, folder: Path) -> Iterator[Row]:
    """Leaves the large store in `folder`, as data.h5."""
    times = []
    for count in (workload.large // 10, workload.large):
        options = workload.write(count, folder / str(count))
        times.append(steady(partial(api.prepare, **options, out=folder / "data.h5"), 0))
        growth = f"{times[-1].seconds / times[0].seconds:.1f}× the time for 10× the data"
        yield Row(f"prepare {count:,}, Python", times[-1], note=growth * (len(times) > 1))
        flags = [f"--{key}={value}" for key, value in options.items()]
        yield Row(
            f"prepare {count:,}, CLI", command("prepare", *flags, "--out=data.h5", folder=folder)
        )


def training(workload: Workload, folder: Path, seconds: float) -> Iterator[Row]:
    """Leaves our model in `folder`, as run. The reference trains for the same time."""

    def run(name: str, overrides: dict[str, object]) -> tuple[Timing, list[dict[str, float]]]:
        stamps, histories = [time.perf_counter()], []
        request = Request(workload.method, seconds=seconds, overrides=overrides)

        def work() -> None:
            progress = train(
                folder / "data.h5",
                folder / name,
                request,
                [OnStep(lambda _: stamps.append(time.perf_counter()))],
            )
            histories.append([each for each in progress.history if "validation/forward" in each])

        timing, steps = once(work), np.diff(stamps)
        return replace(
            timing, seconds=float(np.median(steps[len(steps) // 2 :])), first=float(steps[0])
        ), histories[0]

    (ours, curve), (theirs, slow) = (
        run("run", OFFLINE),
        run("reference", OFFLINE | reference.TRAINING),
    )
    best, aim = (min(each["validation/forward"] for each in found) for found in (curve, slow))
    reached = [each["seconds"] for each in curve if each["validation/forward"] <= aim]
    sooner = f"reached in {reached[0]:.1f} s" if reached else "not reached"
    note = f"validation after {seconds:g} s {best:.4f}; the reference's {aim:.4f} is {sooner}"
    yield Row("train one step, Python", ours, theirs.seconds, note)
    flags = ["--steps=1", "--out=cold", f"--method={workload.method}"]
    yield Row("train one step, CLI from cold", command("train", "data.h5", *flags, folder=folder))


def translation(
    run: Path, store: Store, folder: Path, metrics: list[str], steps: int | None = None
) -> Iterator[Row]:
    """Draws beside the reference's, then each interface's default. With `steps`, only the first."""
    model = Model.open(run)
    usual, model.default_steps = model.default_steps, steps or model.draw_steps
    slow = reference.as_published(model, papers_sampler(model.task))
    slow.default_steps = slow.draw_steps
    for way in model.translator.directions[: 1 + bool(model.task.sensors)]:
        test = Benchmark.named(model.aim)(store, way, metrics)
        test = test.narrowed(max(2, min(LARGE // test.targets[test.real[0]].size, 2000)))

        def translate(model: Model, rows: np.ndarray, way: Direction = way) -> None:
            for batch in store.samples[way.start].batches(rows):
                translate_rows(model, store, way, batch, model.default_steps)

        ours, theirs = (
            test.measure_model(m, [m.default_steps])[m.default_steps] for m in (model, slow)
        )
        for rows in (test.rows[:1], test.rows):
            yield Row(
                f"translate {len(rows):,} {way.label} in {model.default_steps} steps, Python",
                steady(partial(translate, model, rows)),
                once(partial(translate, slow, rows)).seconds,
                # An ensemble's bridge never trained for the papers' sampler.
                _quality(ours, theirs) * (len(rows) > 1 and not model.translator.ensembles),
            )
        if way is Direction.FORWARD and not steps:
            large = next(test.sources.batches(test.rows))
            if usual != model.default_steps:
                work = partial(translate_rows, model, store, way, large, usual)
                yield Row(f"translate {len(large):,} by default, Python", steady(work))
            yield from _interfaces(run, store, folder, large)


def _interfaces(run: Path, store: Store, folder: Path, large: np.ndarray) -> Iterator[Row]:
    sides = store.about.task.inputs(Direction.FORWARD)
    batches = [[store.samples[side].take(rows) for side in sides] for rows in (large[:1], large)]
    for inputs in batches:
        for side, values in zip(sides, inputs, strict=True):
            np.save(folder / f"{side}.npy", values)
        flags = ["source.npy", "--out=out.npy", *["--guide=guide.npy"] * (len(sides) > 1)]
        timing = command("translate", run, *flags, folder=folder)
        yield Row(f"translate {len(inputs[0]):,}, CLI from cold", timing)
    try:
        with serving(run, folder) as ask:
            for inputs in batches:
                timing = replace(steady(ask(inputs)), peak_mib=None)
                yield Row(f"translate {len(inputs[0]):,}, served", timing)
    except ModuleNotFoundError as error:
        yield Row("translate, served", None, note=f"it needs {error.name}")


def _quality(ours: Scores, theirs: Scores) -> str:
    allowed = ALLOWED | {name: share * theirs.get(name, 0) for name, share in ALLOWED_SHARE.items()}
    judged = [name for name in ours if name in allowed]
    worse = [
        METRICS[name].title
        for name in judged
        if METRICS[name].merit(theirs[name]) - METRICS[name].merit(ours[name]) > allowed[name]
    ]
    shown = ", ".join(
        f"{METRICS[name].title} {ours[name]:{METRICS[name].digits}} against"
        f" {theirs[name]:{METRICS[name].digits}}"
        for name in [*judged, *(name for name in ("cc", "vif", "qabf") if name in ours)] or ours
    )
    verdict = f", NOT equal in {' and '.join(worse)}" if worse else ", equal or better"
    return shown + verdict * bool(judged)


def scoring(workload: Workload, folder: Path) -> Iterator[Row]:
    """The targets against themselves, by the usual metrics of its kind."""
    for count in (workload.large // 100, workload.large // 10):
        options = workload.write(max(count, 4), folder / f"score-{count}")
        truth, guide = Path(options["target"]), options.get("guide")
        if guide:
            work = partial(
                score_fusion, Path(options["source"]), truth, Path(guide), [], PLAIN, None
            )
        else:
            work = partial(score, truth, truth, [])
        names = ", ".join(work()["metrics"])
        yield Row(f"score {max(count, 4):,}, Python", steady(work, 0), note=names)
    flags = [options["source"], truth, f"--guide={guide}"] if guide else [truth, truth]
    yield Row(f"score {max(count, 4):,}, CLI", command("score", *flags, folder=folder))
