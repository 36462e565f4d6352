"""What a released version stored still opens, and gives what it gave.

`released/1` was written by commit 751227a from random numbers, with its outputs at seed 3. The
registered model lacks its copy of that commit's code, and `darb` and `dcdb` their checkpoints.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import bridgecore
from bridgecore.data.store import open_store
from bridgecore.experiments.reports.results import Results
from bridgecore.training.runs import read_plan

RELEASED = Path(__file__).parent / "released" / "1"
GAVE = dict(np.load(RELEASED / "outputs.npz"))


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "1")


def assert_gives_the_same(model, name):
    def close(outputs, case):
        np.testing.assert_allclose(outputs, GAVE[f"{name}-{case}"], rtol=1e-4, atol=1e-5)

    for steps in (None, 1, 4):
        close(model.translate(GAVE["vectors"], steps=steps, seed=3), steps)
    close(model.translate(GAVE["targets"], steps=4, seed=3, reverse=True), "reverse")
    close(model.translate(GAVE["vectors"], seed=3, samples=2), "samples")


@pytest.mark.parametrize("name", ["auto", "unfinished", "sweep"])
def test_runs_and_sweeps_give_what_they_gave(released, cli, name):
    assert_gives_the_same(bridgecore.load(released / name), name)
    assert "the best control" in cli("report", released / name)


@pytest.mark.parametrize("steps", [None, 1, 4])
def test_a_picture_model_gives_what_it_gave(steps):
    outputs = bridgecore.load(RELEASED / "pictures").translate(
        GAVE["pictures"], steps=steps, seed=3
    )
    assert np.abs(outputs.astype(int) - GAVE[f"pictures-{steps}"]).max() <= 1


def test_a_registered_model_gives_what_it_gave(released, monkeypatch):
    pyfunc = pytest.importorskip("mlflow.pyfunc")
    from bridgecore.experiments.backend import connect

    monkeypatch.chdir(released)
    client = connect(create=True)
    client.create_registered_model("old")
    client.create_model_version("old", (released / "registered").as_uri())
    assert_gives_the_same(bridgecore.load("models:/old/1"), "registered")
    (released / "registered/code").mkdir()
    served = pyfunc.load_model(str(released / "registered"))
    outputs = served.predict(GAVE["vectors"], {"steps": 4, "seed": 3})
    np.testing.assert_allclose(outputs, GAVE["registered-4"], rtol=1e-4, atol=1e-5)


def test_an_unfinished_run_resumes_with_its_own_recipe(released):
    settings = {"network.width": 8, "network.depth": 1, "optimiser.warmup": 0}
    settings["terms.pairs.coupling.pause"] = 10
    run = released / "unfinished"
    model = bridgecore.train(released / "vectors.h5", run, rho=0.5, steps=40, set=settings)
    assert (model.lineage["steps"], model.lineage["finished"]) == (40, True)
    outputs = model.translate(GAVE["vectors"], steps=4, seed=3)
    # It trained in bfloat16, which another machine may lack.
    gap, change = (np.abs(outputs - GAVE[name]).mean() for name in ("resumed", "unfinished-4"))
    assert gap < change / 4


def test_sonar_and_fusion_models_give_what_they_gave():
    gave = np.load(RELEASED / "tasks.npz")
    sonar = bridgecore.load(RELEASED / "darb").translate(gave["camera"], reverse=True, seed=3)
    fused = bridgecore.load(RELEASED / "dcdb").translate(gave["hazy"], guide=gave["guide"], seed=3)
    for outputs, name in ((sonar, "darb"), (fused, "dcdb")):
        assert np.abs(outputs.astype(int) - gave[name]).mean() < 0.05


def test_sonar_and_hazed_stores_and_their_plans_open_whole():
    (fan,) = open_store(RELEASED / "sonar.h5").about.task.sensors
    assert str(fan) == "0.5,1,70,0.1,0.9"
    assert open_store(RELEASED / "haze.h5").about.simulation.tested["dense"] == 2.6
    assert read_plan(RELEASED / "darb").recipe.speckle
    assert read_plan(RELEASED / "dcdb").recipe.aim == "fusion"


def test_a_fusion_scores_what_it_scored():
    then = Results.read(RELEASED / "dcdb/evaluation").outcomes[0]
    now = bridgecore.evaluate(RELEASED / "dcdb", RELEASED / "haze.h5")["scores"]
    assert now[2] == pytest.approx(then.scores["2"], rel=0.01)
    assert (then.aim, then.analysis["mean"] > 0) == ("fusion", True)
