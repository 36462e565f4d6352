"""Fans, the simulator, DARB's pathways and its realism rule."""

from datetime import UTC, datetime
from threading import Event

import numpy as np
import open3d
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import bridgecore
from bridgecore.bridges.predictions import BothEnds
from bridgecore.bridges.processes import Brownian
from bridgecore.codecs.speckle import Speckle
from bridgecore.data.preparers import Paths
from bridgecore.data.splits import Split
from bridgecore.data.store import open_store
from bridgecore.data.supervision import reveal
from bridgecore.data.timestamps import timestamp
from bridgecore.metrics.histogram import histogram, total_variation
from bridgecore.modalities.domains import Direction
from bridgecore.recipes import resolve
from bridgecore.recipes.launch import train
from bridgecore.tasks.sonar import rig as sensors
from bridgecore.tasks.sonar.pathways import Rays
from bridgecore.tasks.sonar.preparers import Simulator, SonarPairs
from bridgecore.tasks.sonar.scenes import DEBRIS, Body, Scene
from bridgecore.tasks.sonar.sensors import Fan, find_fan
from bridgecore.training.callbacks import OnStep
from bridgecore.training.runs import CHECKPOINT, Request
from bridgecore.training.trainer import Trainer

REALISM = "terms.pairs.realism"
SMALL = {"network.width": 24, "network.multipliers": [1, 1.5], f"{REALISM}.features": "codec"}
NO_GRAVEL = np.array([[0], [0], [-np.pi / 2]])
fans = st.builds(
    Fan,
    apex=st.tuples(st.floats(0.4, 0.6), st.sampled_from([-0.1, 1.0, 1.3])),
    aperture=st.floats(25, 50),
    range=st.tuples(st.floats(0.35, 0.5), st.floats(0.8, 1)),
)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    path = tmp_path_factory.mktemp("sonar") / "data.h5"
    return Simulator(300, 32).write(None, path).path


@given(fans)
def test_a_polar_cell_lies_where_its_range_and_bearing_are(fan):
    rows, columns = (400 * fan.positions((5, 7))).astype(int)
    seen = (rows >= 0) & (rows < 400) & (columns >= 0) & (columns < 400)
    wanted = (np.indices((5, 7)) + 0.5) / [[[5]], [[7]]]
    found = fan.coordinates((400, 400))[:, rows[seen], columns[seen]]
    np.testing.assert_allclose(found, wanted[:, seen], atol=0.02)


def test_a_fan_is_found_in_its_frames_and_in_no_others():
    fan, size = Fan((0.5, 1.2), 30, (0.3, 1.15), 2 / 3), (120, 80)
    found = find_fan(np.stack([200 * fan.inside(size)] * 8), 2 / 3)
    assert found.aperture == pytest.approx(30, abs=1.5)
    assert (found.inside(size) != fan.inside(size)).mean() < 0.01
    y, x = np.indices((64, 64)) - 31.5
    for lit in (np.hypot(y, x) < 30, np.abs(x) < 20, np.abs(y) < 20, x < 99):
        assert find_fan(np.stack([200 * lit] * 8), 1) is None


def test_a_wall_has_its_range_and_casts_the_shadow_of_similar_triangles():
    distance, height, box = 2.0, 0.4, open3d.geometry.TriangleMesh.create_box(0.4, 0.01, 0.4)
    wall = Body(np.add(box.vertices, (-0.2, distance, 0)), np.array(box.triangles), DEBRIS["crate"])
    rig = sensors.Rig(128, 12)
    echoes, empty = (rig.echoes(Scene(bodies, NO_GRAVEL)) for bodies in ([wall], []))
    ranges = np.linspace(sensors.NEAR, sensors.FAR, 257)[1::2]
    bright = ranges[echoes[:, 64] > 2 * empty[:, 64]]
    shadow = ranges[np.isclose(echoes[:, 64], sensors.NOISE_FLOOR)]
    top, foot = (np.hypot(distance, sensors.ALTITUDE - z) for z in (height, 0))
    end = top * sensors.ALTITUDE / (sensors.ALTITUDE - height)
    np.testing.assert_allclose(
        [*bright[[0, -1]], *shadow[[0, -1]]], [top, foot, foot, end], atol=0.06
    )
    np.testing.assert_allclose(echoes[:, 5], empty[:, 5], rtol=1e-4)


def test_speckle_is_multiplicative_and_water_takes_red_first():
    rig, rng = sensors.Rig(64, 12), np.random.default_rng(0)
    for level in (0.05, 0.4):
        picture = rig.sonar(np.full((64, 64), level), rng)[rig.fan.inside((64, 64))]
        intensity = np.arctanh(picture / 230) ** 2
        assert intensity.mean() == pytest.approx(level, rel=0.03)
        assert intensity.var() / level**2 == pytest.approx(1 / 12, rel=0.15)
    near, far = rig.camera(Scene([], NO_GRAVEL), 1)[[-1, 0], 32] / 255
    assert far[0] / near[0] < far[1] / near[1] < 1


