import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import bridgecore
from bridgecore import BridgecoreError
from bridgecore.bridges.guides import Dynamic
from bridgecore.bridges.processes import OrnsteinUhlenbeck
from bridgecore.data.preparers import Paths
from bridgecore.data.splits import Split
from bridgecore.data.store import open_store
from bridgecore.data.supervision import reveal
from bridgecore.experiments.reports.results import Results
from bridgecore.recipes import resolve
from bridgecore.recipes.launch import train
from bridgecore.tasks.fusion.preparers import Hazing
from bridgecore.tasks.fusion.simulations import Haze
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Trainer


def save(root, names, *sets):
    for name, pictures in zip(names, sets, strict=True):
        (root / name).mkdir(parents=True)
        for number, picture in enumerate(pictures):
            Image.fromarray(picture).save(root / name / f"{number}.png")
    return Paths(root, root)


@pytest.fixture(scope="module")
def hazed(tmp_path_factory, blocks):
    root = tmp_path_factory.mktemp("haze")
    paths = save(root, ("Vis", "Ir"), blocks(50, 48, 56), blocks(50, 48, 56, 1)[..., [0, 0, 0]])
    Hazing().write(paths, root / "data.h5")
    return root / "data.h5"


@given(st.floats(0, 3), st.integers(0, 65535), st.integers(0, 255))
def test_haze_follows_the_scattering_model(density, depth, level):
    picture, depths = np.full((2, 2, 3), level, np.uint8), np.full((2, 2), depth, np.uint16)
    hazy = Haze(airlight=(0.8, 0.8), tint=0).apply(
        picture, depths, np.random.default_rng(0), density
    )
    through = np.exp(-density * depth / 65535)
    np.testing.assert_allclose(hazy, level * through + 204 * (1 - through), atol=0.501)


def test_a_window_of_haze_is_that_part_of_the_whole(blocks):
    picture, window = blocks(1, 40, 50)[0], np.s_[3:20, 10:44]
    whole, part = (
        Haze().apply(picture, None, np.random.default_rng(1), 2, w) for w in (np.s_[:, :], window)
    )
    np.testing.assert_array_equal(whole[window], part)


def test_the_stage_splits_by_scene_and_fixes_the_test_haze(hazed):
    store = open_store(hazed)
    scenes = store.splits["target"].reshape(-1, 5)
    assert (scenes == scenes[:, :1]).all()
    assert store.about.simulated
    assert store.samples["guide"].domain.channels == 1
    sources, targets = store.pairs_in(Split.TEST).T
    change = np.abs(
        store.samples["source"].take(sources).astype(int) - store.samples["target"].take(targets)
    )
    assert store.about.conditions == ("clear", "light", "medium", "dense")
    means = [change[store.conditions[sources] == k].mean() for k in range(4)]
    assert 0 == means[0] < means[1] < means[2] < means[3]


def test_training_sees_fresh_haze_and_validation_does_not(hazed):
    data = reveal(open_store(hazed), 1)
    loader = Trainer(
        resolve(Request("dcdb", overrides={"flip": False}), data), data, 0, torch.device("cpu")
    ).loader
    pairs = data.train.pairs[[0] * 16]
    fresh = loader.pairs(pairs, np.random.default_rng(0)).sides
    assert len(fresh["source"].unique(dim=0)) > 8
    assert ((fresh["source"] - fresh["target"]).mean((1, 2, 3)) >= 0).all()  # haze brightens
    assert len(loader.probe(pairs, None, 2**20).sides["source"].unique(dim=0)) == 1


def test_msrs_keeps_its_own_split_and_depth_maps_shape_the_haze(blocks, tmp_path):
    depth = np.tile(np.uint16([1, 1, 9000, 0]).repeat(8), (12, 32, 1))
    for part, count in (("train", 12), ("test", 3)):
        pictures = blocks(count, seed=count) // 2
        save(
            tmp_path / "msrs" / part,
            ("vi", "ir", "depth"),
            pictures,
            pictures[..., 0],
            depth[:count],
        )
    paths = Paths(tmp_path / "msrs", tmp_path / "msrs")
    store = Hazing(depth="depth").write(paths, tmp_path / "data.h5")
    assert len(store.rows("target", Split.TEST)) == 3
    change = store.samples["source"][len(store.pairs) - 1].astype(int) - store.samples["target"][14]
    assert not change[:, :16].any()
    assert change[:, 16:].min() > 30
    assert store.depth[0][0, ::8].tolist() == [7, 7, 65535, 65535]
    (tmp_path / "msrs/train/depth/4.png").unlink()
    with pytest.raises(BridgecoreError, match=r"no depth map for 4\.png"):
        Hazing(depth="depth").write(paths, tmp_path / "data.h5")


