import json
import signal
import subprocess
import sys
import time
from threading import Event

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

import bridgecore
from bridgecore.data.options import Preparation
from bridgecore.data.prepare import prepare
from bridgecore.data.store import open_store
from bridgecore.data.supervision import reveal
from bridgecore.modalities.domains import Direction
from bridgecore.optimiser import Optimisation, Optimiser, orthogonalised
from bridgecore.recipes import resolve
from bridgecore.recipes.launch import train
from bridgecore.training.callbacks import OnStep
from bridgecore.training.runs import CHECKPOINT, Request, read_progress
from bridgecore.training.trainer import Trainer
from bridgecore.training.validation import improves


def train_until(data, out, request, last):
    stop = Event()
    return train(
        data, out, request, [OnStep(lambda t: t.progress.step >= last - 1 and stop.set())], stop
    )


def assert_same_state(first, second):
    for name in (CHECKPOINT, "best.safetensors"):
        torch.testing.assert_close(
            load_file(first / name), load_file(second / name), rtol=0, atol=0
        )


@pytest.fixture
def pictures(array, blocks, tmp_path):
    path = array("pictures", blocks(60, 16, 16))
    prepare(Preparation(path, path, "rows", source_size=8), tmp_path / "pictures.h5")
    return tmp_path / "pictures.h5"


@pytest.fixture
def shapes(array, solids, tmp_path):
    views, grids = solids(40, 8, 16)
    prepare(Preparation(array("v", views), array("g", grids), "rows"), tmp_path / "shapes.h5")
    return tmp_path / "shapes.h5"


@pytest.mark.parametrize(
    ("kind", "method", "rho"),
    [
        ("vectors", "paired", 1),
        ("vectors", "auto", 0.5),
        ("vectors", "auto", 0.05),
        ("vectors", "auto", 0),
        ("vectors", "sdb", 0.1),
        ("pictures", "auto", 0.2),
        ("pictures", "sdb", 0.2),
        ("shapes", "auto", 0.2),
    ],
)
def test_an_interrupted_run_ends_like_a_whole_one(request, synthetic, tmp_path, kind, method, rho):
    data = synthetic(rows=600) if kind == "vectors" else request.getfixturevalue(kind)
    overrides = {"terms.pairs.coupling.pause": 4} if method == "auto" and rho < 0.5 else {}
    wanted = Request(method, rho, steps=20, overrides=overrides)
    train(data, tmp_path / "whole", wanted)
    assert train_until(data, tmp_path / "broken", wanted, 10).step == 10
    assert not bridgecore.load(tmp_path / "broken").lineage["finished"]
    train(data, tmp_path / "broken", wanted)
    assert_same_state(tmp_path / "whole", tmp_path / "broken")


