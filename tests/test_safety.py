"""No work and no data is lost."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import bridgecore
from bridgecore import BridgecoreError, files
from bridgecore.api import train_with_previews
from bridgecore.data.store import open_store
from bridgecore.formats import read_picture
from bridgecore.stamps import seal
from bridgecore.training.callbacks import OnStep
from bridgecore.training.runs import Request

RELEASED = Path(__file__).parent / "released" / "1"
TRAINING = ("--steps", 2, "--set", "network.width=8")
posix = pytest.mark.skipif(os.name != "posix", reason="it needs signals or limits")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def zero(path, share=0.5, count=2048):
    data = bytearray(Path(path).read_bytes())
    at = int(share * len(data))
    data[at : at + count] = bytes(len(data[at : at + count]))
    Path(path).write_bytes(data)


def test_only_earlier_outputs_are_replaced_unasked(project, cli, refused, folder, blocks, array):
    before = contents("b")
    assert "0.png: exists, and is not an earlier output" in refused(
        "translate", "run", "a", "--out", "b"
    )
    assert "--overwrite" in refused("translate", "run", "a/1.png", "--out", "b/1.png")
    assert "3.jpg" in refused("translate", "run", "a", "--out", folder("c", blocks(1), ["3.jpg"]))
    assert "y.npy" in refused(
        "translate", "run", array("x", blocks(2)), "--out", array("y", blocks(2))
    )
    assert contents("b") == before
    for options in ((), ("--steps", 1), ("--reverse",)):
        cli("translate", "run", "a", "--out", "out", *options)
    assert names("out") == names("a")
    shutil.copy("b/2.png", "out/2.png")  # as if it had been retouched
    assert "2.png" in refused("translate", "run", "a", "--out", "out")
    cli("translate", "run", "a", "--out", "out", "--overwrite")
    cli("translate", "run", "a", "--out", "out")
    Path("report.html").write_text("mine", encoding="utf-8")
    assert "report.html: exists" in refused("report", "run", "--out", ".")
    assert "report.html: exists" in refused("bench", "--out", "report.html")


def test_a_damaged_checkpoint_never_replaces_a_sound_model(project, cli, refused):
    sound = contents("run")
    zero("run/last.safetensors", 0.4, 400_000)
    assert "last.safetensors: damaged" in refused("train", "data.h5", "--out", "run", *TRAINING)
    assert Path("run/best.safetensors").read_bytes() == sound[Path("run/best.safetensors")]
    Path("run/last.safetensors").write_bytes(sound[Path("run/last.safetensors")])
    zero("run/best.safetensors", 0.4, 100_000)
    assert "best.safetensors: damaged" in refused("translate", "run", "a", "--out", "out")
    cli("train", "data.h5", "--out", "run", *TRAINING)
    assert contents("run") == sound


def test_a_released_checkpoint_without_a_checksum_does_not_either(tmp_path):
    run = shutil.copytree(RELEASED, tmp_path / "1") / "unfinished"
    header = int.from_bytes((data := (run / "last.safetensors").read_bytes())[:8], "little") + 8
    (run / "last.safetensors").write_bytes(data[:header].ljust(len(data), b"\0"))
    request = json.loads((run / "run.json").read_text(encoding="utf-8"))["plan"]["request"]
    with pytest.raises(BridgecoreError, match="damaged"):
        bridgecore.train(
            run.parent / "vectors.h5", run, rho=0.5, steps=40, set=request["overrides"]
        )
    assert (run / "best.safetensors").read_bytes() == (
        RELEASED / "unfinished/best.safetensors"
    ).read_bytes()


def test_a_damaged_store_is_refused_and_can_be_prepared_again(project, refused):
    for path in ("data.h5", shutil.copy(RELEASED / "pictures.h5", "old.h5")):
        zero(path, 0.6)
        assert f"{path}: damaged" in refused("train", path, "--out", "other")
    assert len(bridgecore.prepare("a", "b", pairs="name", out="data.h5").pairs) == 8


def test_a_few_random_faults_give_a_right_result_or_one_line(project, damage):
    damage(12)


def test_an_output_on_another_disk_is_written(project, cli):
    if not Path("/dev/shm").is_dir() or Path("/dev/shm").stat().st_dev == project.stat().st_dev:
        pytest.skip("there is no second disk")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        for name in ("out", "one.png", "d.h5"):
            Path(name).symlink_to(Path(other) / name)
        (Path(other) / "out").mkdir()
        cli("translate", "run", "a", "--out", "out")
        cli("translate", "run", "a/1.png", "--out", "one.png")
        bridgecore.prepare("a", "b", pairs="name", out="d.h5")
        assert names(other) == ["d.h5", "one.png", "out"]
        assert len(names(f"{other}/out")) == 8
        np.testing.assert_array_equal(
            read_picture(Path("one.png")), read_picture(Path("out/1.png"))
        )


@pytest.mark.parametrize("steps", [2, 200])
@pytest.mark.parametrize(
    ("method", "shape"),
    [("regression", (3,)), ("bbdm", (3,)), ("regression", (8, 8, 1)), ("auto", (8, 8, 1))],
)
def test_a_ruined_model_is_never_kept(fit, tmp_path, method, shape, steps):
    values = np.random.default_rng(0).uniform(-1, 1, (80, *shape))
    changes = {"optimiser.lr": 10, "optimiser.warmup": 0, "bounds": False}
    try:
        model = fit(values, np.sin(3 * values), method=method, steps=steps, set=changes)
    except BridgecoreError as error:
        assert "lower optimiser.lr" in str(error)  # noqa: PT017
        if not (tmp_path / "run/best.safetensors").exists():
            return
        model = bridgecore.load(tmp_path / "run")
    assert np.abs(model.translate(values, steps=1)).max() < 4


@posix
@pytest.mark.parametrize("number", [signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_a_killed_prepare_leaves_no_copy_of_the_data(array, tmp_path, number):
    path = array("x", np.random.default_rng(0).random((300_000, 4)))
    options = [
        "prepare",
        "--source",
        path,
        "--target",
        path,
        "--pairs",
        "rows",
        "--out",
        tmp_path / "d.h5",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "bridgecore", *options], stderr=subprocess.PIPE
    ) as process:
        while not any(tmp_path.glob(".partial-*/drafts/*")):
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)
        files.clear_leftovers(tmp_path)
        assert any(tmp_path.glob(".partial-*/drafts/*")), "a living process keeps its drafts"
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert process.stderr.read() == b"error: interrupted\n" or number != signal.SIGTERM
    if number != signal.SIGTERM:
        files.write_json(tmp_path / "next.json", {})
    assert not any(tmp_path.glob(".*"))


def test_nothing_in_a_file_is_trusted_as_a_path(project):
    with h5py.File("data.h5", "r+") as file:
        file.attrs["header"] = json.dumps(json.loads(file.attrs["header"]) | {"digest": "../../x"})
    seal(Path("data.h5"))
    with pytest.raises(BridgecoreError, match="not a SHA-256"):
        open_store(Path("data.h5"))
    manifest = shutil.copytree(RELEASED / "sweep", project / "sweep") / "sweep.json"
    manifest.write_text(manifest.read_text("utf-8").replace("paired-rho1", "../../x"), "utf-8")
    with pytest.raises(BridgecoreError, match="not a plain name"):
        bridgecore.load("sweep")


def test_a_store_or_a_run_may_move(project, cli, refused):
    def move(trainer):
        if Path("data.h5").exists():
            Path("data.h5").rename("moved.h5")

    request = Request(steps=5, overrides={"network.width": 8})
    assert train_with_previews(Path("data.h5"), Path("second"), request, [OnStep(move)]).share == 1
    copy = shutil.copytree("second", "far/away")
    assert "--data" in refused("report", copy)
    assert "the best control" in cli("report", copy, "--data", "moved.h5")
    plan = json.loads((path := Path(copy) / "run.json").read_text(encoding="utf-8"))
    path.write_text(json.dumps(plan), encoding="utf-8-sig", newline="\r\n")
    cli("train", "moved.h5", "--out", copy, "--steps", 5, *TRAINING[2:])
    for lacking in ({"plan": None}, {"plan": {"request": {}}}):
        path.write_text(json.dumps(plan | lacking), encoding="utf-8")
        assert "run.json: missing key" in refused("report", copy)


def test_four_sweeps_can_open_a_new_project_together(tmp_path):
    pytest.importorskip("mlflow")
    code = """if True:
        import os, pathlib
        from bridgecore.experiments.sweeps.tracking import Tracker
        children = [child for _ in range(4) if (child := os.fork()) or os._exit(
            Tracker("toy", "", pathlib.Path(str(os.getpid())), "sweep", []).outbox.flush() or 0)]
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr


