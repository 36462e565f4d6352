"""Paths that only a GPU or an unusual setting takes, forced on any machine."""

import os
from functools import partial

import pytest
import torch

import bridgecore
from bridgecore.data.supervision import reveal
from bridgecore.devices import pick_device
from bridgecore.recipes import resolve
from bridgecore.tasks.fusion.attention import watch_attention
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Trainer


def test_a_compiled_darb_trains_on_once_realism_starts(array, blocks, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    sides = array("s", blocks(8, 16, 16)), array("t", blocks(8, 16, 16, seed=1))
    data = reveal(bridgecore.prepare(*sides, pairs="rows", out=tmp_path / "d.h5"), 1)
    changes = {"network.width": 8, "network.multipliers": [1, 1], "directions": "forward"}
    changes |= {"pretraining": 0}
    changes |= {"terms.pairs.realism.features": "codec", "terms.pairs.realism.every": 2}
    trainer = Trainer(resolve(Request("darb", overrides=changes), data), data, 0, pick_device())
    trainer.compile()
    trainer.step()
    trainer.memory["realism.onset.target"].fill_(1)
    for _ in range(2):
        trainer.step()
    assert trainer.memory["realism.ratio.target"] > 0


def test_attention_is_watched_in_bfloat16(array, blocks, tmp_path, monkeypatch):
    sides = [array(name, blocks(8, seed=at)) for at, name in enumerate("stg")]
    store = bridgecore.prepare(*sides[:2], guide=sides[2], pairs="rows", out=tmp_path / "d.h5")
    model = bridgecore.train(
        store.path, tmp_path / "run", method="dcdb", steps=1, set={"network.width": 8}
    )
    monkeypatch.setattr(model, "_precision", lambda d: torch.autocast(d.type, torch.bfloat16))
    assert watch_attention(model, store, store.pairs[:1, 0]).stability["mean"] > 0


def test_a_solver_that_takes_fewer_steps_than_it_is_given_is_reported(synthetic, cli, tmp_path):
    options = ("--method", "regression", "--steps", 2, "--set", "solver.steps=3")
    cli("train", synthetic(rows=200, test_rows=50), "--out", tmp_path / "run", *options)
    assert "the best control" in cli("report", tmp_path / "run")
    assert bridgecore.load(tmp_path / "run").default_steps == 1


@pytest.mark.parametrize(("share", "visible"), [(0, "-1"), (0.5, "3")])
def test_a_trial_without_a_gpu_sees_none(monkeypatch, share, visible):
    tuning = pytest.importorskip("bridgecore.experiments.sweeps.tuning")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    tuning.confine({"cpu": 1, "gpu": share})
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible
