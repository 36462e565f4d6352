"""The ensemble that estimates pictures, and the bridge from it."""

import json
from dataclasses import replace
from threading import Event

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from scipy.ndimage import gaussian_filter

import bridgecore
from bridgecore.data.store import open_store
from bridgecore.data.supervision import reveal
from bridgecore.errors import BridgecoreError
from bridgecore.estimates.pictures.ensemble import CANDIDATES, blend
from bridgecore.estimates.pictures.spread import Spread
from bridgecore.estimates.pictures.weighing import error_products, log_error, weigh
from bridgecore.metrics.weights import UnavailableError
from bridgecore.modalities.domains import Direction
from bridgecore.model import frames
from bridgecore.networks import dino
from bridgecore.pixel_maps import fit_each, local_features, map_pixels
from bridgecore.pixels import gaussian
from bridgecore.recipes import resolve
from bridgecore.recipes.launch import train
from bridgecore.scenes import boxes, positions, survey, within
from bridgecore.training.callbacks import OnStep
from bridgecore.training.ensemble import pretrained, scoring
from bridgecore.training.loader import Loader
from bridgecore.training.runs import Checkpoint, Request, read_unbiased

SMALL = {"network.width": 16, "ensemble.window": 24, "ensemble.bridge_window": 16, "batch": 8}
SMALL |= {"ensemble.fewest_windows": 0}  # so that even a short run takes every stage


def spoilt(pictures, seed=0):
    """Blurred, tinted and noisy, each in its own way."""
    rng = np.random.default_rng(seed)
    blurred = [gaussian_filter(p / 1.0, (*[rng.uniform(0.8, 1.2)] * 2, 0)) for p in pictures]
    tinted = np.stack(blurred) * rng.uniform(0.78, 0.82, (len(pictures), 1, 1, 3)) + 20
    return (tinted + rng.normal(0, 25, tinted.shape)).clip(0, 255).astype(np.uint8)


def psnr(outputs, truths):
    return float(-10 * np.log10((((outputs / 1.0 - truths) / 255) ** 2).mean((1, 2, 3))).mean())


@pytest.fixture(scope="module")
def make(tmp_path_factory, blocks):
    """A store of `pairs` pairs. Beyond those, the two sides show different pictures."""

    def prepare(pairs, lone=0, strangers=None):
        root, clean = tmp_path_factory.mktemp("data"), blocks(pairs + 2 * lone + 24, seed=1)
        sources, test = spoilt(clean), slice(-24, None)
        others = [sources[pairs : pairs + lone], clean[pairs + lone : pairs + 2 * lone]]
        if strangers is not None:
            others = strangers
        arrays = {"source": np.r_[sources[:pairs], others[0]], "test_source": sources[test]}
        arrays |= {"target": np.r_[clean[:pairs], others[1]], "test_target": clean[test]}
        for name, values in arrays.items():
            np.save(root / f"{name}.npy", values)
        lines = ["source,target", *(f"{row},{row}" for row in range(pairs))]
        (root / "pairs.csv").write_text("\n".join(lines))
        files = {name: root / f"{name}.npy" for name in arrays}
        bridgecore.prepare(
            **files, pairs=root / "pairs.csv", test_pairs="rows", out=root / "data.h5"
        )
        return root / "data.h5", sources[test], clean[test]

    return prepare


@pytest.fixture(scope="module")
def few(make):
    data, sources, truths = make(4, 100)
    settings = SMALL | {"ensemble.bridge": 0.1}
    models = {
        method: bridgecore.train(data, data.parent / method, method=method, steps=n, set=settings)
        for method, n in (("auto", 700), ("paired", 700))
    }
    return data, sources, truths, models


def test_unpaired_pictures_make_four_pairs_go_further(few):
    _, sources, truths, models = few
    auto, paired = (psnr(model.translate(sources, steps=1), truths) for model in models.values())
    assert auto > paired > psnr(sources, truths) + 1
    assert "unpaired pictures" in " ".join(models["auto"].lineage["notes"])


@pytest.mark.xfail(reason="0.19 dB: the map of local features serves `paired` well here")
def test_unpaired_pictures_add_three_tenths_of_a_decibel(few):
    _, sources, truths, models = few
    auto, paired = (psnr(model.translate(sources, steps=1), truths) for model in models.values())
    assert auto > paired + 0.3


