import json

import numpy as np
import pytest
from PIL import Image

import bridgecore
from bridgecore.data.options import Preparation
from bridgecore.data.prepare import prepare
from bridgecore.formats import read_picture
from bridgecore.recipes.launch import train
from bridgecore.training.runs import Request


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    def make(source, target, pairs="rows", method="auto", guide=None):
        root = tmp_path_factory.mktemp("model")
        for name, values in {
            "s": source,
            "t": target,
            "g": source if guide is None else guide,
        }.items():
            np.save(root / f"{name}.npy", values)
        paths = (root / "s.npy", root / "t.npy", pairs, None if guide is None else root / "g.npy")
        prepare(Preparation(*paths), root / "data.h5")
        train(
            root / "data.h5",
            root / "run",
            Request(method, steps=8, overrides={"network.width": 16, "optimiser.warmup": 0}),
        )
        return root / "run"

    return make


@pytest.fixture(scope="module")
def doubler(trained, blocks):
    return trained(blocks(30)[:, ::2, ::2], blocks(30))


@pytest.fixture(scope="module")
def vectors(trained):
    values = np.random.default_rng(0).normal(size=(100, 5))
    return trained(values[:, :3], (1000 + 50 * values[:, 1:]).astype(np.int16))


def test_a_folder_keeps_its_names_and_sizes_and_agrees_with_python(
    doubler, cli, folder, blocks, tmp_path
):
    pictures = [blocks(1, 37, 53)[0], blocks(1, 16, 16)[0], blocks(1, 3, 2)[0]]
    source = folder("in", pictures, ["a.b.png", "sub/é x.bmp", "tiny.png"])
    cli("translate", doubler, source, "--out", tmp_path / "out", "--seed", 3)
    model = bridgecore.load(doubler)
    for name, picture in zip(["a.b.png", "sub/é x.png", "tiny.png"], pictures, strict=True):
        output = read_picture(tmp_path / "out" / name)
        assert output.shape == (2 * picture.shape[0], 2 * picture.shape[1], 3)
        np.testing.assert_array_equal(output, model.translate(picture, seed=3))
    cli(
        "translate", doubler, tmp_path / "out/tiny.png", "--reverse", "--out", tmp_path / "back.png"
    )
    assert Image.open(tmp_path / "back.png").size == (2, 3)


def test_a_sample_gets_the_same_output_alone_and_in_a_batch(doubler, vectors, blocks):
    for run, batch in ((doubler, blocks(5, 16, 16)), (vectors, np.arange(15.0).reshape(5, 3) / 9)):
        model = bridgecore.load(run)
        together = model.translate(batch, steps=4, seed=1).astype(int)
        assert np.abs(model.translate(batch[3], steps=4, seed=1) - together[3]).max() <= 1
        assert (model.translate(batch, steps=4, seed=2) != together).any()


def test_an_array_gives_an_array_in_the_targets_units(vectors, cli, array, tmp_path):
    source = array("in", np.random.default_rng(1).normal(size=(5000, 3)).astype(">f4"))
    cli("translate", vectors, source, "--out", tmp_path / "out.npy", "--samples", 2)
    outputs = np.load(tmp_path / "out.npy")
    assert (outputs.shape, outputs.dtype) == ((5000, 2, 4), np.int16)
    assert outputs.mean() == pytest.approx(1000, abs=25)
    np.testing.assert_array_equal(
        outputs[:, 0], bridgecore.load(vectors).translate(np.load(source), steps=16)
    )


@pytest.mark.parametrize(
    ("method", "pairs"),
    [
        ("auto", "none"),
        ("sdb", "none"),
        ("ot-cfm", "none"),
        ("ddbm", "rows"),
        ("bbdm", "rows"),
        ("goub", "rows"),
    ],
)
def test_sixteen_bit_grey_and_colour_translate_both_ways(
    trained, blocks, cli, folder, tmp_path, method, pairs
):
    colour = blocks(20, 16, 16)
    depth = colour[..., 0].astype(np.uint16) * 257
    run = trained(depth, colour, pairs, method)
    assert bridgecore.load(run).translate(depth, steps=2).shape == colour.shape
    cli(
        "translate",
        run,
        folder("in", colour[:1]),
        "--reverse",
        "--out",
        tmp_path / "out",
        "--steps",
        2,
    )
    output = read_picture(tmp_path / "out/0.png")
    assert (output.shape, output.dtype) == ((16, 16), np.uint16)
    assert output.max() > 255
    assert "mean target" in cli("evaluate", run, run.parent / "data.h5", "--reverse", "--steps", 1)


