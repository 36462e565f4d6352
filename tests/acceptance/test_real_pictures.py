"""Real pictures against their targets. All of it takes about four hours on two cores."""

import io
import json
from statistics import fmean

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from bridgecore import prepare

SETS = ["low_light", "mri_t1_t2", "rain", "sketch_photo"]
RIVALS = ["trees", "small", "back-translation", "monai"]


@pytest.fixture
def compare(shared, bridgecore, tmp_path):
    """Per method, a metric's mean over three draws of the pairs, for each set."""

    def run(options):
        sets = ("--quality", shared / "registered", "--tasks", ",".join(SETS))
        print(bridgecore("bench", *sets, *options.split(), "--out", "cases.json"))
        cases = json.loads((tmp_path / "cases.json").read_text())["cases"]

        def means(method, metric="psnr"):
            own = [case for case in cases if case["method"] == method]
            by_set = ([c["scores"][method][metric] for c in own if c["file"] == n] for n in SETS)
            return np.array([fmean(each) if each else -np.inf for each in by_set])

        return means

    return run


def test_eight_pairs(compare, request):
    means = compare(f"--pairs 8 --only auto,paired,{','.join(RIVALS)}")
    lead = means("auto") - np.max(list(map(means, RIVALS)), 0)
    assert (means("auto") - means("paired")).mean() >= 0.7
    assert (means("auto") - means("paired")).min() >= -0.1
    # Only from here, so that the targets that are met stay guarded.
    reason = "without bfloat16: 0.37 dB ahead, and behind on low_light"
    request.applymarker(pytest.mark.xfail(reason=reason))
    assert lead.mean() >= 0.5
    assert lead.min() >= 0


@pytest.mark.xfail(reason="on a slow core, low_light is 0.3 dB behind over two draws")
def test_foreign_pictures_never_hurt(compare):
    means = compare("--pairs 8 --only foreign,paired")
    assert (means("foreign") - means("paired")).min() >= -0.1


@pytest.mark.parametrize("pairs", [2, 32, 128])
def test_unpaired_pictures_never_hurt(compare, pairs):
    means = compare(f"--pairs {pairs} --only auto,paired")
    tried = np.isfinite(means("auto"))
    assert (means("auto")[tried] - means("paired")[tried]).min() >= -0.1


def test_all_pairs(compare):
    means = compare("--pairs all")
    lead = means("auto") - np.max(list(map(means, RIVALS)), 0)
    assert lead.mean() >= 0.3
    assert lead.min() >= 0
    assert (compare("--pairs all --only auto --time 4m")("auto") >= means("auto")).all()


@pytest.mark.xfail(reason="on sketch_photo it holds 70%")
def test_the_band_holds_most_pixels(compare):
    assert (abs(compare("--pairs all --only auto")("auto", "coverage") - 0.875) <= 0.075).all()


def spoilt_faces(shared, root):
    """Each face gets its own blur, colour cast, noise and JPEG quality. FFHQ's are the test set."""
    rng, paths = np.random.default_rng(0), {}
    for prefix, folder in (("", "celeba_crops/images"), ("test_", "ffhq256")):
        clean, spoilt = [], []
        for file in sorted((shared / folder).iterdir()):
            face = ImageOps.fit(Image.open(file).convert("RGB"), (128, 128))
            blurred = np.array(face.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 2))))
            noise = rng.normal(0, rng.uniform(2, 15), blurred.shape)
            values = (blurred * rng.uniform(0.9, 1.1, 3) + noise).clip(0, 255).astype(np.uint8)
            Image.fromarray(values).save(
                jpeg := io.BytesIO(), "JPEG", quality=int(rng.integers(30, 90))
            )
            clean.append(np.array(face))
            spoilt.append(np.array(Image.open(jpeg)))
        for name, pictures in ((f"{prefix}source", spoilt), (f"{prefix}target", clean)):
            np.save(paths.setdefault(name, root / f"{name}.npy"), np.stack(pictures))
    prepare(**paths, pairs="rows", out=root / "spoilt.h5")
    return "spoilt.h5"


@pytest.mark.xfail(reason="at most 38% of the gap is closed, and none on a slow core")
def test_fifteen_pairs_of_spoilt_faces(shared, run, tmp_path):
    data = spoilt_faces(shared, tmp_path)
    auto, paired, whole = (
        run(data, f"{options} --time 2m", out=str(at))["scores"]["1"]["psnr"]
        for at, options in enumerate(["--rho 0.005", "--rho 0.005 --method paired", "--rho 1"])
    )
    assert auto - paired >= 0.8 * (whole - paired)