def test_unpaired_noise_does_no_harm(few, make, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(2, 100, 32, 32, 3), dtype=np.uint8)
    data, sources, truths = make(4, strangers=noise)
    model = bridgecore.train(data, tmp_path, steps=700, set=SMALL | {"ensemble.bridge": 0.1})
    ours, alone = (psnr(m.translate(sources, steps=1), truths) for m in (model, few[3]["paired"]))
    assert ours > alone - 0.1


def test_the_reverse_direction_beats_its_input(few):
    _, sources, truths, models = few
    made = models["auto"].translate(truths, steps=1, reverse=True)
    assert psnr(made, sources) > psnr(truths, sources) + 2


def test_several_draws_cover_the_truth_and_one_stays_near_the_estimate(make, tmp_path):
    data, sources, truths = make(60)
    model = bridgecore.train(data, tmp_path, steps=300, set=SMALL | {"ensemble.bridge": 0.3})
    low, high = np.quantile(model.translate(sources, samples=32), (0.05, 0.95), 1)
    assert 0.8 <= ((low <= truths) & (truths <= high)).mean() <= 0.95
    estimate, draw = (psnr(model.translate(sources, steps=n), truths) for n in (1, None))
    assert estimate - 1.5 < draw < estimate
    np.testing.assert_array_equal(model.translate(sources), model.translate(sources, steps=9))


def test_tiles_give_what_a_whole_picture_does(few, blocks, monkeypatch):
    model, picture = few[3]["auto"], spoilt(blocks(1, 600, 420))[0]
    whole = [model.translate(picture, **how) for how in ({"steps": 1}, {"samples": 1})]
    monkeypatch.setattr(frames, "TILE", 384)
    tiled = [model.translate(picture, **how) for how in ({"steps": 1}, {"samples": 1})]
    for one, other in zip(whole, tiled, strict=True):
        assert np.abs(one.astype(int) - other).max() <= 1


def test_the_report_shows_the_candidates_and_what_unpaired_pictures_added(few, cli):
    data, _, _, models = few
    result = bridgecore.evaluate(models["auto"], data)
    alone, local = (result["controls"][n]["psnr"] for n in ("pairs alone", "map of local features"))
    assert result["scores"][1]["psnr"] > max(alone, local)
    cli("report", data.parent / "auto")
    page = (data.parent / "auto/report.html").read_text()
    for words in (
        "What did the unpaired data add?",
        "Is the spread honest?",
        "By default it gives",
    ):
        assert words in page


def test_the_validation_score_is_of_a_model_that_had_not_seen_those_pairs(few):
    data, _, _, models = few
    store, unbiased = open_store(data), read_unbiased(data.parent / "paired")
    pairs = reveal(store, 1).validation.pairs
    sources, truths = (
        store.samples[s].take(r) for s, r in zip(store.samples, pairs.T, strict=True)
    )
    before, after = (
        np.sqrt(
            (((m.translate(sources, steps=1) / 1.0 - truths) / 127.5) ** 2).mean((1, 2, 3))
        ).mean()
        for m in (unbiased, models["paired"])
    )
    assert models["paired"].lineage["validation"]["forward"] == pytest.approx(before, rel=0.03)
    assert after < before


def test_a_run_that_is_stopped_in_every_stage_ends_as_an_unbroken_one(make, tmp_path):
    data, sources, _ = make(5, 20)
    request = Request(steps=240, overrides=SMALL | {"ensemble.bridge": 0.2})
    stages = {status.step for status in train(data, tmp_path / "whole", request).stages}
    assert len(stages) >= 7
    for at in [*sorted(step + 1 for step in stages if step < 239), 0]:
        stop = Event()
        train(
            data,
            tmp_path / "cut",
            request,
            [OnStep(lambda t, at=at, stop=stop: t.progress.step == at - 1 and stop.set())],
            stop,
        )
        assert bridgecore.load(tmp_path / "cut").translate(sources[0]).shape == sources[0].shape
    whole, cut = (load_file(tmp_path / name / "best.safetensors") for name in ("whole", "cut"))
    torch.testing.assert_close(cut, whole, rtol=0, atol=0)


@pytest.mark.parametrize("steps", [1, 2, 5])
@pytest.mark.parametrize("settings", [{}, {"ensemble.reverse": 0.5}, {"directions": "reverse"}])
def test_any_budget_gives_a_model(make, tmp_path, steps, settings):
    data, sources, truths = make(2, 3)
    method = "paired" if "directions" in settings else "auto"
    model = bridgecore.train(data, tmp_path, method=method, steps=steps, set=SMALL | settings)
    made = model.translate(truths, reverse=True)
    assert psnr(made, sources) > psnr(truths, sources)


