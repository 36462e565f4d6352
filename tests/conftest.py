import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

import bridgecore.experiments  # switches telemetry off before any test imports MLflow
from bridgecore.cli.main import main
from bridgecore.data.store import write_store
from bridgecore.files import cache_home
from bridgecore.modalities.rendering import render_voxels, ring
from bridgecore.tasks.synthetic.data import Synthetic

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Small models gain nothing from threads, and suffer badly when the machine is busy.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "RAY_ADDRESS"):
    os.environ.pop(name, None)
# The list of earlier outputs must not grow in the developer's cache, but weights stay cached.
os.environ.setdefault("HF_HOME", str(cache_home() / "huggingface"))
os.environ["XDG_CACHE_HOME"] = (_cache := tempfile.TemporaryDirectory()).name
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that parallel workers end together."""
    slow = [
        "test_learning",
        "test_pipeline",
        "test_vectors",
        "test_sweep",
        "test_training",
        "test_codecs",
    ]
    items.sort(key=lambda item: [*slow, item.path.stem].index(item.path.stem))


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns what it printed."""

    def run(*arguments):
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail with one line, and returns that line."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        error = capsys.readouterr().err
        assert stop.value.code
        assert error.startswith("error: ")
        assert error.count("\n") == 1
        return error

    return run


@pytest.fixture(scope="session")
def python():
    """Runs Python in a new process, with its environment's programs on PATH."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(*arguments, cwd, check=True, **variables):
        command, env = [sys.executable, *map(str, arguments)], os.environ | {"PATH": path}
        done = subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    """Makes a small benchmark store, once for each set of options."""
    folder = tmp_path_factory.mktemp("stores")

    def make(classes=6, geometry="aligned", rows=3000, test_rows=1000):
        path = folder / f"{classes}-{geometry}-{rows}-{test_rows}.h5"
        if not path.exists():
            write_store(path, Synthetic(classes, geometry, rows, test_rows, seed=7).generate())
        return path

    return make


@pytest.fixture(scope="session")
def blocks():
    """Draws pictures of sharp coloured rectangles."""

    def draw(count, height=32, width=32, seed=0):
        rng = np.random.default_rng(seed)
        pictures = np.empty((count, height, width, 3), np.uint8)
        for picture in pictures:
            picture[:] = rng.integers(256, size=3)
            for _ in range(4):
                top, left = rng.integers(height), rng.integers(width)
                picture[top : top + height // 2, left : left + width // 2] = rng.integers(
                    256, size=3
                )
        return pictures

    return draw


@pytest.fixture(scope="session")
def solids():
    """Draws grids of two boxes each, with their views."""

    def draw(count, resolution=16, size=32, seed=0):
        rng = np.random.default_rng(seed)
        grids = np.zeros((count, *[resolution] * 3), bool)
        for grid in [*grids, *grids]:
            corner = rng.integers(resolution * 5 // 8, size=3)
            grid[
                *map(slice, corner, corner + rng.integers(resolution // 4, resolution // 2, 3))
            ] = 1
        return render_voxels(grids, ring(4), size), grids

    return draw


@pytest.fixture
def folder(tmp_path):
    """Saves pictures in a new folder, under the given names or else their numbers."""

    def save(name, pictures, names=None):
        for number, picture in enumerate(pictures):
            path = tmp_path / name / (names[number] if names else f"{number}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(path)
        return tmp_path / name

    return save


@pytest.fixture
def array(tmp_path):
    def save(name, values):
        np.save(tmp_path / f"{name}.npy", values)
        return tmp_path / f"{name}.npy"

    return save


@pytest.fixture(scope="session")
def shared():
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.exists():
        pytest.skip("the real datasets are absent")
    return path


@pytest.fixture(scope="session")
def waves():
    """Draws smooth (N, H, W, C) pictures, from 0 to 1."""

    def draw(count, height=24, width=24, channels=1, seed=0):
        down, across, phase = np.random.default_rng(seed).uniform(-3, 3, (3, count, 1, 1, channels))
        rows, columns = np.arange(height)[:, None, None] / 8, np.arange(width)[:, None] / 8
        return 0.5 + 0.5 * np.sin(down * rows + across * columns + phase)

    return draw


@pytest.fixture
def fit(array, tmp_path):
    """Prepares two arrays as `data.h5`, and trains a tiny model in `run`."""

    def make(source, target, pairs="rows", method="auto", steps=2, set=None, **options):
        sides = array("source", source), array("target", target)
        store = bridgecore.prepare(*sides, pairs=pairs, out=tmp_path / "data.h5", **options)
        changes = {"network.width": 8} | (set or {})
        return bridgecore.train(
            store.path, tmp_path / "run", method=method, steps=steps, set=changes
        )

    return make


@pytest.fixture
def damage(capsys):
    """Cuts or corrupts the files of `data.h5` and `run` in the working folder, one at a time. A
    command must then give what it gave, or one line, and change no other file."""
    commands = {
        "data.h5": "evaluate run data.h5 --steps 1",
        "run/best.safetensors": "evaluate run data.h5 --steps 1",
        "run/last.safetensors": "train data.h5 --out run --steps 2 --set network.width=8",
        "run/run.json": "train data.h5 --out run --steps 2 --set network.width=8",
    }

    def outcome(command):
        with contextlib.suppress(SystemExit):
            main(command.split())
        return capsys.readouterr()

    def run(count):
        rng, sound = np.random.default_rng(0), {name: Path(name).read_bytes() for name in commands}
        right = {command: outcome(command).out for command in set(commands.values())}
        for name in itertools.islice(itertools.cycle(commands), count):
            data = bytearray(sound[name])
            at = int(len(data) ** rng.random() if rng.random() < 0.5 else rng.integers(len(data)))
            length = len(data[at : at + rng.choice([1, 8, 2048])])
            data[at : at + length] = rng.bytes(length) if rng.random() < 0.5 else bytes(length)
            Path(name).write_bytes(data[:at] if rng.random() < 0.3 else data)
            said, error = outcome(commands[name])
            refused = error.count("\n") == 1 and Path(name).name in error
            assert refused or said == right[commands[name]], (name, at, said, error)
            Path(name).write_bytes(sound[name])
            assert all(Path(other).read_bytes() == sound[other] for other in sound)

    return run


@pytest.fixture
def project(folder, blocks, cli, tmp_path, monkeypatch):
    """The folders `a` and `b`, `data.h5` and `run`, in the working folder."""
    monkeypatch.chdir(tmp_path)
    bridgecore.prepare(
        folder("a", blocks(8)), folder("b", 255 - blocks(8)), pairs="name", out="data.h5"
    )
    cli("train", "data.h5", "--out", "run", "--steps", 2, "--set", "network.width=8")
    return tmp_path
