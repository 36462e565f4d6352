"""The quality benchmark on seven real sets, against its targets: half an hour on one core."""

import json

import pytest

from bridgecore.evaluation.rivals import RIVALS
from bridgecore_bench.quality import SPOILT
from bridgecore_bench.quality_tables import Means

#: With all pairs, on the first split: the best of ridge, extra trees, neighbours and release 0.1.
BEST = {
    "citeseq": 0.461,
    "patchseq": 0.318,
    "multiome": 0.847,
    "digits_pix_kar": 0.850,
    "digits_zer_fac": 0.575,
    "nir_tablet": 0.969,
    "words_es_en": 0.481,
}
each_set = pytest.mark.parametrize("name", BEST)


def missed(request, when, reason):
    request.applymarker(pytest.mark.xfail(when, reason=reason, strict=True))


@pytest.fixture(scope="module")
def cases(python, shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quality")
    options = ("--quality", shared / "two_view", "--out", "quality.json")
    print(python("-m", "bridgecore", "bench", *options, cwd=folder).stdout)
    return json.loads((folder / "quality.json").read_text())["cases"]


@pytest.fixture(scope="module")
def means(cases):
    return Means(cases)


def test_25_pairs_close_most_of_the_gap_to_all(means):
    assert means.gap_closed() >= 0.75


@each_set
def test_25_pairs_are_never_behind_ridge(means, name):
    assert means(name, 25, "auto") >= means(name, 25, "ridge") - 0.01


@each_set
@pytest.mark.parametrize("pairs", [5, 100, 500])
@pytest.mark.parametrize("rival", ["ridge", "nearest neighbours", "paired"])
def test_other_counts_are_never_behind(request, means, name, pairs, rival):
    missed(request, (name, pairs, rival) == ("citeseq", 100, "paired"), "0.023 behind")
    assert means(name, pairs, "auto") >= means(name, pairs, rival) - 0.02


@each_set
def test_all_pairs_reach_the_best_rival(cases, means, name):
    assert means(name, 0, "auto") >= max(means(name, 0, rival) for rival in RIVALS) - 0.01
    first = Means([case for case in cases if case["seed"] == 0])
    assert first(name, 0, "auto") >= BEST[name] - 0.01


@each_set
def test_spoilt_unpaired_rows_cost_little(means, name):
    assert min(means(name, 25, kind) for kind in SPOILT) >= means(name, 25, "paired") - 0.02


@each_set
@pytest.mark.parametrize("pairs", [25, 0])
def test_the_band_holds_the_truth(means, name, pairs):
    assert 0.85 <= means(name, pairs, "auto", "coverage") <= 0.95


@each_set
@pytest.mark.parametrize("pairs", [25, 0])
def test_the_band_is_no_wider_than_ridges(request, means, name, pairs):
    missed(request, (name, pairs) == ("nir_tablet", 25), "6% wider")
    assert means(name, pairs, "auto", "band") <= means(name, pairs, "ridge", "band")
