"""Shape files, the shapes stage, and views and voxels through the commands."""

import json
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy.ndimage import binary_fill_holes

import bridgecore
from bridgecore import BridgecoreError
from bridgecore.data.preparers import Paths
from bridgecore.data.splits import Split
from bridgecore.data.store import open_store
from bridgecore.formats.binvox import Binvox
from bridgecore.formats.metadata import Sample
from bridgecore.formats.obj import Obj
from bridgecore.modalities.rendering import render_voxels, ring
from bridgecore.tasks.shapes.conversion import Conversion
from bridgecore.tasks.shapes.layouts import Shape, find_shapes
from bridgecore.tasks.shapes.meshes import Mesh, read_mesh
from bridgecore.tasks.shapes.preparers import Shapes
from bridgecore.tasks.shapes.solids import Solid

CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
QUADS = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
TRIANGLES = np.array(QUADS)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def off(points, quads=QUADS, header="OFF\n"):
    lines = [" ".join(map(str, row)) for row in [*points, *((4, *quad) for quad in quads)]]
    return f"{header}{len(points)} {len(quads)} 0\n" + "\n".join(lines)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture
def stage(tmp_path):
    def run(train, **options):
        return Shapes(size=16, **options).write(Paths(train, train), tmp_path / "data.h5")

    return run


def test_binvox_stores_x_then_z_then_y(tmp_path):
    before = 1 * 64 + 3 * 8 + 2
    runs = [0, before, 1, 1, 0, 255, 0, 512 - 256 - before]
    (tmp_path / "a.binvox").write_bytes(b"#binvox 1\r\ndim 8 8 8\r\ndata\r\n" + bytes(runs))
    assert np.argwhere(Binvox().read(tmp_path / "a.binvox").values).tolist() == [[1, 2, 3]]


@given(arrays(bool, (9, 9, 9)), st.integers(1, 60))
def test_binvox_round_trips_and_a_cut_file_is_refused(scratch, grid, cut):
    Binvox().write(path := scratch / "a.binvox", Sample(grid))
    np.testing.assert_array_equal(Binvox().read(path).values, grid)
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(BridgecoreError):
        Binvox().read(path)


@given(arrays(bool, (5, 5, 5)).filter(np.any))
def test_a_written_mesh_encloses_the_grids_volume(scratch, grid):
    Obj().write(scratch / "a.obj", Sample(grid))
    rows = [line.split() for line in (scratch / "a.obj").read_text().splitlines()]
    points, faces = (np.array([r[1:] for r in rows if r[0] == kind], float) for kind in "vf")
    assert np.linalg.det(points[faces.astype(int) - 1]).sum() / 6 == pytest.approx(grid.mean())


@given(
    st.sampled_from(["\n", "\r\n", " # note\n\n"]),
    st.sampled_from(["{}", "{}//1", "{}/2/1"]),
    st.booleans(),
    st.floats(1e-3, 1e6),
)
def test_a_mesh_reads_alike_however_it_is_written(scratch, newline, corner, relative, scale):
    points = (CORNERS + 7) * scale
    obj = [
        "\ufeffmtllib absent.mtl",
        "v 1e9 0 0",
        *(f"v {x} {y} {z} 1 0 0" for x, y, z in points),
        "l 1 2",
    ]
    obj += [
        "f  " + "\t".join(corner.format(n - 8 if relative else n + 2) for n in q) for q in QUADS
    ]
    glued = off(points, header="OFF" if relative else "OFF\n").replace("\n", newline)
    for name, text in {"a.obj": newline.join(obj), "a.OFF": glued}.items():
        (scratch / name).write_bytes(text.encode())
        mesh = read_mesh(scratch / name)
        np.testing.assert_allclose(mesh.vertices[mesh.triangles], CORNERS[TRIANGLES], atol=1e-9)


@given(
    st.lists(st.sampled_from(["OFF", "v", "f", "0", "1", "3", "-1", "nan", "x", "\n", "\n"])),
    st.sampled_from(["a.obj", "a.off"]),
)
def test_nonsense_is_refused_or_gives_a_sound_mesh(scratch, words, name):
    (scratch / name).write_text(" ".join(words))
    try:
        mesh = read_mesh(scratch / name)
    except BridgecoreError:
        return
    assert np.abs(mesh.vertices[mesh.triangles]).max() == 0.5


