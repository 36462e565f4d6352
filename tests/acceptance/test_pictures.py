import json

import pytest
from PIL import Image


def test_faces(shared, bridgecore, sweep):
    crops, test = shared / "celeba_crops", shared / "ffhq256"
    bridgecore(
        *("prepare", "--source", crops, "--target", crops, "--pairs", "name", "--out", "faces.h5"),
        *("--test-source", test, "--test-target", test, "--size", 128, "--source-size", 16),
        *("--group", crops / "identity_CelebA.txt"),
    )
    bridgecore("train", "faces.h5", "--out", "run", "--time", "10m")
    print(bridgecore("evaluate", "run", "faces.h5"))
    bridgecore("translate", "run", test, "--size", 16, "--steps", 1, "--out", "outputs")
    all_pairs = json.loads(bridgecore("score", "outputs", test, "--size", 128, "--json"))[
        "metrics"
    ]["psnr"]
    cells, controls = sweep("faces.h5", "--rho 0,0.005 --method auto,paired --time 5m")
    psnr = {key: cell.estimate("psnr", 1)[0] for key, cell in cells.items()}
    assert controls["bicubic"]["psnr"] == pytest.approx(21.41, abs=0.02)
    assert all_pairs >= 21.41 + 1.2
    assert psnr["auto", 0.005] >= max(22.0, (psnr["paired", 0.005] + all_pairs) / 2)
    assert psnr["auto", 0] > controls["bicubic"]["psnr"]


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