@posix
@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("prepare --source a --target b --pairs name --out new.h5", "new.h5"),
        ("train data.h5 --out new --steps 1", "last.safetensors"),
        ("translate run x.npy --out y.npy", "y.npy"),
    ],
)
def test_a_full_disk_names_the_file(project, refused, array, blocks, command, named):
    import resource

    array("x", blocks(20))
    before, limits = contents("."), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        message = refused(*command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{named}: could not be written" in message
    assert "too large" in message
    assert {path: data for path, data in contents(".").items() if path.parts[0] != "new"} == before


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_too_little_memory_is_one_line(project, refused, monkeypatch, library):
    empty = __import__(library).empty
    monkeypatch.setattr(bridgecore.Model, "run", lambda *_: empty(2**56))
    assert "a: not enough memory" in refused("translate", "run", "a", "--out", "out")
    assert not Path("out").exists()


def test_a_path_to_another_drive_is_kept_whole(tmp_path, monkeypatch):
    def across_drives(*paths):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    assert files.relative(tmp_path / "a/b.h5", tmp_path / "run") == "../a/b.h5"
    monkeypatch.setattr(os.path, "relpath", across_drives)
    assert files.relative(tmp_path / "b.h5", tmp_path / "run") == (tmp_path / "b.h5").as_posix()
