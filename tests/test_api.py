"""The Python interface: own parts, tiles, export and reports."""

import os
import shlex
import textwrap

import numpy as np
import onnxruntime
import pytest
import yaml

import bridgecore
from bridgecore.data.store import open_store

PLUGIN = """
from dataclasses import dataclass

import torch
from bridgecore.parts import Denoising, Design, Network


@dataclass(frozen=True)
class Plain(Design, name="plain"):
    width: int = 8

    def create(self, ports):
        return PlainNetwork(ports, self.width)


class PlainNetwork(Network):
    def __init__(self, ports, width):
        super().__init__()
        self.read = torch.nn.Linear(ports.given, width)
        self.head = torch.nn.Linear(width, ports.wanted)

    def encode(self, given, size):
        return self.read(given.source).relu()

    def forward(self, state, clock, features):
        return self.head(features)


@dataclass(frozen=True)
class Rooted(Denoising, name="rooted"):
    def loss(self, step, direction, batch):
        return (super().loss(step, direction, batch) + 1e-6).sqrt()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, blocks):
    folder = tmp_path_factory.mktemp("doubler")
    np.save(folder / "x.npy", blocks(40))
    bridgecore.prepare(folder / "x.npy", pairs="rows", source_size=16, out=folder / "d.h5")
    settings = {"network.width": 16, "optimiser.warmup": 0}
    bridgecore.train(folder / "d.h5", folder / "run", steps=30, set=settings)
    return folder / "run"


def test_own_parts_train_and_load_without_editing_the_package(python, synthetic, refused, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    script = f"""
        import bridgecore, mine
        parts = {{"network": mine.Plain(width=32)}}
        parts["terms.pairs.objective"] = mine.Rooted(at_source=1)
        data = {str(synthetic(geometry="scrambled"))!r}
        model = bridgecore.train(data, "run", steps=150, set=parts)
        result = bridgecore.evaluate(model, data, steps=[1])
        assert result["scores"][1]["accuracy"] > result["controls"]["identity"]["accuracy"] + 0.5
    """
    python("-c", textwrap.dedent(script), cwd=tmp_path)
    np.save(tmp_path / "x.npy", np.zeros((3, 2)))
    command = ("translate", tmp_path / "run", tmp_path / "x.npy", "--out", tmp_path / "y.npy")
    assert "unknown network 'plain'" in refused(*command)
    python("-m", "bridgecore", *command, cwd=tmp_path, BRIDGECORE_PLUGINS="mine")
    assert np.load(tmp_path / "y.npy").shape == (3, 2)


@pytest.mark.parametrize("reverse", [False, True])
def test_nine_tiles_of_a_gradient_show_no_seam(run, monkeypatch, reverse):
    model, (height, width) = bridgecore.load(run), (701, 637) if reverse else (175, 159)
    y, x = np.indices((height, width))
    picture = np.dstack([255 * y / height, 255 * x / width, 0 * x + 90]).astype(np.uint8)
    whole = model.translate(picture, reverse=reverse)
    monkeypatch.setattr("bridgecore.model.frames.TILE", 192)
    monkeypatch.setattr("bridgecore.model.frames.OVERLAP", 96)
    tiled = model.translate(picture, reverse=reverse)
    assert np.abs(tiled.astype(int) - whole).max() <= 2


@pytest.mark.parametrize("steps", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_an_export_gives_what_the_model_does(run, cli, blocks, tmp_path, steps):
    said = cli("export", run, "--out", tmp_path / "m.onnx", "--size", "24x20", "--steps", steps)
    session, picture = onnxruntime.InferenceSession(tmp_path / "m.onnx"), blocks(1, 20, 24, seed=3)
    assert ("noise" in said) == (steps > 1)
    rng = np.random.default_rng(0)
    inputs = {
        each.name: rng.standard_normal(each.shape, np.float32) for each in session.get_inputs()
    }
    (output,) = session.run(None, inputs | {"source": picture.astype(np.float32)})
    gaps = np.abs(output - bridgecore.load(run).translate(picture, steps=1))
    assert gaps.max() <= 1 and gaps.mean() < 0.01 if steps == 1 else 0 < gaps.mean() < 10


def test_the_report_says_when_a_model_fails_and_shows_awkward_names(folder, blocks, cli, tmp_path):
    names = [f"<b>&'{n}\" é.png" for n in range(40)]
    pictures = folder("a", blocks(40, 16, 16), names)
    bridgecore.prepare(pictures, pictures, pairs="name", out=tmp_path / "d.h5")
    bridgecore.train(
        tmp_path / "d.h5",
        tmp_path / "run",
        method="bbdm",
        steps=3,
        set={"solver.steps": 2, "network.width": 8},
    )
    assert (tmp_path / "run/preview.png").exists()
    assert "does not beat its control" in cli("report", tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert all(text in page for text in ("&lt;b&gt;&amp;", "the worst", "against sampling steps"))
    assert "<b>&" not in page


def test_init_writes_commands_that_run_from_the_project(
    cli, refused, folder, blocks, tmp_path, monkeypatch
):
    source, target = (folder(name, blocks(12, 8, 8)) for name in ("it's a $folder", "-b"))
    options = (
        "--source",
        source,
        "--target",
        target,
        "--pairs",
        "name",
        "--skip-bad",
        "--group",
        2,
    )
    cli("init", tmp_path / "project", *options)
    assert "exists already" in refused("init", tmp_path / "project", *options)
    monkeypatch.chdir(tmp_path / "project")
    stages = yaml.safe_load((tmp_path / "project/dvc.yaml").read_text())["stages"]
    assert all(stage["cmd"].startswith("bridgecore ") for stage in stages.values())
    assert all(map(os.path.isdir, stages["prepare"]["deps"]))
    cli(*shlex.split(stages["prepare"]["cmd"])[1:])
    assert len(open_store(tmp_path / "project/data.h5").pairs) == 12
