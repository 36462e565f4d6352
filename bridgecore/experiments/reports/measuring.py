"""Evaluates a run, or a sweep's trials, on the test split."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bridgecore.data.splits import Split
from bridgecore.data.store import open_store
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.benchmark import Benchmark, Scores
from bridgecore.evaluation.pictures import measure_candidates, measure_pixel_band
from bridgecore.evaluation.previews import cases, preview
from bridgecore.evaluation.rivals import PAIRS_ALONE
from bridgecore.evaluation.vectors import columns, measure_band, measure_rivals, uses_unpaired
from bridgecore.experiments.reports import charts
from bridgecore.experiments.reports.results import FORMAT, RESULTS, Outcome, Results, interval
from bridgecore.experiments.sweeps.trials import MANIFEST, Manifest, Trial
from bridgecore.files import atomic, existing
from bridgecore.metrics.catalogue import METRICS
from bridgecore.modalities.domains import Direction
from bridgecore.model.model import Model
from bridgecore.model.translator import TARGET
from bridgecore.training.runs import PLAN, read_plan, read_progress

#: How many of the best cases are shown, and of the worst.
EXTREMES = 3


def measure(
    folder: Path, out: Path, data: Path | None = None, metrics: Iterable[str] = ()
) -> Results:
    """Writes the results and their pictures into `out`."""
    if (existing(folder) / MANIFEST).exists():
        manifest = Manifest.read(folder)
        runs = {trial.name: trial.folder(folder) for trial in manifest.trials}
    elif (folder / PLAN).exists():
        plan, name = read_plan(folder), folder.resolve().name
        trials = [Trial(re.sub(r"[\\:]", "-", name) or "run", plan.request)]
        runs = {trials[0].name: folder}
        manifest = Manifest(name, plan.data_path, plan.data_digest, trials, [], [])
    else:
        raise BridgecoreError(f"{folder}: holds neither a run nor a finished sweep")
    data, advice = data or folder / manifest.data_path, "--data names the store"
    if not data.exists():
        raise BridgecoreError(f"{data}: the store of {folder} is not there; {advice}")
    store = open_store(data)
    if store.digest != manifest.data_digest:
        raise BridgecoreError(f"{data}: is not the data that {folder} was trained on; {advice}")
    recipes = {name: read_plan(run).recipe for name, run in runs.items()}
    aim = next((r.aim for r in recipes.values() if r.aim != TARGET), TARGET)
    # The way back is a means to an end, unless it leads to a sensor or is a model's only way.
    back = bool(store.about.task.sensors) or any(
        r.directions == "reverse" for r in recipes.values()
    )
    parts = []
    for way in list(Direction)[: 1 + back]:
        own = {n: run for n, run in runs.items() if recipes[n].directions in ("both", way.label)}
        if own:
            parts.append(_measure(Benchmark.named(aim)(store, way, metrics), manifest, own, out))
    results = replace(parts[0], reverse=parts[1] if parts[1:] else None)
    FORMAT.write(out / RESULTS, "results", results)
    return results


def _measure(benchmark: Benchmark, manifest: Manifest, runs: dict[str, Path], out: Path) -> Results:
    controls, label = benchmark.measure_controls(), benchmark.direction.label
    names = benchmark.store.names[benchmark.direction.start]
    outcomes, merits, maps = [], {}, {}
    trials = [trial for trial in manifest.trials if trial.name in runs]
    alone = any((e := read_plan(run).recipe.estimate) and e.unpaired for run in runs.values())
    rivals = cache(lambda r, p: measure_rivals(benchmark, {"rho": r, "protocol": p}, alone))
    for trial in tqdm(trials, desc="evaluating", leave=False, disable=None):
        model, history = Model.open(runs[trial.name]), read_progress(runs[trial.name]).history
        scores, key = benchmark.measure_model(model), f"validation/{label}"
        if model.draw_steps in scores:
            scores[model.draw_steps] |= measure_band(benchmark, model)
            scores[model.draw_steps] |= measure_pixel_band(benchmark, model)
        judged = model.default_steps if benchmark.modality.tabular else model.mean_steps
        own = merits[trial.name] = _merits(benchmark, scores.get(judged, {}))
        others = dict(rivals(trial.request.rho, trial.request.protocol))
        if not uses_unpaired(model):
            others.pop(PAIRS_ALONE, None)
        others |= measure_candidates(benchmark, model)
        leads = {
            name: _lead(own - theirs, benchmark)
            for name, row in (controls | others).items()
            if len(theirs := _merits(benchmark, row)) == len(own) > 1
        }
        analysis, maps[trial.name] = benchmark.analyse(model)
        outcome = Outcome(
            trial,
            model.lineage,
            model.default_steps,
            scores={str(steps): row for steps, row in scores.items()},
            curve=[[entry["seconds"], entry[key]] for entry in history if key in entry],
            ceiling=benchmark.measure_ceiling(model),
            conditions=benchmark.model_by_condition(model),
            analysis=analysis,
            aim=model.aim,
            validation=model.lineage["validation"].get(label),
            leads=leads,
            extremes=[names[row] for row in benchmark.rows[_extremes(own)]],
            draw_steps=model.draw_steps,
            rivals=others,
        )
        outcomes.append(outcome)
    results = Results(
        *(manifest.name, benchmark.protocol(), controls, outcomes),
        *(manifest.winners, manifest.notes, benchmark.controls_by_condition()),
    )
    for cell in results.cells():
        name = cell.first.trial.name
        pictures = _pictures(benchmark, Model.open(runs[name]), merits[name])
        for kind, picture in (pictures | maps[name]).items():
            if picture:
                with atomic(results.picture(out, cell, kind)) as draft:
                    draft.write_bytes(picture)
    return results


def _merits(benchmark: Benchmark, scores: Scores) -> np.ndarray:
    """Per test sample. Higher is better."""
    sign = 1 if METRICS[benchmark.modality.error].higher_is_better else -1
    return sign * getattr(scores, "errors", np.empty(0))


def _lead(gains: np.ndarray, benchmark: Benchmark) -> list[float]:
    """The mean gain, and its 95% half-width. Samples of one group do not count as independent."""
    rows, gains = benchmark.rows[~np.isnan(gains)], gains[~np.isnan(gains)]
    if not len(groups := np.arange(len(gains))):
        return [0.0, 0.0]
    if (named := benchmark.store.groups.get(benchmark.direction.start)) is not None:
        own = named[rows]
        found = np.unique(np.where(own < 0, -1 - groups, own), return_inverse=True)[1]
        groups = found if found.max() else groups
    sums = np.bincount(groups, gains - gains.mean()) * (groups.max() + 1) / len(gains)
    _, half = interval(sums.tolist()) or (0, 0)
    return [float(gains.mean()), half or 0]


def _extremes(merits: np.ndarray) -> np.ndarray:
    order = np.argsort(-merits)[: int((~np.isnan(merits)).sum())]
    count = min(EXTREMES, len(order) // 2)
    return np.r_[order[:count], order[len(order) - count :]]


def _pictures(benchmark: Benchmark, model: Model, merits: np.ndarray) -> dict[str, bytes | None]:
    if own := benchmark.preview(model):
        return {"samples": own}
    store, way = benchmark.store, benchmark.direction
    pictures = {
        "samples": preview(model, store, Split.TEST, way),
        "steps": charts.against_steps(benchmark.against_steps(model), model.default_steps),
    }
    pictures["columns"] = columns(benchmark, model)
    if not store.about.task.modality.tabular and len(chosen := _extremes(merits)):
        pictures["cases"] = cases(
            model, store, way, benchmark.rows[chosen], benchmark.truths[chosen]
        )
    return pictures