def test_a_return_affects_only_what_lies_farther_along_its_beam():
    rays = Rays(8)
    torch.nn.init.normal_(rays.merge.weight)
    jacobian = torch.autograd.functional.jacobian(rays, torch.randn(1, 8, 5, 3))
    reaches = jacobian.abs().sum((0, 1, 4, 5)) > 0
    same_beam, not_nearer = torch.eye(3, dtype=bool), torch.ones(5, 5, dtype=bool).tril()
    assert reaches.equal(not_nearer[:, None, :, None] & same_beam[None, :, None, :])


def test_one_output_of_bibbdm_gives_either_end():
    source, target, noise = torch.randn(3, 2, 4, 3, 3, dtype=torch.float64)
    process, t = Brownian(), torch.tensor(0.3, dtype=torch.float64)
    state, output = process.state(target, source, t, noise), BothEnds().aim(target, source, noise)
    for reverse, (start, end, time) in enumerate([(source, target, t), (target, source, 1 - t)]):
        prediction = BothEnds().facing(bool(reverse))
        frame = prediction.frame(state, start, process.weights(time), 1)
        torch.testing.assert_close(frame.base + sum((frame.gain * output).chunk(2, 1)), end)
        torch.testing.assert_close(prediction.aim(end, start, noise), output)


@pytest.mark.parametrize("method", ["darb", "bibbdm", "bdbm"])
def test_both_directions_train_one_trunk_that_is_stored_once(scenes, method):
    data = reveal(open_store(scenes), 1)
    translator = Trainer(resolve(Request(method), data), data, 0, torch.device("cpu")).best
    there, back = (translator.bridge(way).network for way in Direction)
    assert there.levels is back.levels
    assert (there.head is back.head) == (method != "darb")
    assert len(translator.bridges.state_dict()) == len(list(translator.bridges.parameters()))


def test_darb_learns_both_ways_and_keeps_the_fan(scenes, tmp_path, cli):
    model = bridgecore.train(
        scenes, tmp_path, method="darb", steps=450, set=SMALL | {"pretraining": 0.3, "batch": 8}
    )
    for reverse in (False, True):
        result = bridgecore.evaluate(model, scenes, reverse=reverse)
        assert result["scores"][1]["psnr"] > result["controls"]["mean target"]["psnr"] + 1
    assert result["scores"][model.default_steps]["histogram"] < result["scores"][1]["histogram"] / 2
    assert result["controls"]["second speckle draw"]["ssim"] < 0.95
    outputs = model.translate(open_store(scenes).samples["target"].take(np.arange(4)), reverse=True)
    inside = model.task.domains["source"].sensor.inside((32, 32))
    assert not outputs[:, ~inside].any()
    assert outputs[:, inside].all()
    with pytest.raises(bridgecore.BridgecoreError, match="takes 32×32"):
        model.translate(np.zeros((40, 40), np.uint8))
    assert "reverse, simulated" in cli("report", tmp_path)
    assert "Target → source" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("method", ["darb", "paired"])
def test_realism_waits_then_meters_each_direction_and_resumes_exactly(scenes, tmp_path, method):
    rule = {"window": 2, "threshold": 1 - 1e-6, "deferral": 0.4, "period": 2, "every": 1}
    overrides = (
        SMALL | {REALISM: "adaptive", "batch": 4} | {f"{REALISM}.{k}": v for k, v in rule.items()}
    )
    request, stop = Request(method, steps=14, overrides=overrides), Event()
    history = train(scenes, tmp_path / "whole", request).history
    weights = [
        [entry[key] for entry in history if (key := f"realism/weight/{way.label}") in entry]
        for way in Direction
    ]
    assert not any(weights[0][:4] + weights[1][:4])
    assert 0 < weights[0][-1] != weights[1][-1] > 0
    train(
        scenes,
        tmp_path / "cut",
        request,
        [OnStep(lambda t: t.progress.step == 10 and stop.set())],
        stop,
    )
    train(scenes, tmp_path / "cut", request)
    whole, cut = (load_file(tmp_path / name / CHECKPOINT) for name in ("whole", "cut"))
    torch.testing.assert_close(whole, cut, rtol=0, atol=0)


def test_realism_pushes_with_its_budget_and_leaves_the_codecs_alone(scenes):
    data = reveal(open_store(scenes), 1)
    overrides = SMALL | {"precision": "float32", "directions": "forward", f"{REALISM}.budget": 0.3}
    trainer = Trainer(
        resolve(Request("darb", overrides=overrides), data), data, 0, torch.device("cpu")
    )
    weight, forces = trainer.translator.bridge(Direction.FORWARD).network.last_weight, []
    for onset in (0.0, 1.0):
        trainer.memory["realism.onset.target"] = torch.tensor(onset)
        trainer.translator.zero_grad()
        trainer.recipe.terms["pairs"].loss(trainer.context(), "pairs").backward()
        forces.append(weight.grad.clone())
    assert float((forces[1] - forces[0]).norm() / forces[0].norm()) == pytest.approx(0.3, rel=0.01)
    assert all(each.grad is None for each in trainer.translator.codecs.parameters())


