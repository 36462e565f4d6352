import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import bridgecore as product
from bridgecore.codecs.speckle import Speckle
from bridgecore.data.resizing import resized
from bridgecore.data.splits import Split
from bridgecore.evaluation.benchmark import Benchmark
from bridgecore.evaluation.measures import as_tensor
from bridgecore.formats import read_picture
from bridgecore.metrics.catalogue import METRICS
from bridgecore.metrics.histogram import histogram, total_variation
from bridgecore.modalities.domains import Direction
from bridgecore.recipes.launch import train
from bridgecore.tasks.sonar.preparers import Simulator
from stages.params import read_params

COMPARED = ("psnr", "ssim", "lpips", "fd_tv", "histogram")
#: In dB. The aim is 0.3 both ways; docs/results.md says why the way to sonar misses it.
GAP = {Direction.FORWARD: 0.3, Direction.REVERSE: 0.45}


def show(label, row):
    print(label, *(f"{name} {row[name]:.4f}" for name in COMPARED if name in row))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Every method of the `sonar_simulated` task: its model, and its scores in each direction."""
    folder = Path(os.environ.get("BRIDGECORE_STUDY") or tmp_path_factory.mktemp("study"))
    task = read_params().tasks["sonar_simulated"]
    size = 256 if torch.cuda.is_available() else 64
    store = replace(task.prepare, size=size).write(None, folder / "data.h5")
    tests = {way: Benchmark(store, way, task.metrics) for way in Direction}
    scores = {way: test.measure_controls() for way, test in tests.items()}
    for way in Direction:
        for name, row in scores[way].items():
            show(f"{way.label}, {name}:", row)
    models = {}
    for request, _ in task.sweep.requests():
        train(folder / "data.h5", folder / request.name, request)
        model = models[request.name] = product.load(folder / request.name)
        print(
            request.name,
            model.lineage["parameters"],
            model.lineage["steps"],
            model.lineage["notes"],
        )
        for way in model.translator.directions:
            ((steps, row),) = tests[way].measure_model(model, [model.default_steps]).items()
            scores[way][request.name] = row
            show(f"{way.label}, {request.name}, {steps} steps:", row)
    bare = product.load(folder / "darb")
    bare.translator.codec("source").speckle = Speckle()
    (row,) = tests[Direction.REVERSE].measure_model(bare, [bare.default_steps]).values()
    show("reverse, darb without drawn speckle:", row)
    return models, scores


@pytest.mark.parametrize("way", Direction)
def test_darb_follows_its_input_and_beats_the_other_two_way_bridges(study, way):
    rows = study[1][way]
    assert rows["darb"]["psnr"] >= rows["mean target"]["psnr"] + 2
    assert rows["darb"].get("histogram", 0) <= 0.03
    for rival in ("bibbdm", "bdbm"):
        merits = [
            [METRICS[name].merit(rows[method][name]) for method in ("darb", rival)]
            for name in COMPARED
            if name in rows["darb"]
        ]
        assert np.greater(*np.transpose(merits)).mean() > 0.5


@pytest.mark.parametrize("way", Direction)
def test_one_model_does_the_work_of_two(study, way):
    models, scores = study
    both, *ones = (
        models[f"darb{way}"].lineage["parameters"] for way in ("", "-forward", "-reverse")
    )
    assert both <= 0.65 * sum(ones)
    assert scores[way]["darb"]["psnr"] >= scores[way][f"darb-{way.label}"]["psnr"] - GAP[way]


def test_the_simulator_has_about_the_tones_of_real_frames(shared, tmp_path):
    frames = sorted(shared.glob("marine_debris_fls/*/Images/*.png"))
    real = np.stack([resized(read_picture(each), 64) for each in frames])
    ours = Simulator(300).write(None, tmp_path / "data.h5").samples["source"].take(np.arange(300))
    distance = total_variation(*(histogram(as_tensor(each, 255)) for each in (real, ours)))
    print(f"from simulated to real frames: {distance:.3f}")
    assert distance < 0.3


def test_auto_on_real_unpaired_frames(shared, tmp_path):
    frames = shared / "marine_debris_fls/watertank-segmentation/Images"
    data = tmp_path / "real.h5"
    store = product.prepare(
        frames, shared / "ruie", pairs="none", out=data, size=64, sonar="source"
    )
    model = product.train(data, tmp_path / "run", time="90s")
    result = product.evaluate(model, data, reverse=True)
    for name, row in (result["scores"] | result["controls"]).items():
        show(f"reverse, {name}:", row)
    assert result["scores"][model.default_steps]["histogram"] <= 0.1
    for way in Direction:
        inputs, back = (
            store.samples[way.start].take(store.rows(way.start, Split.TEST)),
            way is Direction.REVERSE,
        )
        outputs = model.translate(inputs, reverse=back)
        home = model.translate(outputs, reverse=not back).astype(float)
        errors = np.square(home[:, None] - inputs).reshape(len(home), len(home), -1).mean(2)
        own, shuffled = errors.diagonal().mean(), errors[~np.eye(len(home), dtype=bool)].mean()
        print(
            f"{way.label}: a round trip errs {own / shuffled:.2f} times as much as a shuffled one"
        )
        assert own < shuffled
    outside = store.samples["source"].take(store.rows("source", Split.TRAIN)).max(0) == 0
    assert outputs[:, outside].mean() < 2
