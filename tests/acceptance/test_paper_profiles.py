"""Each `paper` profile at its published sizes, for a few steps at batch 2. It needs 16 GB."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bridgecore
from bridgecore.data.preparers import Paths
from bridgecore.recipes.launch import train
from stages.params import read_params


@pytest.mark.parametrize(
    ("task", "folder"),
    [
        ("shapes_paper", "shapenet_r2n2"),
        ("faces_paper", "celeba_aligned"),
        ("depth_paper", "7scenes_rgbd"),
    ],
)
def test_a_paper_profile_trains_and_translates(shared, tmp_path, monkeypatch, task, folder):
    monkeypatch.chdir(Path(__file__).parents[2])
    # Validating these models would take a CPU many minutes.
    monkeypatch.setattr("bridgecore.training.trainer.Trainer.validate", lambda trainer: None)
    params = read_params().tasks[task]
    store = params.prepare.write(Paths(*[shared / folder] * 2), tmp_path / "data.h5")
    # The ablations only switch terms off.
    methods = [name for name in params.sweep.methods if not name.startswith("marginal")]
    trial = replace(params.sweep, rho=(1,), methods=methods, seeds=1, steps=4, set={"batch": 2})
    for request, _ in trial.requests():
        progress = train(tmp_path / "data.h5", tmp_path / "run", request)
        model = bridgecore.load(tmp_path / "run")
        print(
            task,
            request.name,
            f"{model.lineage['parameters']:,} parameters, {progress.seconds:.0f} s",
        )
        assert all(np.isfinite(entry["loss"]) for entry in progress.history)
        assert (
            model.translate(store.samples["source"][0], steps=2).shape
            == store.samples["target"][0].shape
        )
        shutil.rmtree(tmp_path / "run")