@pytest.mark.parametrize("missing", [slice(0), slice(0, 2), slice(6, 8)])
def test_a_cube_is_solid_even_with_a_face_missing_or_both_sides_listed(missing):
    faces = np.delete(TRIANGLES, missing, 0)
    for triangles in (faces, np.concatenate([faces, faces[:, ::-1]])):
        assert Solid(Mesh(CORNERS, triangles)).voxels(16).mean() > 0.99


def test_nested_surfaces_are_solid_and_a_tub_stays_hollow(tmp_path):
    nested = Mesh(
        np.concatenate([CORNERS, CORNERS / 2]), np.concatenate([TRIANGLES, TRIANGLES + 8])
    )
    assert Solid(nested).voxels(16).all()
    tub = np.ones((8, 8, 8), bool)
    tub[1:-1, 1:, 1:-1] = False
    Obj().write(tmp_path / "tub.obj", Sample(tub))
    grid = Solid(read_mesh(tmp_path / "tub.obj")).voxels(32)
    assert grid[:4].all()
    assert not grid[6:-6, 6:, 6:-6].any()


def test_views_of_a_grid_are_open3ds_views_of_its_surface(solids, tmp_path):
    grid = solids(1)[1][0]
    grid[0, 0, 0] = grid[-1, -1, -1] = True
    Obj().write(tmp_path / "a.obj", Sample(grid))
    cast = Solid(read_mesh(tmp_path / "a.obj")).views(ring(4), 64).astype(int)
    assert (cast > 0).mean() > 0.05
    assert (np.abs(render_voxels(grid[None], ring(4), 64)[0] - cast) > 1).mean() < 0.003


