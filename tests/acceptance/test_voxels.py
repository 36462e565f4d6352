import shutil
import time

import pytest
import torch

from bridgecore.data.preparers import Paths
from bridgecore.data.store import open_store
from bridgecore.metrics.shape import nearest_neighbour_accuracy
from bridgecore.tasks.shapes.preparers import Shapes


@pytest.fixture
def modelnet(shared, tmp_path):
    Shapes(size=64).write(Paths(*[shared / "modelnet10_vox30"] * 2), tmp_path / "shapes.h5")
    return tmp_path / "shapes.h5"


def test_shapes_with_all_pairs(modelnet, run):
    result = run(modelnet, "--time 10m")
    for row in result["scores"].values():
        assert row["iou"] >= max(0.72, result["controls"]["nearest training pair"]["iou"])


def test_shapes_by_share_of_pairs(modelnet, sweep):
    methods = "auto,paired,regression,lddbm,sdb"
    cells, _ = sweep(modelnet, f"--rho 0,0.1,0.5,1 --method {methods} --time 2m")
    iou = {key: cell.estimate("iou")[0] for key, cell in cells.items()}
    assert iou["auto", 0.1] > iou["paired", 0.1]
    assert min(iou["lddbm", 1], iou["sdb", 1]) >= 0.5


def test_edm_on_shapes(modelnet, sweep):
    cells, controls = sweep(modelnet, "--method edm,edm-2d --time 2m")
    for cell in cells.values():
        assert cell.estimate("iou")[0] > controls["mean target"]["iou"] + 0.05


def test_large_sets(shared, modelnet, tmp_path):
    """Prints the speeds of 1-NNA and of the mesh stage."""
    grids = open_store(modelnet).samples["target"].take(torch.randperm(4000)[:2000].numpy())
    start = time.monotonic()
    accuracy = nearest_neighbour_accuracy(*torch.tensor(grids).chunk(2))
    print(f"1-NNA over 2,000 shapes: {time.monotonic() - start:.1f} s")
    assert accuracy == pytest.approx(0.5, abs=0.05)
    for copy in range(5):
        for name in ("shapenet_obj", "modelnet_off"):
            shutil.copytree(shared / name, tmp_path / f"meshes/{copy}/{name}")
    start = time.monotonic()
    store = Shapes().write(Paths(*[tmp_path / "meshes"] * 2), tmp_path / "meshes.h5")
    print(f"meshes: {len(store.pairs) / (time.monotonic() - start):.1f} a second")
    assert len(store.pairs) == 55
