import base64
import io

import numpy as np
import pytest

import bridgecore
from bridgecore.experiments.backend import connect
from bridgecore.experiments.registry.versions import register
from bridgecore.experiments.serving import encoded
from bridgecore.formats import read_picture
from bridgecore_bench.served import server
from bridgecore_bench.tasks import WORKLOADS


@pytest.mark.parametrize("task", ["vectors", "images", "haze", "shapes"])
def test_a_served_model_gives_what_the_command_does(task, cli, array, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = bridgecore.prepare(**WORKLOADS[task].write(12, tmp_path), out="data.h5")
    bridgecore.train("data.h5", "run", steps=3, set={"optimiser.warmup": 0, "batch": 2})
    client = connect(create=True)
    run = client.create_run(client.create_experiment(task, (tmp_path / "mlruns" / task).as_uri()))
    register(client, task, tmp_path / "run", run.info.run_id, ["champion"])
    rows = {side: each.take(np.arange(2)) for side, each in store.samples.items()}

    def request(given, guide=(), **params):
        return {
            "inputs": {"input": given, "guide": guide} if "guide" in rows else given,
            "params": params,
        }

    with server(f"models:/{task}@champion", tmp_path) as post:
        for direction, side in (("reverse", "target"), ("forward", "source")):
            guided = side == "source" and "guide" in rows
            flags = ["--reverse"] * (side == "target")
            flags += ["--guide", array("guide", rows["guide"])] if guided else []
            cli(
                "translate",
                "run",
                array("in", rows[side]),
                "--out",
                "o.npy",
                "--steps",
                3,
                "--seed",
                7,
                *flags,
            )
            guide, params = rows["guide"].tolist() if guided else [], {"steps": 3, "seed": 7}
            status, answer = post(
                request(rows[side].tolist(), guide, direction=direction, **params)
            )
            assert status == 200, answer
            np.testing.assert_array_equal(answer["predictions"], np.load("o.npy"))
        if task == "images":
            (_, text) = post(request(list(map(encoded, rows["source"])), **params))[1][
                "predictions"
            ]
            (tmp_path / "o.png").write_bytes(base64.b64decode(text))
            np.testing.assert_array_equal(read_picture(tmp_path / "o.png"), np.load("o.npy")[1])
        if task == "shapes":
            (_, text) = post(request(list(map(encoded, rows["source"])), **params))[1][
                "predictions"
            ]
            grid = np.load(io.BytesIO(base64.b64decode(text)))
            np.testing.assert_array_equal(grid, np.load("o.npy")[1])
        for bad, cause in (
            (request([[1.5, 2, 3]], guide), "expected|which is no"),
            (request([[1, 2], [3]], guide), "regular array"),
            (request(rows["source"].tolist(), guide, direction="up"), "unknown direction"),
            (request(rows["source"].tolist(), guide, steps="many"), "steps"),
        ):
            status, answer = post(bad)
            assert 400 <= status < 500
            assert any(word in answer["message"] for word in cause.split("|"))