def test_the_best_model_survives_an_interruption(synthetic, tmp_path):
    wanted = Request("paired", 0.02, steps=200, overrides={"network.width": 64, "estimate": None})
    whole = train(synthetic(100), tmp_path / "whole", wanted)
    assert train_until(synthetic(100), tmp_path / "broken", wanted, 150).best_scores
    assert train(synthetic(100), tmp_path / "broken", wanted).best_steps == whole.best_steps
    assert_same_state(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_a_killed_process_resumes_exactly(synthetic, tmp_path, cli, number):
    command = ["train", synthetic(rows=600), "--steps", "300", "--out"]
    process = subprocess.Popen([sys.executable, "-m", "bridgecore", *command, tmp_path / "killed"])
    while not (tmp_path / "killed" / CHECKPOINT).exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(number)
    assert process.wait() != 0
    assert "resuming after step" in cli(*command, tmp_path / "killed")
    cli(*command, tmp_path / "whole")
    assert_same_state(tmp_path / "whole", tmp_path / "killed")
    assert "already trained" in cli(*command, tmp_path / "whole")


def test_a_time_budget_is_spent_once_and_checkpoints_stay_fresh(synthetic, tmp_path, monkeypatch):
    clock, ages = [0.0], []
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def watch(trainer):
        ages.append(trainer.progress.seconds - read_progress(tmp_path).seconds)
        clock[0] += trainer.progress.share < 1  # the next step, if there is one
        if trainer.progress.step == 50:
            stop.set()

    stop = Event()
    data = synthetic(rows=600)
    assert train(
        data, tmp_path, Request(seconds=100), [OnStep(watch)], stop
    ).share == pytest.approx(0.5)
    clock[0] += 1000  # time between sittings is not training time
    assert train(data, tmp_path, Request(seconds=100), [OnStep(watch)]).seconds == 100
    assert 0 < max(ages) <= 30


@pytest.mark.slow
def test_the_saved_model_is_the_average_at_the_best_validation(synthetic, tmp_path):
    averages = {}

    def watch(trainer):
        average, live = (m.bridge(Direction.FORWARD) for m in (trainer.average, trainer.translator))
        averages[trainer.progress.step] = average.network.head.weight.clone()
        assert trainer.progress.step < 10 or not live.network.head.weight.equal(
            averages[trainer.progress.step]
        )

    # So few pairs are soon memorised.
    request = Request("paired", 0.03, steps=400, overrides={"estimate": None})
    progress = train(synthetic(100), tmp_path, request, [OnStep(watch)])
    scores = {
        e["step"]: e["validation/forward"] for e in progress.history if "validation/forward" in e
    }
    best = progress.best_steps["forward"]
    assert scores[best] < scores[400]
    saved = bridgecore.load(tmp_path).translator.bridge(Direction.FORWARD)
    assert saved.network.head.weight.equal(averages[best])


def test_a_few_lucky_samples_do_not_keep_an_early_model():
    early = torch.ones(100)
    assert improves(early - 0.01, early)
    assert not improves(early + 0.01, early)
    assert improves(torch.cat([early[:90] - 0.1, early[90:] + 1]), early)
    assert not improves(torch.cat([early[:70] - 0.1, early[70:] + 1]), early)


def test_divergence_stops_with_the_cause_and_keeps_the_checkpoint(synthetic, tmp_path, refused):
    options = ("--steps", 200, "--set", "optimiser.lr=1000")
    assert "optimiser.lr" in refused("train", synthetic(), "--out", tmp_path, *options)
    saved = load_file(tmp_path / CHECKPOINT)
    unlimited = (".scaling.knee", ".scaling.bounds")  # infinite where there is none
    for name, tensor in saved.items():
        assert (~tensor.isnan() if name.endswith(unlimited) else tensor.isfinite()).all(), name


def test_a_full_disk_leaves_the_last_checkpoint_whole(synthetic, python, tmp_path):
    request = Request(steps=20)
    train_until(synthetic(), tmp_path, request, 10)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    script = f"""
import resource
from bridgecore.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before[CHECKPOINT]) // 2},) * 2)
main(["train", {str(synthetic())!r}, "--out", ".", "--steps", "20"])
"""
    error = python("-c", script, cwd=tmp_path, check=False).stderr
    assert error.startswith(f"error: {CHECKPOINT}: could not be written")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before
    assert train(synthetic(), tmp_path, request).step == 20


def test_a_run_is_never_mixed_with_another(synthetic, tmp_path, cli, refused):
    run = tmp_path / "run"
    cli("train", synthetic(), "--out", run, "--steps", 2)
    before = (run / CHECKPOINT).read_bytes()
    assert "seed 0, not 1" in refused("train", synthetic(), "--out", run, "--steps", 2, "--seed", 1)
    assert "other data" in refused("train", synthetic(rows=600), "--out", run, "--steps", 2)
    with FileLock(run / ".lock"):
        assert "another process" in refused("train", synthetic(), "--out", run, "--steps", 2)
    assert "holds other files" in refused("train", synthetic(), "--out", tmp_path, "--steps", 2)
    assert (run / CHECKPOINT).read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "network.widht=3"], "network.width"),
        (["--method", "pared"], "did you mean 'paired'"),
        (["--method", "paired", "--rho", "0"], "use --method auto"),
        (["--rho", "10"], "rho must be"),
        (["--time", "soon"], "'soon'"),
        (["--set", "network=unet"], "does not take vectors"),
        (["--stpes", "3"], "--stpes"),
    ],
)
def test_a_mistake_leaves_no_output(synthetic, tmp_path, refused, options, message):
    assert message in refused("train", synthetic(), "--out", tmp_path / "run", *options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("pairs", ["rows", "none"])
def test_a_handful_of_samples_trains(array, cli, tmp_path, count, pairs):
    path, data = array("x", np.random.default_rng(0).normal(size=(count, 3))), tmp_path / "d.h5"
    cli("prepare", "--source", path, "--target", path, "--pairs", pairs, "--out", data)
    cli("train", data, "--out", tmp_path / "run", "--steps", 3, "--set", "terms.pairs.batch=2")
    assert np.isfinite(bridgecore.load(tmp_path / "run").translate(np.load(path))).all()


@pytest.mark.parametrize(
    ("term", "reached"),
    [("pairs", {"target"}), ("marginal", {"target"}), ("cycle", {"source", "target"})],
)
def test_each_terms_gradient_reaches_its_own_bridges(synthetic, term, reached):
    data = reveal(open_store(synthetic()), 0.5)
    trainer = Trainer(resolve(Request("sdb"), data), data, 0, torch.device("cpu"))
    trainer.translator.directions = [Direction.FORWARD]
    trainer.recipe.terms[term].loss(trainer.context(), term).backward()
    touched = (name for name, p in trainer.translator.named_parameters() if p.grad is not None)
    assert {name.split(".")[1] for name in touched} == reached


def test_the_optimiser_without_muon_is_torchs_adamw():
    ours, theirs = (torch.nn.Linear(5, 3, bias=False) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    settings = Optimisation(lr=0.01, weight_decay=0.1, warmup=0, clip=1e9)
    optimiser = Optimiser(ours, settings, torch.float32)
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, (0.9, 0.99), weight_decay=0.1)
    for index, x in enumerate(torch.randn(5, 8, 5, generator=torch.Generator().manual_seed(0))):
        reference.zero_grad()
        for model in (ours, theirs):
            model(x).square().mean().backward()
        optimiser.step(index, 0)
        reference.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


@pytest.mark.parametrize("shape", [(32, 100), (100, 32)])
def test_muon_flattens_the_spectrum(shape):
    matrix = 1e-4 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    values = torch.linalg.svdvals(orthogonalised(matrix[None], torch.float32))
    assert 0.6 < values.min() <= values.max() < 1.25


def test_the_core_runs_without_the_pipeline_extra(python, synthetic, tmp_path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["dvc", "mlflow", "prefect", "ray", "skimage", "pydantic"]))
from bridgecore.cli.main import main
assert "torch" not in sys.modules
main(["train", {str(synthetic())!r}, "--out", "run", "--steps", "2"])
main(["report", "run"])
main(["sweep", {str(synthetic())!r}, "--out", "sweep"])
"""
    assert "`pipeline` extra" in python("-c", script, cwd=tmp_path, check=False).stderr
    results = json.loads((tmp_path / "run/evaluation/results.json").read_text())["results"]
    assert results["protocol"]["simulated"]