def test_fitted_speckle_has_the_real_strength_and_histogram():
    noises = torch.randn(3, 40, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    smooth = torch.linspace(0.2, 0.5, 40).view(-1, 1, 1, 1).expand(-1, 1, 32, 32)
    real = (255 * smooth * (0.2 * noises[0]).exp()).round().clamp(max=255) / 255
    speckle = Speckle()
    torch.testing.assert_close(speckle(2 * real - 1, noises[1]), 2 * real - 1)
    speckle.fit(1.6 * smooth - 1, 2 * real - 1, torch.ones(32, 32, dtype=bool), noises[1])
    made = speckle(1.6 * smooth - 1, noises[2]) / 2 + 0.5
    assert float(speckle.strength) == pytest.approx(0.2, abs=0.01)
    assert total_variation(histogram(made), histogram(real)) < 0.05
    assert total_variation(histogram(0.8 * smooth), histogram(real)) > 0.3


def test_the_histogram_distance_ignores_black_and_spans_zero_to_one():
    one, other = (
        torch.tensor([levels]).view(1, 1, 1, -1) / 255
        for levels in ([0, 9, 50, 60], [3, 3, 50, 70])
    )
    assert total_variation(histogram(one), histogram(other)) == 0.5
    assert total_variation(histogram(one), histogram(0 * one)) == 1


@given(st.integers(1_100_000_000, 2_100_000_000), st.integers(0, 999))
def test_a_time_reads_alike_however_it_is_written(whole, milli):
    date = datetime.fromtimestamp(whole, UTC)
    for name in (
        f"{whole}.{milli:03}.png",
        f"cam2/left_{whole}{milli:03}.jpg",
        f"{whole}{milli:03}000000.png",
        f"{date:%Y-%m-%dT%H-%M-%S}.{milli:03}Z.png",
        f"sonar_{date:%Y%m%d_%H%M%S}_{milli:03}.png",
    ):
        assert timestamp(name) == pytest.approx(whole + milli / 1000, abs=1e-4)
    assert timestamp(f"frame_{milli:06}.png") is None


def test_the_stage_pairs_by_time_and_splits_by_sequence(folder, blocks, tmp_path):
    frames = np.random.default_rng(0).integers(20, 255, (40, 24, 16), dtype=np.uint8)
    folder("dive/sonar", frames, [f"s{n // 8}/{n % 8 * 0.5:.2f}.png" for n in range(40)])
    names = [f"s{n // 12}/{n % 12 * 0.25 + 0.03:.2f}.jpg" for n in range(60)]
    folder("dive/camera", blocks(60, 20, 30), names)
    paths = Paths(tmp_path / "dive", tmp_path / "dive")
    store = SonarPairs(fan=Fan(polar=True), size=16).write(paths, tmp_path / "data.h5")
    pairs = {(store.names["source"][s], store.names["target"][t]) for s, t in store.pairs}
    assert pairs == {
        (f"s{s}/{k / 2:.2f}.png", f"s{s}/{k / 2 + 0.03:.2f}.jpg")
        for s in range(5)
        for k in range(6)
    }
    sequences = np.hstack(
        [store.splits["source"].reshape(5, 8), store.splits["target"].reshape(5, 12)]
    )
    assert (sequences == sequences[:, :1]).all()
    assert set(sequences[:, 0]) == set(Split)
    for preparer, message in {
        SonarPairs(tolerance=0.01): "within 0.01 s",
        SonarPairs(): "do not show one fan",
        SonarPairs(fan=Fan((160, 480), 30, (40, 400))): "not pixels",
    }.items():
        with pytest.raises(bridgecore.BridgecoreError, match=message):
            preparer.write(paths, tmp_path / "other.h5")


def test_auto_without_pairs_keeps_the_fan_and_follows_its_input(scenes, array, tmp_path):
    samples = open_store(scenes).samples
    sonar, seen = (
        samples["source"].take(np.arange(150)),
        samples["target"].take(np.arange(150, 300)),
    )
    store = bridgecore.prepare(
        array("s", sonar), array("t", seen), pairs="none", out=tmp_path / "d.h5"
    )
    model = bridgecore.train(store.path, tmp_path / "run", steps=100, set={"network.width": 24})
    outputs = model.translate(seen[:20], reverse=True)
    assert not outputs[:, sonar.max(0) == 0].mean() > 1
    home = model.translate(outputs).astype(float)
    assert np.square(home - seen[:20]).mean() < 0.8 * np.square(home - seen[19::-1]).mean()