def test_the_dynamic_condition_is_a_bridge_from_the_guide_to_the_source():
    guide, source = torch.full((50_000,), 0.8), torch.full((50_000,), -0.2)
    torch.manual_seed(0)
    hints = [
        Dynamic().hint(
            OrnsteinUhlenbeck(30 / 255), guide, source, torch.tensor(t), torch.randn_like
        )
        for t in (0.0, 0.5, 1.0)
    ]
    torch.testing.assert_close((hints[0], hints[2]), (guide, source))
    assert [float(hints[1].mean()), float(hints[1].std())] == pytest.approx(
        [0.16076, 0.10971], abs=2e-3
    )


def test_dcdb_learns_to_dehaze_and_fuse(hazed, cli, refused, blocks, folder, tmp_path):
    run = tmp_path / "run"
    cli(
        "train",
        hazed,
        "--out",
        run,
        "--method",
        "dcdb",
        "--steps",
        200,
        "--set",
        "network.multipliers=1,1.5",
        "--set",
        "batch=4",
    )
    conditions = json.loads(cli("evaluate", run, hazed, "--json"))["conditions"]
    dense, blind = conditions["dense"], conditions["dense, guide blanked"]["model"]
    for metric in ("cc", "psnr_ab", "scd"):
        assert dense["model"][metric] > max(dense["fusion without dehazing"][metric], blind[metric])
    cli("report", run)
    assert Results.read(run / "evaluation").outcomes[0].analysis["q_y"] > 0
    assert "The attention matrix over time" in (run / "report.html").read_text()

    frames = blocks(1, 131, 203)
    command = ("translate", run, folder("in", frames), "--out", tmp_path / "out")
    guided = (*command, "--guide", folder("ir", frames[..., 0]))
    cli(*guided)
    assert Image.open(tmp_path / "out/0.png").size == (203, 131)
    assert bridgecore.load(run).translate(frames[0, :3, :5], guide=frames[0, :3, :5, 0]).shape == (
        3,
        5,
        3,
    )
    assert "needs 2 steps" in refused(*guided, "--steps", 1)
    assert "forward direction only" in refused(*command, "--reverse")


@pytest.mark.parametrize(
    "overrides", [{}, {"guide": "dynamic"}, {"guide": "unused", "directions": "forward"}], ids=str
)
def test_other_methods_predict_the_target_with_any_kind_of_guide(
    hazed, cli, blocks, tmp_path, overrides
):
    train(hazed, tmp_path, Request(steps=3, overrides=overrides | {"optimiser.warmup": 0}))
    model, pictures = bridgecore.load(tmp_path), blocks(3)
    one, other = (model.translate(pictures[0], guide=each[..., 0]) for each in pictures[1:])
    assert (one == other).all() == (overrides.get("guide") == "unused")
    assert "identity" in cli("evaluate", tmp_path, hazed)
    assert overrides or "dark channel" in cli("evaluate", tmp_path, hazed, "--fuse")


def test_dcdb_takes_any_three_folders_and_needs_the_third(blocks, folder, cli, refused, tmp_path):
    pictures, data = blocks(20, 44, 44), tmp_path / "data.h5"
    sides = (
        "--source",
        folder("a", pictures[:, ::2, ::2]),
        "--target",
        folder("b", pictures[..., 0]),
    )
    cli("prepare", *sides, "--pairs", "name", "--out", data)
    command = ("train", data, "--out", tmp_path / "run", "--method", "dcdb", "--steps", 2)
    assert "needs a guide" in refused(*command)
    cli(
        "prepare",
        *sides,
        "--guide",
        folder("c", pictures[:, 1::2, ::2, 1].astype(np.uint16) * 99),
        "--pairs",
        "name",
        "--out",
        data,
    )
    cli(*command)
    assert "CC on the test split" in cli("report", tmp_path / "run")
