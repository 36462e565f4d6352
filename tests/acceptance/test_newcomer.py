"""A first hour: installing elsewhere, the manual's commands, and a very large picture."""

import os
import re
import shlex
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bridgecore.tasks.fusion.simulations import Haze
from bridgecore.tasks.sonar.sensors import Fan
from bridgecore_bench.timing import command

ROOT = Path(__file__).parents[2]
PAGES = ("usage", "extending", "latents", "dcdb", "darb", "pipeline")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_facades(shared, tmp_path, source):
    def run(*words, cwd=tmp_path):
        start, path = time.monotonic(), f"{tmp_path / 'env/bin'}{os.pathsep}{os.environ['PATH']}"
        variables = os.environ | {
            "PATH": path,
            "PYTHONPATH": "",
            "VIRTUAL_ENV": str(tmp_path / "env"),
        }
        done = subprocess.run(
            list(map(str, words)), cwd=cwd, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        print(f"{words[1]}: {time.monotonic() - start:.0f} s")
        return done.stdout

    uv, origin = ROOT / ".uv/bin/uv", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        origin = next(tmp_path.glob("*.whl")).as_uri()
    run(uv, "venv", "env")
    run(uv, "pip", "install", f"bridgecore[pipeline] @ {origin}", "torch==2.14.1")
    assert "registered models:/demo@" in run("bridgecore", "demo", "--out", "demo")
    layout = ("--source", shared / "facades", "--pairs", "side-by-side", "--source-half", "right")
    run("bridgecore", "prepare", *layout, "--out", "facades.h5")
    run("bridgecore", "train", "facades.h5", "--out", "run", "--time", "10s")
    run("bridgecore", "translate", "run", shared / "facades/test", "--out", "photos")
    assert [Image.open(each).size for each in (tmp_path / "photos").iterdir()] == [(256, 256)] * 30
    if source == "wheel":
        run("bridgecore", "init", "project", *layout, "--time", "5s")
        assert run("dvc", "repro", cwd=tmp_path / "project").count("Running stage") == 3
        assert "Running stage" not in run("dvc", "repro", cwd=tmp_path / "project")
        assert (tmp_path / "project/report/report.html").exists()


@pytest.mark.parametrize("page", ["../README", *PAGES])
def test_the_manuals_commands_run(page, folder, blocks, cli, python, tmp_path, monkeypatch):
    """With budgets cut to seconds."""
    monkeypatch.chdir(tmp_path)
    clear, rng = blocks(24, 48, 48), np.random.default_rng(0)
    hazy = [Haze().apply(each, None, rng) for each in clear]
    fans = (20 + clear[..., 0] // 2) * Fan(range=(0.2, 0.9)).inside((48, 48))
    for name, pictures in {"hazy": hazy, "clear": clear, "infrared": clear[..., 0]}.items():
        folder(name, pictures)
        folder(f"new-{name}", pictures[:2])
    for name in ("new-photos", "their-outputs"):
        folder(name, hazy[:2])
    for name, pictures in {"sonar": fans, "camera": clear}.items():
        folder(name, pictures, [f"{n / 4:.2f}.png" for n in range(24)])
    text = re.sub(r'(--time |time=")\d+m', r"\g<1>2s", (ROOT / f"docs/{page}.md").read_text())
    blocks_of = {
        kind: re.findall(rf"```{kind}\n(.*?)```", text, re.DOTALL) for kind in ("sh", "python")
    }
    lines = [
        line
        for block in blocks_of["sh"]
        for line in block.splitlines()
        if line.startswith("bridgecore")
    ]
    if not lines[0].startswith("bridgecore prepare"):
        cli(
            "prepare",
            "--source",
            "hazy",
            "--target",
            "clear",
            "--pairs",
            "name",
            "--out",
            "data.h5",
        )
        cli("train", "data.h5", "--out", "runs/first", "--steps", 2)
    for line in lines:
        line = line.replace("--seeds 3", "--seeds 1") + " --steps 2" * (
            " train " in line and "--time" not in line
        )
        assert cli(*shlex.split(line, comments=True)[1:])
    if blocks_of["python"]:
        python("-c", "\n".join(blocks_of["python"]), cwd=tmp_path)


def test_48_megapixels_translate_in_under_4_gb(array, blocks, cli, tmp_path):
    pictures = blocks(20, 128, 128)
    cli(
        "prepare",
        "--source",
        array("a", pictures),
        "--target",
        array("b", 255 - pictures),
        "--pairs",
        "rows",
        "--out",
        tmp_path / "d.h5",
    )
    cli("train", tmp_path / "d.h5", "--out", tmp_path / "run", "--steps", 20)
    Image.linear_gradient("L").resize((8000, 6000)).convert("RGB").save(
        tmp_path / "in.png", compress_level=1
    )
    timing = command("translate", "run", "in.png", "--out", "out.png", folder=tmp_path)
    print(timing)
    assert timing.peak_mib < 4e9 / 2**20
    across = np.asarray(Image.open(tmp_path / "out.png"))[2000:4000, 64:-64].mean((0, 2))
    assert np.ptp(across) < 1
