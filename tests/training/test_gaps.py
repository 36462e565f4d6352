"""Missing values are left out of scaling, losses and scores."""

import json

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import bridgecore
from bridgecore.data.store import open_store
from bridgecore.data.supervision import reveal
from bridgecore.modalities.domains import Direction
from bridgecore.recipes import resolve
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Trainer


def tagged(folder, pictures, nodata):
    folder.mkdir()
    for at, picture in enumerate(pictures):
        tifffile.imwrite(folder / f"{at}.tif", picture, extratags=[(42113, "s", 0, str(nodata))])
    return folder


@pytest.mark.parametrize(("dtype", "nodata"), [("float32", -3.4e38), ("int16", -9999)])
def test_tagged_gaps_teach_nothing_and_stay_missing(waves, cli, tmp_path, dtype, nodata):
    sources = (100 + 200 * waves(14)[..., 0]).astype(dtype)
    clean, targets = sources.copy(), 500 - sources
    sources[::2, :8, :8] = targets[1::2, 10:] = nodata
    paths = [tagged(tmp_path / n, v[:12], nodata) for n, v in (("s", sources), ("t", targets))]
    store = bridgecore.prepare(*paths, pairs="name", out=tmp_path / "d.h5")
    model = bridgecore.train(store.path, tmp_path / "run", steps=20, set={"network.width": 8})
    assert np.abs(model.translate(clean[12:], steps=1) - (500 - clean[12:])).mean() < 4
    result = bridgecore.evaluate(model, store.path)
    assert result["protocol"]["peak"] <= 200
    assert result["scores"][1]["psnr"] > result["controls"]["mean target"]["psnr"] + 10
    new = tagged(tmp_path / "new", sources[12:], nodata)
    cli("translate", tmp_path / "run", new, "--out", tmp_path / "out", "--steps", 1)
    with tifffile.TiffFile(tmp_path / "out/0.tif") as file:
        made, code = file.asarray(), float(file.pages[0].tags[42113].value)
    np.testing.assert_array_equal(made == code, sources[12] == np.array(nodata, dtype))
    assert np.abs(made - targets[12])[8:].mean() < 4
    scored = json.loads(
        cli("score", tmp_path / "out", tagged(tmp_path / "truth", targets[12:], nodata), "--json")
    )
    assert scored["metrics"]["psnr"] > 30
    assert "were not scored" in scored["warnings"][0]
    cli("translate", tmp_path / "run", new, "--out", tmp_path / "out", "--fill")
    assert tifffile.imread(tmp_path / "out/0.tif").min() > 150
    assert "the best control" in cli("report", tmp_path / "run")


def test_vectors_with_gaps_on_both_sides(fit, tmp_path, cli):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(400, 2))
    source = hidden @ rng.normal(size=(2, 10)) + 0.1 * rng.normal(size=(400, 10))
    target = 50 + np.c_[hidden, np.abs(hidden[:, 0])] + 0.05 * rng.normal(size=(400, 3))
    holed = [
        np.where(rng.random(each.shape) < share, np.nan, each)
        for each, share in ((source, 0.2), (target, 0.5))
    ]
    model = fit(holed[0][:300], holed[1][:300], steps=20)
    for inputs in (source, holed[0]):
        errors = (model.translate(inputs[300:]) - target[300:]).var(0) / target.var(0)
        assert (errors < (0.05, 0.05, 0.2)).all()
    low, high = np.quantile(model.translate(holed[0][300:], samples=64), (0.05, 0.95), 1)
    assert 0.75 < ((low <= target[300:]) & (target[300:] <= high)).mean() < 0.98
    result = bridgecore.evaluate(model, tmp_path / "data.h5")
    assert result["scores"][1]["r2"] > result["controls"]["ridge"]["r2"] > 0.4
    assert "NaN" not in json.dumps(result)
    assert "the best control" in cli("report", tmp_path / "run")


def test_cycles_train_on_rows_with_gaps(fit):
    values = np.random.default_rng(0).normal(size=(40, 3))
    holed = np.where(values > 1.5, np.nan, values)
    assert np.isfinite(fit(holed, -holed, method="sdb").translate(holed)).all()


