import pytest
from PIL import Image

from bridgecore import load
from bridgecore.data.preparers import Paths
from bridgecore.data.splits import Split
from bridgecore.data.store import open_store
from bridgecore.evaluation.measures import SampleMetrics, as_tensor
from bridgecore.modalities.domains import SIDES
from stages.preparers import Depth, Faces

COMPARED = "auto,paired,regression,lddbm,sdb"


@pytest.fixture
def faces(shared, tmp_path):
    Faces().write(Paths(shared / "celeba_crops", shared / "ffhq256"), tmp_path / "faces.h5")
    return "faces.h5"


def test_faces_with_all_pairs(faces, run):
    result = run(faces, "--time 10m", metrics="lpips")
    bicubic = result["controls"]["bicubic"]
    assert bicubic["psnr"] == pytest.approx(21.41, abs=0.02)
    assert result["scores"]["1"]["psnr"] >= bicubic["psnr"] + 1.6
    assert result["scores"][str(result["default_steps"])]["lpips"] <= 0.85 * bicubic["lpips"]


def test_faces_with_15_pairs(faces, sweep):
    cells, _ = sweep(faces, "--rho 0.005 --method auto,paired --time 2m")
    assert (
        cells["auto", 0.005].estimate("psnr", 1)[0]
        >= cells["paired", 0.005].estimate("psnr", 1)[0] + 0.5
    )


def test_faces_by_share_of_pairs(faces, sweep):
    cells, controls = sweep(faces, f"--rho 0,0.1,0.5,1 --method {COMPARED} --time 1m")
    assert cells["auto", 0].estimate("psnr", 1)[0] > controls["bicubic"]["psnr"]
    for method in COMPARED.split(","):
        assert cells[method, 1].estimate("psnr")[0] > controls["mean target"]["psnr"] + 3


def test_the_other_baselines_on_faces(faces, sweep):
    cells, controls = sweep(
        faces, "--method ddbm,bbdm,goub,ot-cfm,edm,diwa --time 1m --set solver.steps=20"
    )
    for cell in cells.values():
        assert cell.estimate("psnr")[0] > controls["mean target"]["psnr"] + 3


@pytest.fixture
def depth(shared, tmp_path):
    Depth().write(Paths(*[shared / "7scenes_rgbd"] * 2), tmp_path / "depth.h5")
    return tmp_path / "depth.h5"


def test_depth_to_image(depth, sweep):
    options = "--method auto,regression,sdb,ddbm,bbdm,edm --time 30s"
    cells, controls = sweep(depth, options, metrics="lpips,fd_tv,is_tv")
    for cell in cells.values():
        assert cell.estimate("psnr", 1)[0] > controls["mean target"]["psnr"] + 0.5


@pytest.mark.parametrize("method", ["lddbm", "goub", "diwa"])
def test_slow_learners_on_depth(depth, run, tmp_path, method):
    """One draw has twice the mean's error, so a method with no one-step mean averages eight."""
    result = run(depth, f"--method {method} --time 2m", metrics="lpips")
    model, store = load(tmp_path / "run"), open_store(depth)
    sources, targets = (
        store.samples[s].take(r) for s, r in zip(SIDES, store.pairs_in(Split.TEST).T, strict=True)
    )
    mean = model.translate(sources[..., None], steps=model.mean_steps, samples=8).mean(1)
    (metrics := SampleMetrics(["psnr"])).add(as_tensor(mean, 255), as_tensor(targets, 255))
    score = metrics.means()["psnr"]
    print(f"  {method}, mean: psnr {score:.2f}")
    assert score > result["controls"]["mean target"]["psnr"] + 0.5


def facades(shared, root):
    """Labels → photo. The files hold both, with the photo on the left."""
    for file in (shared / "facades").glob("*/*.jpg"):
        for side, left in (("photo", 0), ("labels", 256)):
            (folder := root / file.parent.name / side).mkdir(parents=True, exist_ok=True)
            Image.open(file).crop((left, 0, left + 256, 256)).save(folder / f"{file.stem}.png")
    sides = "--source train/labels --target train/photo"
    return f"{sides} --test-source test/labels --test-target test/photo".split()


def roadscene(shared, root):
    """Visible → infrared. Close numbers show one street, so blocks of five stay in one split."""
    source, target = (shared / "roadscene" / name for name in ("crop_LR_visible", "cropinfrared"))
    names = sorted(file.name for file in source.glob("*.jpg"))
    (root / "blocks.csv").write_text(
        "name,group\n" + "".join(f"{n},{i // 5}\n" for i, n in enumerate(names))
    )
    return ["--source", source, "--target", target, "--group", "blocks.csv"]


@pytest.mark.parametrize("task", [facades, roadscene])
def test_auto_is_no_worse_than_paired(shared, bridgecore, sweep, no_worse, tmp_path, task):
    bridgecore("prepare", *task(shared, tmp_path), "--pairs", "name", "--out", "data.h5")
    cells, _ = sweep("data.h5", "--rho 0.1 --method auto,paired --seeds 3 --time 90s")
    for steps in (1, None):
        assert no_worse(cells, 0.1, "l1", -1, steps)


@pytest.mark.parametrize("task", [facades, roadscene])
def test_a_tenth_of_the_pairs_beats_the_mean_picture(shared, bridgecore, run, tmp_path, task):
    bridgecore("prepare", *task(shared, tmp_path), "--pairs", "name", "--out", "data.h5")
    result = run("data.h5", "--rho 0.1 --time 90s")
    assert result["scores"]["1"]["psnr"] >= result["controls"]["mean target"]["psnr"] + 0.3


def sketches(shared, root):
    folder = shared / "registered/sketch_photo"
    sides = [("--" + side, folder / "train" / side) for side in SIDES]
    sides += [("--test-" + side, folder / "test" / side) for side in SIDES]
    return [part for side in sides for part in side]


@pytest.mark.xfail(reason="LPIPS falls by 9% on faces and by 18% on sketches")
@pytest.mark.parametrize("task", [None, sketches, facades])
def test_draws_are_worth_their_error(shared, bridgecore, run, request, tmp_path, task):
    if task:
        bridgecore("prepare", *task(shared, tmp_path), "--pairs", "name", "--out", "data.h5")
    data = "data.h5" if task else request.getfixturevalue("faces")
    mean, draw = run(data, "--time 10m", metrics="lpips,fd_tv")["scores"].values()
    assert draw["psnr"] >= mean["psnr"] - 1.5
    assert draw["lpips"] <= 0.8 * mean["lpips"]
    assert draw["fd_tv"] <= 0.7 * mean["fd_tv"]
