import json

import pytest

from bridgecore.data.store import write_store
from bridgecore.data.synthetic import Synthetic


@pytest.fixture
def benchmark(tmp_path):
    def make(*options):
        write_store(tmp_path / "data.h5", Synthetic(*options).generate())
        return "data.h5"

    return make


@pytest.mark.parametrize(
    ("classes", "geometry", "rho", "time", "target"),
    [
        (6, "aligned", 0, "15s", 0.98),
        (100, "aligned", 0, "30s", 0.98),
        (1000, "aligned", 0, "60s", 0.80),
        (1000, "scrambled", 0.1, "90s", 0.82),
    ],
)
def test_auto_reaches_its_target(sweep, benchmark, classes, geometry, rho, time, target):
    cells, controls = sweep(benchmark(classes, geometry), f"--rho {rho} --seeds 3 --time {time}")
    cell = cells["auto", rho]
    assert cell.estimate("accuracy")[0] >= target
    assert cell.estimate("accuracy", 40)[0] >= cell.estimate("accuracy")[0] - 0.05
    for steps in (None, 40):
        assert cell.estimate("swd", steps)[0] <= 2 * controls["real targets"]["swd"]


@pytest.mark.parametrize("classes", [6, 1000])
def test_nothing_leaks_into_a_scrambled_map(sweep, benchmark, classes):
    cells, _ = sweep(benchmark(classes, "scrambled"), "--rho 0 --seeds 3 --time 15s")
    assert cells["auto", 0].estimate("accuracy")[0] <= 1 / classes


@pytest.mark.parametrize(("classes", "geometry"), [(6, "aligned"), (1000, "scrambled")])
def test_auto_is_no_worse_than_paired(sweep, benchmark, no_worse, classes, geometry):
    options = "--rho 0.01,0.1,1 --method auto,paired --seeds 3 --time 15s"
    cells, controls = sweep(benchmark(classes, geometry), options)
    for rho in (0.01, 0.1, 1):
        assert no_worse(cells, rho, "accuracy", +1), rho
    for steps in (4, 40) if classes == 6 else ():
        assert cells["paired", 1].estimate("accuracy", steps)[0] >= 0.98
        assert cells["paired", 1].estimate("swd", steps)[0] <= 2 * controls["real targets"]["swd"]


def test_assignment_scales_to_200_000_rows_a_side(python, benchmark, tmp_path):
    """With a few pairs, so that both kinds of assignment run."""
    script = """
import cProfile, json, pstats, resource
from pathlib import Path
from bridgecore.recipes.launch import train
from bridgecore.training.runs import Request
with cProfile.Profile() as profile:
    progress = train(Path("data.h5"), Path("run"), Request("auto", 0.002, seconds=180))
spent = sum(
    row[3] for (file, _, name), row in pstats.Stats(profile).stats.items()
    if file.endswith("assignment.py") and name in ("refresh", "invent")
)
print(json.dumps([spent / progress.seconds, resource.getrusage(0).ru_maxrss / 2**20]))
"""
    benchmark(1000, "aligned", 402_000)
    share, gibibytes = json.loads(python("-c", script, cwd=tmp_path).stdout)
    print(f"\nassignment took {share:.0%} of the time; peak memory {gibibytes:.2f} GiB")
    assert 0 < share <= 0.25
    assert gibibytes < 3.7