def test_parts_that_an_ensemble_lacks_give_the_plain_bridge(make):
    data = reveal(open_store(make(4)[0]), 1)
    assert resolve(Request(overrides={"optimiser.lr": 0.01, "network.width": 8}), data).ensemble
    for overrides in ({"ensemble": None}, {"process": "vp"}, {"solver.steps": 3}):
        assert not resolve(Request(overrides=overrides), data).ensemble
    with pytest.raises(BridgecoreError, match="need an ensemble"):
        resolve(Request(overrides={"terms.pairs.coupling": "mixture"}), data)


def test_pairs_that_are_not_registered_are_seen_whole(array, blocks, tmp_path):
    pictures = blocks(40, 64, 64)
    for name, targets in (("turned", np.rot90(pictures, 1, (1, 2))), ("negative", 255 - pictures)):
        sides = array("s", pictures), array("t", targets)
        store = bridgecore.prepare(*sides, pairs="rows", out=tmp_path / f"{name}.h5")
        assert (resolve(Request(), reveal(store, 1)).ensemble.window == 64) == (name == "turned")


def test_a_quarter_of_few_pairs_is_held_out_in_whole_groups(make):
    data = reveal(open_store(make(16)[0]), 1)
    assert len(scoring.hold_out(data).validation.pairs) == 4
    groups = np.full(len(data.samples["source"]), -1)
    groups[data.train.pairs[:, 0]] = np.arange(len(data.train.pairs)) // 2
    held = scoring.hold_out(replace(data, groups={"source": groups}))
    trained, judged = (set(groups[rows.pairs[:, 0]]) for rows in (held.train, held.validation))
    assert len(held.validation.pairs) > len(data.validation.pairs)
    assert not trained & judged


@pytest.fixture
def tiny_dino(tmp_path, monkeypatch):
    """A folder of random weights under DINOv2's names, with one layer."""
    monkeypatch.setattr(dino, "LAYERS", 1)
    width, at, rng = dino.WIDTH, "encoder.layer.0.", torch.Generator().manual_seed(0)
    shapes = {
        f"{at}attention.attention.{part}": (width, width) for part in ("query", "key", "value")
    }
    shapes |= {
        f"{at}{part}": (width, width) for part in ("attention.output.dense", "mlp.fc1", "mlp.fc2")
    }
    shapes |= {"embeddings.patch_embeddings.projection": (width, 3, 14, 14)}
    weights = {f"{n}.weight": torch.randn(s, generator=rng) / 20 for n, s in shapes.items()}
    weights |= {f"{n}.weight": torch.ones(width) for n in (f"{at}norm1", f"{at}norm2", "layernorm")}
    weights |= {n.replace("weight", "bias"): torch.randn(width, generator=rng) for n in weights}
    weights |= {f"{at}layer_scale{n}.lambda1": torch.ones(width) for n in (1, 2)}
    weights |= {"embeddings.cls_token": torch.zeros(1, 1, width)}
    weights |= {"embeddings.position_embeddings": torch.zeros(1, 17, width)}
    (tmp_path / "dino").mkdir()
    save_file(weights, tmp_path / "dino/model.safetensors")
    return tmp_path / "dino"


def test_a_head_that_helps_is_kept_with_its_weights(tiny_dino, tmp_path, cli):
    """Flat colours become their saturation. No affine map gives that, but random features do."""
    colours = np.random.default_rng(0).integers(256, size=(70, 2, 2, 3), dtype=np.uint8)
    pictures = colours.repeat(16, 1).repeat(16, 2)
    np.save(tmp_path / "source.npy", pictures[:60])
    np.save(tmp_path / "t.npy", np.ptp(pictures[:60], 3))
    bridgecore.prepare(
        tmp_path / "source.npy", tmp_path / "t.npy", pairs="rows", out=tmp_path / "d.h5"
    )
    settings = SMALL | {"ensemble.features": str(tiny_dino)}
    bridgecore.train(tmp_path / "d.h5", tmp_path / "run", steps=8, set=settings)
    (tiny_dino / "model.safetensors").unlink()
    model, sources = bridgecore.load(tmp_path / "run"), pictures[-4:]
    assert "pretrained" in model.translator.ensemble(Direction.FORWARD).used
    result = bridgecore.evaluate(model, tmp_path / "d.h5", steps=[1])
    assert result["scores"][1]["psnr"] > result["controls"]["mean target"]["psnr"] + 2
    assert model.translate(sources).shape == (4, 32, 32)
    cli("export", tmp_path / "run", "--out", tmp_path / "model.onnx")


