import json
import subprocess
import time
from pathlib import Path


def test_the_readme_command_then_faces_through_dvc(tmp_path, shared):
    subprocess.run(
        ["git", "clone", "-q", Path(__file__).parents[2], tmp_path / "clone"], check=True
    )

    def make(*targets):
        start = time.monotonic()
        done = subprocess.run(
            ["make", *targets], cwd=tmp_path / "clone", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        print(f"\nmake {' '.join(targets)}: {time.monotonic() - start:.0f} s")
        return [line.split("'")[1] for line in done.stdout.splitlines() if "Running stage" in line]

    make("setup")
    assert len(make()) == 8
    assert make() == []
    params = tmp_path / "clone/params.yaml"
    line = f"faces: {{train: {shared / 'celeba_crops'}, test: {shared / 'ffhq256'}}}\n  # "
    params.write_text(params.read_text().replace("# faces: ", f"{line}faces: "))
    assert sorted(make()) == [
        f"{stage}@faces" for stage in ("evaluate", "prepare", "report", "sweep")
    ]
    results = json.loads((tmp_path / "clone/out/faces/evaluation/results.json").read_text())[
        "results"
    ]
    print(results["outcomes"][0]["scores"], results["outcomes"][0]["lineage"])
    assert results["outcomes"][0]["scores"]["1"]["psnr"] >= 21.41 + 1.2
