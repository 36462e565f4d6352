"""Two ranks against one, on the CPU."""

import subprocess
import sys

import numpy as np
import torch
from safetensors.torch import load_file

import bridgecore
from bridgecore.training.runs import CHECKPOINT

RANK = """
import json, sys, torch, bridgecore
rank, store, jobs = int(sys.argv[1]), sys.argv[2], eval(sys.argv[3])
torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
from pathlib import Path
from threading import Event
from bridgecore.recipes.launch import train
from bridgecore.training.callbacks import OnStep
from bridgecore.training.runs import Request
for name, (data, request) in jobs.items():
    stop = Event()
    # One rank alone is interrupted, and only the first sees the run folder.
    watch = lambda trainer: rank and trainer.progress.step == 5 and stop.set()
    out = Path(f"two/{name}" if rank == 0 else "elsewhere")
    assert train(Path(data), out, Request(**request), [OnStep(watch)], stop).step == 6
    train(Path(data), out, Request(**request))
"""


def test_two_ranks_train_the_model_that_one_does(synthetic, array, blocks, tmp_path, monkeypatch):
    pictures = array("x", blocks(40, 16, 16))
    images = str(
        bridgecore.prepare(pictures, pairs="rows", source_size=8, out=tmp_path / "d.h5").path
    )
    rule = {"name": "adaptive", "features": "codec", "window": 1, "threshold": 0.99, "deferral": 0}
    exact = {"precision": "float32", "optimiser.muon": False, "optimiser.lr": 1e-3}
    wanted = {
        "couplings": (str(synthetic(rows=600)), "sdb", 0.1, {}),
        "estimate": (str(synthetic(rows=600)), "auto", 0.5, {}),
        "realism": (images, "auto", 0.3, {"terms.pairs.realism": rule | {"every": 1, "period": 2}}),
        "contrast": (
            images,
            "lddbm",
            1,
            {"batch": 4, "terms.codecs.reverse": 1, "solver.steps": 2},
        ),
    }
    jobs = {
        name: (data, {"method": method, "rho": rho, "steps": 10, "overrides": exact | more})
        for name, (data, method, rho, more) in wanted.items()
    }
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, str(rank), tmp_path / "store", repr(jobs)], cwd=tmp_path
        )
        for rank in range(2)
    ]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert not (tmp_path / "elsewhere").exists()
    for name, (data, method, rho, more) in wanted.items():
        bridgecore.train(data, tmp_path / name, method=method, rho=rho, steps=10, set=exact | more)
        one, two = (
            load_file(run / CHECKPOINT) for run in (tmp_path / name, tmp_path / "two" / name)
        )
        for part, tolerance in (("memory.", 1e-3), ("optimiser.mean.", 2e-3)):
            ours, theirs = (
                torch.cat(
                    [
                        torch.ones(1) * 1e-9,
                        *(v.flatten().double() for k, v in sorted(s.items()) if k.startswith(part)),
                    ]
                )
                for s in (one, two)
            )
            assert (ours - theirs).norm() <= tolerance * ours.norm(), (name, part)
        assert name != "realism" or np.all(two["memory.realism.acted.target"].numpy() > 3)