def test_missing_weights_are_named(make, tmp_path, monkeypatch):
    data = make(4)[0]
    with pytest.raises(BridgecoreError, match="nowhere"):
        bridgecore.train(data, tmp_path / "a", steps=2, set={"ensemble.features": "./nowhere"})
    save_file({"x": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(BridgecoreError, match="not those of ResNet-18"):
        bridgecore.train(data, tmp_path / "b", steps=2, set={"ensemble.perceptual": str(tmp_path)})

    def offline(name):
        raise UnavailableError(f"{name} could not be loaded")

    monkeypatch.setattr(pretrained, "hub_weights", offline)
    model = bridgecore.train(data, tmp_path / "c", steps=2, set={"ensemble.features": "a/b"})
    assert any("No head" in note and "a/b" in note for note in model.lineage["notes"])


@given(st.integers(0, 99), st.integers(1, 30), st.integers(1, 30))
def test_a_window_of_a_window_knows_its_place(seed, height, width):
    rng, size = np.random.default_rng(seed), np.array([[height + 9, width + 7]])
    outer, inner = rng.integers(4, size=(2, 1, 2))
    whole, middle = survey(torch.zeros(1, 1, *size[0])), (height + 4, width + 4)
    scene = within(whole, torch.from_numpy(boxes(outer, middle, size)))
    scene = within(scene, torch.from_numpy(boxes(inner, (height, width), np.array([middle]))))
    (top, left), every = (outer + inner)[0], positions(whole, *[tuple(size[0])] * 2, 1)
    wanted = every[:, :, top : top + height, left : left + width]
    torch.testing.assert_close(positions(scene, *[(height, width)] * 2, 1), wanted)


@given(st.integers(0, 99))
def test_each_pair_gets_its_own_blur_and_cast(seed):
    rng = torch.Generator().manual_seed(seed)
    targets = gaussian(torch.randn(3, 2, 40, 40, generator=rng), 0.7)
    casts = 0.5 + torch.rand(3, 2, 1, 1, generator=rng)
    sources = (
        torch.cat([gaussian(t, s) for t, s in zip(targets.split(1), (0.6, 1.2, 2), strict=True)])
        * casts
    )
    features = local_features(targets)
    made = torch.cat(list(map(map_pixels, features.split(1), fit_each(features, sources))))
    assert (made - sources).std() < 0.1 * sources.std()


@given(st.integers(0, 99))
def test_weights_leave_their_prior_only_as_far_as_luck_allows(seed):
    rng = torch.Generator().manual_seed(seed)
    truths, first, second = torch.randn(3, 4, 1, 24, 24, generator=rng)
    found = {"pairs": truths + first, "unpaired": truths + 3 * second}
    products, prior = error_products(found, truths), {"pairs": 0.3, "unpaired": 0.7}
    sure, unsure = (weigh(products, list(found), prior, luck) for luck in (0.01, 100))
    np.testing.assert_allclose(sure[:, 0], 0.9, atol=0.15)
    np.testing.assert_allclose(unsure[:, :2], [[0.3, 0.7]] * 2, atol=0.01)
    assert sure.shape == (2, len(CANDIDATES))
    error = (blend(found, torch.from_numpy(sure)) - truths).square().mean((1, 2, 3)).log().mean()
    assert log_error(products, sure) == pytest.approx(float(error), abs=0.1)


def test_the_spread_is_wide_where_errors_are():
    rng = torch.Generator().manual_seed(0)
    expected = torch.linspace(0.05, 0.5, 96).expand(6, 2, 96, 96)
    errors, spread = expected * torch.randn(expected.shape, generator=rng), Spread(2)
    spread.fit(errors, expected, 0)
    draws = [spread(expected, torch.randn(expected.shape, generator=rng)) for _ in range(32)]
    low, high = torch.stack(draws).quantile(torch.tensor([0.05, 0.95]), 0)
    for half in ((low <= errors) & (errors <= high)).float().chunk(2, 3):
        assert 0.82 < half.mean() < 0.93


@pytest.mark.slow
def test_the_quality_benchmark_compares_pictures_with_rivals(
    cli, refused, folder, blocks, tmp_path
):
    pytest.importorskip("monai")
    for split, count in (("train", 24), ("test", 6)):
        clean = blocks(count, seed=count)
        folder(f"sets/toy/{split}/source", spoilt(clean))
        folder(f"sets/toy/{split}/target", clean)
    options = ("bench", "--quality", tmp_path / "sets", "--pairs", 8, "--seeds", 1, "--time", "1s")
    assert "did you mean 'trees'" in refused(*options, "--only", "tree")
    page = cli(*options, "--out", tmp_path / "cases.json")
    scores = {}
    for case in json.loads((tmp_path / "cases.json").read_text())["cases"]:
        scores |= {method: row["psnr"] for method, row in case["scores"].items()}
    assert {"auto", "paired", "foreign", "small", "back-translation", "monai"} < scores.keys()
    assert scores["auto"] > scores["identity"]
    assert scores["trees"] > scores["mean target"] + 3
    assert f"| 8 | 1 | trees | {scores['trees']:.2f} |" in page


def test_partners_among_the_unpaired_pictures_are_found_and_trained_on(
    make, blocks, tmp_path, monkeypatch
):
    clean, drawn, pairs = blocks(60, seed=5), set(), Loader.pairs
    # Of 40 sources, the last 20 have their target among the 40 unpaired ones.
    data, *_ = make(4, strangers=[spoilt(clean[:40], 1), clean[:19:-1]])

    def watched(loader, rows, rng=None):
        drawn.update(map(tuple, rows.tolist()))
        return pairs(loader, rows, rng)

    monkeypatch.setattr(Loader, "pairs", watched)
    model = bridgecore.train(data, tmp_path, steps=150, set=SMALL)
    found = [(source - 4, target - 4) for source, target in drawn if source >= 4]
    assert len(found) >= 10
    assert all(source == 59 - target for source, target in found)
    assert f"{len(found)} unpaired inputs matched" in " ".join(model.lineage["notes"])


def test_a_budget_too_short_for_the_pairs_goes_to_them_alone(make, tmp_path):
    data, sources, truths = make(60, 60)
    changes, scores = SMALL | {"ensemble.fewest_windows": 150}, {}
    for method in ("paired", "auto"):
        model = bridgecore.train(data, tmp_path / method, method=method, steps=100, set=changes)
        scores[method] = psnr(model.translate(sources, steps=1), truths)
    assert "needed all of the time" in " ".join(model.lineage["notes"])
    assert "unpaired" not in model.translator.ensemble(Direction.FORWARD).used
    assert scores["auto"] > scores["paired"] - 0.1 > psnr(sources, truths)


def test_foreign_pictures_wait_until_the_pairs_are_exhausted(make, waves):
    others = [(255 * waves(40, 32, 32, 3, seed) ** 8).astype(np.uint8) for seed in (1, 2)]
    own, foreign = (
        resolve(Request(seconds=60), reveal(open_store(make(4, 40, strangers)[0]), 1)).ensemble
        for strangers in (None, others)
    )
    assert foreign.fewest_windows > own.fewest_windows
    assert foreign.reverse < own.reverse


def test_a_shifted_copy_is_no_match(array, waves, tmp_path):
    """It looks alike at a glance, but would teach a sharp estimate to blur."""
    grain = np.random.default_rng(0).normal(0, 12, (28, 128, 130, 1))
    scenes = (40 + 170 * waves(28, 16, 17).repeat(8, 1).repeat(8, 2)[:, :, :130] + grain).clip(
        0, 255
    )
    scenes, found = scenes.astype(np.uint8), []
    (pairs := tmp_path / "p.csv").write_text("source,target\n0,0\n1,1\n2,2\n3,3\n", "utf-8")
    for shift in (0, 2):
        targets = np.r_[scenes[:4, :, :128], scenes[4:, :, shift : 128 + shift]]
        sides = array("s", scenes[:, :, :128] // 2), array("t", targets)
        store = bridgecore.prepare(*sides, pairs=pairs, out=tmp_path / "d.h5")
        changes = SMALL | {"ensemble.matching": 24}
        bridgecore.train(store.path, run := tmp_path / str(shift), steps=20, set=changes)
        found.append(len(Checkpoint.read(run).part("memory")["matches.target"]))
    assert found[0] >= 10
    assert found[1] == 0
