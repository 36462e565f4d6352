"""Values are read as they were meant, and come out so."""

import json
import warnings

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

import bridgecore
from bridgecore import BridgecoreError
from bridgecore.codecs.scaling import Scaling
from bridgecore.data.ranges import range_of
from bridgecore.data.samples import Samples
from bridgecore.formats import read_picture
from bridgecore.formats.tiff import Tiff
from bridgecore.model.inputs import UnlikeWarning

TYPES = [f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)]
TYPES += ["float16", "float32", "float64"]


@pytest.fixture
def identity(fit, waves):
    """A model for pictures of this type and range, whose targets are its sources."""

    def make(dtype="uint8", top=255, channels=3, **options):
        pictures = (waves(8, channels=channels) * top).astype(dtype)
        return fit(pictures, pictures, **options)

    return make


@st.composite
def data(draw):
    """Any type, offset, spread and shape. Whole numbers are exact up to 2⁵³."""
    dtype = np.dtype(draw(st.sampled_from(TYPES)))
    shape = draw(st.sampled_from([(), (1,), (5,), (9, 7), (1, 6), (6, 8, 1), (7, 9, 3), (8, 8, 6)]))
    if dtype.kind == "f":
        info = np.finfo(dtype)
        size = 2.0 ** draw(st.integers(info.minexp + 12, info.maxexp - 2))
        low, spread = draw(
            st.sampled_from([(0, 1), (-1.9, 1.9), (-1, 0.2), (1, 256 * float(info.eps))])
        )
        low, spread = low * size, spread * size
    else:
        least, most = max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53)
        spread = draw(st.sampled_from([20, 100, (most - least) // 2]))
        low = draw(
            st.sampled_from([least, 0, most - 2 * spread]).filter(lambda n: n + 2 * spread <= most)
        )
    shares = np.random.default_rng(0).random((30, *shape))
    return (low + shares * spread + shares * spread).astype(dtype)


def share_lost(made, true):
    made, true = made.astype(float) / 2, true.astype(float) / 2
    return np.abs(made - true).max() / np.ptp(true)


@given(data())
def test_scaling_gives_any_values_back(values):
    samples = Samples(values.ravel(), np.tile(np.array(values.shape[1:], int), (len(values), 1)))
    (scaling := Scaling(samples.domain)).fit(samples, np.arange(len(values)))
    scaled = scaling.read(values)
    assert scaled.abs().max() < 4
    assert scaled.std() > 0.2 or scaling.bounded
    assert share_lost(scaling.write(scaled), values) < 0.003


@settings(max_examples=8)
@given(data())
def test_any_values_survive_an_identity_task(tmp_path_factory, values):
    root = tmp_path_factory.mktemp("identity")
    np.save(path := root / "x.npy", values[..., None] if values.ndim == 3 else values)
    bridgecore.prepare(path, path, pairs="rows", out=root / "d.h5")
    model = bridgecore.train(root / "d.h5", root / "run", steps=2, set={"network.width": 8})
    made = model.translate(np.load(path), steps=1)
    assert (made.dtype, made.size) == (values.dtype, values.size)
    assert share_lost(made.ravel(), values.ravel()) < 0.03


@pytest.mark.parametrize(("dtype", "far"), [("uint16", 65535), ("float32", -3.4e38)])
def test_a_few_outliers_do_not_flatten_the_rest(fit, waves, dtype, far):
    clean = (200 + 200 * waves(12)).astype(dtype)
    sources, targets = clean.copy(), 600 - clean
    sources[:3, 5, 3:7] = targets[2:5, 9, 1:5] = far
    made = fit(sources[:10], targets[:10], steps=30).translate(clean[10:], steps=1)
    assert np.abs(made - targets[10:].astype(float)).mean() < 0.2 * targets[10:].std()


def test_an_outlier_does_not_flatten_a_column(fit):
    source = np.random.default_rng(0).normal(size=(150, 3))
    target = source @ np.diag([1.0, 2, 3])
    source[7, 0], target[9, 1] = 1e12, -1e12
    assert (
        np.abs(fit(source[:120], target[:120]).translate(source[120:]) - target[120:]).mean() < 0.5
    )


def test_a_long_tail_belongs_to_the_range():
    values = np.random.default_rng(0).lognormal(size=(4, 64, 64))
    assert range_of([values].__iter__, 4) == (values.min(), values.max())
    assert range_of([values[::-1][:1], values[:3]].__iter__, 4) == (values.min(), values.max())


@pytest.mark.parametrize("method", ["auto", "bbdm"])
@pytest.mark.parametrize("shape", [(6,), (12, 12, 1)])
def test_counts_stay_counts(fit, method, shape):
    rng = np.random.default_rng(0)
    source = rng.normal(size=(60, *shape)).astype(np.float32)
    model = fit(source, rng.poisson(np.exp(source)).astype(np.float32), method=method, steps=20)
    draws = model.translate(source, steps=4, samples=4)
    assert draws.min() >= 0
    assert draws.std() > 0.1


def test_infrared_is_a_band_though_it_is_tagged_as_alpha(waves, tmp_path, cli):
    (tmp_path / "in").mkdir()
    scenes = (waves(6, channels=4) * 255).astype(np.uint8)
    scenes[2, ..., 3] = 255
    for at, scene in enumerate(scenes):
        tifffile.imwrite(tmp_path / f"in/{at}.tif", scene, photometric="rgb", extrasamples=[2])
    store = bridgecore.prepare(
        tmp_path / "in", tmp_path / "in", pairs="name", out=tmp_path / "d.h5"
    )
    np.testing.assert_array_equal(store.samples["source"].take(np.arange(6)), scenes)
    bridgecore.train(store.path, tmp_path / "run", steps=2, set={"network.width": 8})
    cli("translate", tmp_path / "run", tmp_path / "in", "--out", tmp_path / "out", "--steps", 1)
    assert np.abs(tifffile.imread(tmp_path / "out/2.tif") - scenes[2].astype(int)).max() <= 3


def test_an_unclear_layout_is_refused_and_a_stated_one_is_kept(fit, waves, array, cli, tmp_path):
    bands = np.moveaxis(waves(8, 32, 32, 13), 3, 1).astype(np.float32)
    with pytest.raises(BridgecoreError, match=r"source\.npy.*--channels"):
        fit(bands, bands)
    model = fit(bands, bands[:, :3], channels="first")
    assert model.task.domains["source"].channels == 13
    made = model.translate(bands, steps=1)
    assert made.shape == (8, 3, 32, 32)
    assert np.abs(made - bands[:, :3]).mean() < 0.03
    np.testing.assert_allclose(model.translate(bands[0], steps=1), made[0], atol=1e-2)
    cli("translate", tmp_path / "run", array("x", bands), "--out", tmp_path / "y.npy", "--steps", 1)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), made)


def test_one_colour_picture_is_not_taken_for_rows(identity, array, refused, blocks, tmp_path):
    identity()
    path = array("one", blocks(1)[0])
    assert "one colour picture" in refused(
        "translate", tmp_path / "run", path, "--out", tmp_path / "y.npy"
    )


@pytest.mark.parametrize("palette", [False, True])
def test_resizing_invents_no_class(folder, blocks, waves, tmp_path, palette):
    masks = np.array([0, 2, 6, 7, 10], np.uint8)[blocks(9, 50, 50)[..., 0] % 5]
    masks = np.stack([masks, 20 * masks, 255 - masks], -1) if palette else masks
    photos = folder("photos", (waves(9, 50, 50, 3) * 255).astype(np.uint8))
    store = bridgecore.prepare(
        photos, folder("masks", masks), pairs="name", size=16, out=tmp_path / "d.h5"
    )
    assert set(store.samples["target"].values) == set(masks.ravel())
    assert not store.about.task.domains["source"].classes


def test_other_units_are_refused_and_odd_inputs_named(
    identity, waves, array, cli, refused, tmp_path
):
    model, new = identity("float32", 1), waves(6, channels=3, seed=1).astype(np.float32)
    run, out = tmp_path / "run", ("--out", tmp_path / "y.npy")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.translate(new)
    assert "x.npy row 0: spans" in refused("translate", run, array("x", 255 * new), *out)
    assert not out[1].exists()
    assert "unlike" in cli("translate", run, array("x", 255 * new), *out, "--allow-unlike")
    for factor in (255, 1 / 255):
        with pytest.raises(BridgecoreError, match="training saw"):
            model.translate(new * factor)
    new[4] += 2
    assert "x.npy row 4;" in cli("translate", run, array("x", new), *out)
    with pytest.warns(UnlikeWarning, match="sample 4"):
        model.translate(new)


def test_a_column_in_other_units_is_refused_but_not_one_odd_row(fit):
    source = np.random.default_rng(0).uniform(1, 2, (80, 12))
    model, new = fit(source, source[:, :2]), source[:20].copy()
    new[3] *= 1000
    with pytest.warns(UnlikeWarning, match="sample 3;"):
        model.translate(new)
    with pytest.raises(BridgecoreError, match="column 5"):
        model.translate(source * np.where(np.arange(12) == 5, 1000, 1))


def test_alpha_a_profile_and_the_pixel_size_reach_the_output(identity, waves, cli, tmp_path):
    identity()
    picture = (waves(1, channels=4, seed=1)[0] * 255).astype(np.uint8)
    picture[..., 3] = np.where(np.arange(24) < 6, 0, np.where(np.arange(24) < 12, 128, 255))
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(picture).save(tmp_path / "a.png", icc_profile=profile, dpi=(300, 300))
    for name in ("b.png", "b.tif"):
        cli(
            "translate",
            tmp_path / "run",
            tmp_path / "a.png",
            "--out",
            tmp_path / name,
            "--steps",
            1,
        )
        with Image.open(tmp_path / name) as made:
            assert made.info["icc_profile"] == profile
            assert made.info["dpi"] == pytest.approx((300, 300), rel=1e-3)
            values = np.array(made).astype(int)
        np.testing.assert_array_equal(values[..., 3], picture[..., 3])
        assert np.abs(values - picture)[:, 6:].mean() < 2


@pytest.fixture
def doubler(fit, waves):
    pictures = (1000 * waves(8)).astype(np.uint16)
    return fit(pictures[:, ::2, ::2], pictures)


@pytest.mark.parametrize("centred", [False, True])
def test_a_geotiff_keeps_its_place_at_another_scale(doubler, waves, cli, tmp_path, centred):
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1 + centred, 3072, 0, 1, 32633)
    tags = [
        (33550, "d", 3, (10, 10, 0)),
        (33922, "d", 6, (0, 0, 0, 5000, 9000, 0)),
        (34735, "H", 16, keys),
    ]
    (tmp_path / "in").mkdir()
    tifffile.imwrite(
        tmp_path / "in/a.tif", (1000 * waves(1)[0, ..., 0]).astype("u2"), extratags=tags
    )
    cli("translate", tmp_path / "run", tmp_path / "in", "--out", tmp_path / "out")
    with tifffile.TiffFile(tmp_path / "out/a.tif") as file:
        found = file.geotiff_metadata
    assert (found["ProjectedCSTypeGeoKey"], found["ModelPixelScale"]) == (32633, [5, 5, 0])
    assert found["ModelTiepoint"] == [0, 0, 0, 5000 - 2.5 * centred, 9000 + 2.5 * centred, 0]


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (8, 8), "metadata": {"unit": "um"}},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.125, "PhysicalSizeY": 0.125}},
        {"resolution": (80_000, 80_000), "resolutionunit": "centimeter"},
    ],
)
def test_a_micrograph_keeps_its_pixel_size_at_another_scale(doubler, waves, cli, tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", (1000 * waves(1)[0, ..., 0]).astype("u2"), **options)
    cli("translate", tmp_path / "run", tmp_path / "a.tif", "--out", tmp_path / "b.tif")
    before, after = (Tiff().read(tmp_path / name).metadata for name in ("a.tif", "b.tif"))
    assert after.per_centimetre == pytest.approx((160_000, 160_000))
    assert after.dialect == before.dialect


def test_a_model_resizes_its_inputs_as_its_training_data_was(fit, waves, folder, cli, tmp_path):
    pictures = (255 * waves(9, 40, 60, 3)).astype(np.uint8)
    model = fit(pictures[:8], 255 - pictures[:8], size=16)
    said = cli("translate", tmp_path / "run", folder("in", pictures[8:]), "--out", tmp_path / "out")
    assert "--size none" in said
    made = read_picture(tmp_path / "out/0.png")
    assert made.shape == (16, 16, 3)
    np.testing.assert_array_equal(made, model.translate(pictures[8]))
    np.testing.assert_array_equal(made, model.translate(pictures[8, :, 10:50], size=16))
    assert model.translate(pictures[8], size="none").shape == (40, 60, 3)


@pytest.mark.parametrize("case", ["uint16", "resized", "gaps"])
def test_onnx_equals_translate(fit, waves, cli, tmp_path, case):
    runtime = pytest.importorskip("onnxruntime")
    pictures, options, size = (waves(9, 16, 16) * 900 - 300).clip(0).astype(np.uint16), {}, ()
    if case == "resized":
        pictures, options, size = (
            np.moveaxis(waves(9, 24, 30, 5), 3, 1),
            {"size": 16, "channels": "first"},
            ("--size", "30x24"),
        )
    if case == "gaps":
        pictures = np.where(waves(9, 16, 16, seed=1) > 0.7, np.nan, pictures)
    model = fit(pictures[:8], pictures[:8], method="regression", **options)
    cli("export", tmp_path / "run", "--out", tmp_path / "m.onnx", *size)
    session = runtime.InferenceSession(tmp_path / "m.onnx")
    (made,) = session.run(None, {"source": pictures[8:].astype(np.float32)})
    wanted = model.translate(pictures[8:], steps=1)
    assert np.nanmin(made) >= 0
    np.testing.assert_allclose(made, wanted, atol=0.02 if case == "resized" else 1.01)


def test_the_served_model_takes_inputs_as_the_command_does(fit, waves, tmp_path):
    serving = pytest.importorskip("bridgecore.experiments.serving")
    pictures = waves(9, 24, 30, 3).astype(np.float32)
    model, served = fit(pictures[:8], pictures[:8], size=16), serving._load_pyfunc(tmp_path / "run")
    pictures[8, :12] = np.nan
    request = np.array(json.loads(json.dumps(pictures[8:].tolist()).replace("NaN", "null")), object)
    wanted = model.translate(pictures[8:])
    assert np.isnan(wanted[0, :8]).all()
    np.testing.assert_array_equal(served.predict(request), wanted)
    answer = served.predict(np.array([serving.encoded(pictures[8], ".tif")], object))
    assert serving.base64.b64decode(answer[0]).startswith(b"II*")
    with pytest.raises(serving.MlflowException, match="training saw"):
        served.predict(pictures[:1] * 255)
    with pytest.warns(UnlikeWarning):
        made = served.predict(pictures[:1] * 255, {"allow_unlike": True, "size": "none"})
    assert made.shape == pictures[:1].shape