def test_meshes_come_out_upright_and_a_broken_one_is_named(stage, tmp_path, capsys):
    files = {
        "tall/train/a.off": (1, 2, 8),
        "tall/test/b.off": (2, 1, 8),
        "tall/train/copy.off": (4, 2, 16),
    }
    for name, extent in (files | {"tall/train/cut.off": (1, 1, 1)}).items():
        (path := tmp_path / "meshes" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(off(CORNERS * extent + 100)[: 60 if "cut" in name else None])
    store = stage(tmp_path / "meshes")
    assert "cut.off: not a readable mesh" in capsys.readouterr().out
    assert store.names["target"] == ["tall/test/b", "tall/train/a"]
    assert store.splits["target"].tolist() == [Split.TEST, Split.TRAIN]
    assert (np.ptp(np.argwhere(store.samples["target"][1]), axis=0) + 1).tolist() == [4, 32, 8]


def test_a_crash_costs_one_shape(solids, tmp_path):
    class Fatal:
        def __reduce__(self):
            return os._exit, (1,)  # in the worker that receives it

    grid = solids(1)[1][0]
    shapes = [Shape("0", "", None, tmp_path / "a.npz", each) for each in (grid, Fatal(), grid)]
    first, bad, last = Conversion(16, size=8, up="y").run(shapes)
    np.testing.assert_array_equal([first[0], last[0]], [grid, grid])
    assert "a.npz 0: crashed" in bad


def test_arrays_are_split_by_category_with_no_copy_across_splits(stage, solids, tmp_path):
    grids, labels = solids(150, 30, 8)[1], np.repeat([0, 1], [100, 50])
    np.savez(
        tmp_path / "a.npz",
        X=np.concatenate([grids, grids[:40]]).astype("i4"),
        y=np.r_[labels, labels[:40]],
    )
    store = stage(tmp_path / "a.npz", up="y")
    splits = store.splits["target"]
    np.testing.assert_array_equal(store.samples["target"][0][1:-1, 1:-1, 1:-1], grids[0])
    assert [np.bincount(splits[:150][labels == k]).tolist() for k in (0, 1)] == [
        [70, 10, 20],
        [35, 5, 10],
    ]
    np.testing.assert_array_equal(splits[150:], splits[:40])


@pytest.mark.parametrize("listing", ["list.json", "all.csv"])
def test_the_r2n2_layout_with_an_official_list(stage, solids, tmp_path, capsys, listing):
    root = tmp_path / "r2n2"
    for name, grid in zip("abcde", solids(5, 32, 8)[1], strict=True):
        (folder := root / "ShapeNetVox32/01" / name).mkdir(parents=True)
        Binvox().write(folder / "model.binvox", Sample(grid))
        (folder := root / "ShapeNetRendering/01" / name / "rendering").mkdir(parents=True)
        for view in range(5 * (name != "d")):
            Image.new("RGBA", (37, 37), (9 * view, 0, 0, 255 * (view > 0))).save(
                folder / f"0{view}.png"
            )
    (root / "list.json").write_text(
        json.dumps([{"taxonomy_id": "01", "train": ["b", "d"], "val": ["c"], "test": ["a"]}])
    )
    (root / "all.csv").write_text("id,modelId,split\n1,a,test\n2,b,train\n3,c,val\n4,d,train\n")
    store = stage(root, split=listing)
    assert "d/model.binvox: has 0 renderings" in capsys.readouterr().out
    assert store.splits["source"].tolist() == [2, 0, 1]
    assert store.samples["source"][0][:, 8, 8, 0].tolist() == [255, 9, 18, 27]


@pytest.mark.parametrize("name", ["shapenet_obj", "modelnet_off", "shapenet_r2n2"])
def test_real_shapes_are_whole_and_solid(shared, stage, name):
    store = stage(shared / name)
    assert len(store.pairs) == len(find_shapes(shared / name))
    for row, label in enumerate(store.names["target"]):
        grid = store.samples["target"][row]
        extent = np.ptp(np.argwhere(grid), axis=0)
        assert grid.sum() > 0.97 * binary_fill_holes(grid).sum()
        if any(word in label for word in ("bottle", "mailbox", "deng")):
            assert extent.argmax() == 1
        if any(word in label for word in ("airplane", "bowl", "bed_0002", "feiji")):
            assert extent.argmin() == 1


def test_folders_of_views_and_binvox_files_from_end_to_end(
    solids, cli, refused, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    views, grids = solids(40)
    (tmp_path / "grids").mkdir()
    for row, grid in enumerate(grids):
        Binvox().write(tmp_path / f"grids/n{row}.binvox", Sample(grid))
        (tmp_path / f"views/n{row}").mkdir(parents=True)
        for number in range([4, 4, 4, 2, 6][row % 5]):
            Image.fromarray(views[row, number % 4, ..., 0]).save(f"views/n{row}/{number}.png")
    cli(
        *("prepare", "--source", "views", "--target", "grids", "--pairs", "name"),
        "--views",
        "source",
        "--out",
        "d.h5",
    )
    cli(
        "train",
        "d.h5",
        "--out",
        "run",
        "--steps",
        2,
        "--set",
        "optimiser.warmup=0",
        "--set",
        "batch=4",
        "--set",
        "prediction.origin=0.2",
    )
    model = bridgecore.load("run")
    outputs = model.translate(views, steps=3)
    assert outputs.any()
    assert (model.translate(views[:, [2, 0, 3, 1]], steps=3) != outputs).mean() < 1e-5
    assert model.translate(views[0, :1]).shape == grids.shape[1:]
    for kind in ("npy", "binvox", "obj"):
        cli("translate", "run", "views", "--out", kind, "--format", kind, "--steps", 3)
    assert (np.load("npy/n0.npy") != outputs[0]).mean() < 1e-3
    np.testing.assert_array_equal(
        Binvox().read(tmp_path / "binvox/n3.binvox").values, np.load("npy/n3.npy")
    )
    assert len(list(tmp_path.glob("obj/*.obj"))) == 40
    cli("translate", "run", "views/n3", "--out", "one.binvox")
    cli("translate", "run", "one.binvox", "--reverse", "--out", "back")
    assert len(list(tmp_path.glob("back/one/*.png"))) == 4
    scores = json.loads(cli("score", "grids", "grids", "--metrics", "iou,chamfer,1-nna", "--json"))[
        "metrics"
    ]
    assert (scores["iou"], scores["chamfer"]) == (1, 0)
    assert 0.25 < scores["nna"] < 0.75
    assert "nearest training pair" in cli("evaluate", "run", "d.h5")
    assert "PSNR" in cli("evaluate", "run", "d.h5", "--reverse")
    assert "is 20×20, but the model takes 32×32" in refused(
        "translate", "run", "views", "--out", "x", "--size", 20
    )
    Image.new("L", (9, 9)).save("views/n1/odd.png")
    assert "n1: its views differ in size" in refused("translate", "run", "views", "--out", "x")


def test_voxels_saved_as_numbers_give_the_same_store(solids, array, cli, tmp_path):
    views, grids = solids(6)
    digests = set()
    for dtype in (bool, np.uint8, np.float32):
        cli(
            "prepare",
            "--source",
            array("v", views),
            "--target",
            array("g", grids.astype(dtype)),
            "--pairs",
            "rows",
            "--out",
            tmp_path / "d.h5",
        )
        digests.add(open_store(tmp_path / "d.h5").digest)
    assert len(digests) == 1