def test_guides_are_matched_by_name_and_required(trained, blocks, cli, refused, folder, tmp_path):
    pictures, guides = blocks(20, 16, 16), blocks(20, 16, 16, seed=1)[..., 0]
    run, source = (
        trained(pictures, 255 - pictures[:, ::-1], guide=guides),
        folder("in", pictures[:2], ["b.png", "c.png"]),
    )
    assert "trained with a guide" in refused("translate", run, source, "--out", tmp_path / "out")
    guide = folder("guide", guides[[5, 0, 1]], ["a.png", "b.png", "c.png"])
    cli("translate", run, source, "--guide", guide, "--out", tmp_path / "out")
    expected = bridgecore.load(run).translate(pictures[:2], guide=guides[:2])
    np.testing.assert_array_equal(read_picture(tmp_path / "out/c.png"), expected[1])


def test_bad_input_writes_nothing(doubler, vectors, refused, folder, array, blocks, tmp_path):
    source, out = folder("in", blocks(3, 16, 16)), tmp_path / "out"
    assert "into the input" in refused("translate", doubler, source, "--out", source)
    (source / "1.png").write_bytes(b"broken")
    assert "1.png" in refused("translate", doubler, source, "--out", out)
    assert "nowhere: no such" in refused("translate", tmp_path / "nowhere", source, "--out", out)
    assert "no trained model" in refused("translate", source, source, "--out", out)
    assert "not a readable model" in refused("translate", source / "0.png", source, "--out", out)
    cases = {
        "expected uint8 pictures": (doubler, blocks(2, 16, 16) / 255),
        "vectors of length 3": (vectors, np.zeros((2, 4))),
        "row 1: holds infinity": (vectors, [[0, 0, 0], [0, np.inf, 0]]),
    }
    for message, (run, values) in cases.items():
        assert message in refused("translate", run, array("x", values), "--out", out / "y.npy")
    assert not out.exists()


def test_evaluate_and_score_agree(doubler, cli, array, blocks, tmp_path):
    small, large = array("small", blocks(9, seed=5)[:, ::2, ::2]), array("large", blocks(9, seed=5))
    train_paths = (doubler.parent / "s.npy", doubler.parent / "t.npy")
    prepare(
        Preparation(*train_paths, "rows", test_source=small, test_target=large), tmp_path / "d.h5"
    )
    evaluation = json.loads(cli("evaluate", doubler, tmp_path / "d.h5", "--json"))
    cli("translate", doubler, small, "--out", tmp_path / "out.npy", "--steps", 1)
    scores = json.loads(cli("score", tmp_path / "out.npy", large, "--json"))["metrics"]
    assert scores == pytest.approx(
        {name: evaluation["scores"]["1"][name] for name in ("psnr", "ssim")}
    )
    bicubic = [
        Image.fromarray(p).resize((32, 32), Image.Resampling.BICUBIC) for p in np.load(small)
    ]
    control = json.loads(cli("score", array("bicubic", np.stack(bicubic)), large, "--json"))[
        "metrics"
    ]
    assert control["psnr"] == pytest.approx(evaluation["controls"]["bicubic"]["psnr"], abs=0.05)


def test_score_refuses_what_it_cannot_compare(refused, folder, array, blocks, doubler, vectors):
    truth = folder("truth", blocks(2))
    assert "2.png: has no partner" in refused("score", folder("more", blocks(3)), truth)
    assert "--size" in refused("score", folder("small", blocks(2, 16, 16)), truth)
    assert "did you mean 'psnr'" in refused("score", truth, truth, "--metrics", "pnsr")
    assert "expected uint8" in refused("score", array("a", blocks(2) / 255), array("b", blocks(2)))
    assert "the model is for" in refused("evaluate", vectors, doubler.parent / "data.h5")