def test_a_row_without_values_leaves_its_partner_unpaired(fit, tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 3))
    targets = np.where(np.arange(40)[:, None] < 25, values, np.nan)
    targets[:, 2] = np.nan
    made = fit(values, targets).translate(values)
    store = open_store(tmp_path / "data.h5")
    assert (len(store.pairs), len(store.samples["source"])) == (25, 40)
    assert np.isnan(made).all(0).tolist() == [False, False, True]


@pytest.mark.parametrize("method", ["regression", "bbdm", "goub", "ot-cfm"])
def test_no_gradient_comes_from_a_gap(array, waves, tmp_path, method):
    targets = waves(8, 16, 16, 2)
    targets[..., 1] = np.nan
    store = bridgecore.prepare(
        array("s", waves(8, 16, 16, 2)), array("t", targets), pairs="rows", out=tmp_path / "d.h5"
    )
    data, device = reveal(store, 1), torch.device("cpu")
    request = Request(
        method, overrides={"network.width": 8, "network.patch": 1, "directions": "both"}
    )
    trainer = Trainer(resolve(request, data), data, 0, device)
    (term,) = trainer.recipe.active_terms.values()
    term.loss(trainer.context(), "pairs", Direction.FORWARD).backward()
    pulls = (
        trainer.translator.bridge(Direction.FORWARD).network.last_weight.grad.flatten(1).norm(dim=1)
    )
    assert pulls[0] > 0 == pulls[1]


def test_a_void_class_is_missing_whether_the_mask_has_a_palette_or_not(folder, blocks, tmp_path):
    masks = np.array([0, 1, 2, 11], np.uint8)[blocks(6)[..., 0] % 4]
    (tmp_path / "masks").mkdir()
    for at, mask in enumerate(map(Image.fromarray, masks)):
        if at % 2:
            mask.putpalette(range(48))
        mask.save(tmp_path / f"masks/{at}.png")
    options = {"pairs": "name", "target_nodata": 11, "size": 16, "out": tmp_path / "d.h5"}
    store = bridgecore.prepare(folder("photos", blocks(6)), tmp_path / "masks", **options)
    assert set(store.values("target", np.arange(len(store.pairs))).compressed()) == {0, 1, 2}
    model = bridgecore.train(store.path, tmp_path / "run", steps=5, set={"network.width": 8})
    assert model.translate(blocks(6)).max() <= 2


def test_depth_has_gaps_like_any_other_data(fit, waves):
    depth = (2000 + 1000 * waves(10)).astype(np.uint16)
    photos, holed = ((depth - 2000) / 4).astype(np.uint8), depth.copy()
    holed[:, 4:6], holed[:, :, 9] = 0, 65535
    model = fit(holed[:8], photos[:8], depth="source", steps=10)
    assert np.abs(model.translate(holed[8:], steps=1) - photos[8:].astype(int)).mean() < 5
    masked = np.ma.masked_array(depth[8:], holed[8:] != depth[8:])
    np.testing.assert_array_equal(
        model.translate(masked, steps=1), model.translate(holed[8:], steps=1)
    )


@pytest.mark.parametrize(
    ("method", "changes"),
    [("dcdb", {}), ("bbdm", {"codec": "blocks"}), ("diwa", {}), ("bbdm", {"codec": "autoencoder"})],
)
def test_a_fusion_or_a_latent_bridge_is_not_scored_in_a_gap(
    array, waves, tmp_path, method, changes
):
    targets = waves(8, 32, 32, 3)
    targets[:, 16:] = np.nan
    guide = {"guide": array("g", waves(8, 32, 32, seed=1))} if method == "dcdb" else {}
    sides = array("s", waves(8, 32, 32, 3)), array("t", targets)
    data = reveal(bridgecore.prepare(*sides, **guide, pairs="rows", out=tmp_path / "d.h5"), 1)
    request = Request(method, overrides={"network.width": 8} | changes)
    trainer = Trainer(resolve(request, data), data, 0, torch.device("cpu"))
    bridge, made = trainer.translator.bridge(Direction.FORWARD), []
    estimate = bridge.estimate

    def watched(*arguments):
        found = estimate(*arguments)
        made.append(found.output)
        return found

    bridge.estimate = watched
    objective = trainer.recipe.terms["pairs"].objective
    loss = objective.loss(
        trainer.context(), Direction.FORWARD, trainer.loader.pairs(data.train.pairs)
    )
    known, missing = torch.autograd.grad(loss.sum(), made[-1])[0].chunk(2, 2)
    assert known.abs().sum() > 0 == missing.abs().sum()
