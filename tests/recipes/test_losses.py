"""Every method's first losses, on seeded data. A change that keeps behaviour keeps these.

After a change that is meant to move them, run this file as a script to store the new ones.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import bridgecore
from bridgecore.recipes import methods
from bridgecore.training.runs import read_progress

STORED = Path(__file__).with_name("losses.json")
RELEASED = Path(__file__).parents[1] / "released" / "1"
CASES = {
    "vectors": "auto paired regression sdb ddbm bbdm goub ot-cfm edm",
    "pictures": "auto paired regression sdb lddbm ddbm bbdm goub ot-cfm edm diwa darb",
    "shapes": "auto paired sdb lddbm edm edm-2d",
    "mixed": "auto lddbm",
    "sonar": "auto darb bibbdm bdbm bbdm",
    "haze": "dcdb auto",
}
KEYS = [f"{data}/{method}" for data, names in CASES.items() for method in names.split()]


def make_stores(folder):
    rng = np.random.default_rng(0)

    def pictures(count):
        return rng.integers(256, size=(count, 4, 4, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)

    rows, photos, grids = (
        rng.normal(size=(80, 3)).astype("f4"),
        pictures(40),
        rng.random((24, 8, 8, 8)),
    )
    bent = np.tanh(rows @ rng.normal(size=(3, 3)))
    bent[3, 1] = rows[5, 0] = np.nan
    sides = {
        "vectors": (rows, bent),
        "pictures": (photos[:, ::2, ::2], 255 - photos),
        "shapes": (pictures(72).reshape(24, 3, 16, 16, 3), grids > 0.7),
        "mixed": (rows[10:50], photos),
    }
    stores = {name: RELEASED / f"{name}.h5" for name in ("sonar", "haze")}
    for name, arrays in sides.items():
        files = [folder / f"{name}-{at}.npy" for at in range(2)]
        list(map(np.save, files, arrays))
        stores[name] = bridgecore.prepare(*files, pairs="rows", out=folder / f"{name}.h5").path
    return stores


def losses(key, stores, folder):
    data, method = key.split("/")
    changes, steps = {"batch": 4, "optimiser.warmup": 0, "precision": "float32"}, 5
    if key == "pictures/auto":  # through every stage
        changes, steps = changes | {"ensemble.fewest_windows": 0}, 24
    bridgecore.train(stores[data], folder / key, method=method, rho=0.5, steps=steps, set=changes)
    return [entry["loss"] for entry in read_progress(folder / key).history if "loss" in entry]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return make_stores(tmp_path_factory.mktemp("stores"))


def test_every_method_has_stored_losses():
    assert {key.split("/")[1] for key in json.loads(STORED.read_text())} == methods().keys()


@pytest.mark.slow
@pytest.mark.parametrize("key", KEYS)
def test_a_seeded_run_has_its_stored_losses(key, stores, tmp_path):
    # Processors round differently, and a few steps magnify that.
    assert losses(key, stores, tmp_path) == pytest.approx(json.loads(STORED.read_text())[key], 5e-3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = make_stores(Path(scratch))
        lines = (
            f' "{key}": {[float(f"{x:.6g}") for x in losses(key, made, Path(scratch))]}'
            for key in KEYS
        )
        STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
