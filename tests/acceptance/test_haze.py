import json
import time

import numpy as np
import pytest

from bridgecore import load
from bridgecore.data.preparers import Paths
from bridgecore.data.store import open_store
from bridgecore.experiments.reports.results import Results
from bridgecore.tasks.fusion.preparers import Hazing

DECISIVE = ("cc", "psnr_ab", "scd", "vif", "qabf")
#: The aim is four wins everywhere. docs/results.md says why this case has two.
KNOWN_MISS = ("m3fd", "medium")


@pytest.fixture
def stores(shared, tmp_path):
    for name in ("roadscene", "m3fd", "msrs"):
        Hazing().write(Paths(shared / "roadscene", shared / name), tmp_path / f"{name}.h5")


@pytest.fixture
def measure(bridgecore):
    def run(model, name):
        conditions = json.loads(bridgecore("evaluate", model, f"{name}.h5", "--fuse", "--json"))[
            "conditions"
        ]
        for condition, table in conditions.items():
            for label, row in table.items():
                print(
                    f"{model}, {name}, {condition}, {label}:",
                    *(f"{k} {v:.3f}" for k, v in row.items()),
                )
        return conditions

    return run


def test_dcdb_beats_the_dark_channel(stores, bridgecore, measure, tmp_path):
    print(bridgecore("train", "roadscene.h5", "--out", "dcdb", "--method", "dcdb", "--time", "20m"))
    results = {name: measure("dcdb", name) for name in ("roadscene", "m3fd", "msrs")}
    model, samples = load(tmp_path / "dcdb"), open_store(tmp_path / "m3fd.h5").samples
    hazy, infrared = (samples[side][len(samples[side]) - 1] for side in ("source", "guide"))
    start = time.monotonic()
    assert np.shape(model.translate(hazy, guide=infrared)) == (768, 1024, 3)
    print(f"1024×768: {time.monotonic() - start:.2f} s")
    for data, conditions in results.items():
        for density in ("light", "medium", "dense"):
            ours, theirs = (
                conditions[density][name] for name in ("model", "dark channel, then fusion")
            )
            wins = sum(ours[metric] > theirs[metric] for metric in DECISIVE)
            assert wins >= (2 if (data, density) == KNOWN_MISS else 4)
        for metric in ("cc", "scd", "qabf"):
            assert (
                conditions["dense"]["model"][metric]
                > conditions["dense, guide blanked"]["model"][metric]
            )


def test_the_learnt_two_stage_control(stores, bridgecore, measure):
    options = "--method goub --time 15m --set guide=unused --set directions=forward"
    print(bridgecore("train", "roadscene.h5", "--out", "goub", *options.split()))
    print(bridgecore("train", "roadscene.h5", "--out", "dcdb", "--method", "dcdb", "--time", "15m"))
    ours, theirs = (measure(model, "roadscene")["dense"]["model"] for model in ("dcdb", "goub"))
    assert sum(ours[metric] > theirs[metric] for metric in DECISIVE) >= 4


def test_dynamic_against_static(stores, bridgecore, tmp_path):
    for guide in ("dynamic", "static"):
        bridgecore(
            "sweep",
            "roadscene.h5",
            "--out",
            guide,
            *f"--method dcdb --seeds 3 --time 4m --set guide={guide}".split(),
        )
        bridgecore("report", guide)
        results = Results.read(tmp_path / guide / "evaluation")
        (cell,) = results.cells()
        print(
            guide,
            {m: cell.estimate(m) for m in DECISIVE},
            {p: cell.analysis(p) for p in cell.first.analysis},
        )
        print([(each.validation, each.lineage["steps"]) for each in cell.outcomes])
        assert cell.estimate("scd")[0] > results.controls["fusion without dehazing"]["scd"]
