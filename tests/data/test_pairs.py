"""No pair is false, and no group is in two splits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bridgecore
from bridgecore import BridgecoreError
from bridgecore.data.holding_out import find_splits
from bridgecore.data.names import as_typed
from bridgecore.data.splits import LEFT_OUT, Split
from bridgecore.formats import read_picture
from bridgecore.modalities.domains import SIDES


@pytest.fixture
def prepare(tmp_path):
    return lambda *paths, **options: bridgecore.prepare(*paths, out=tmp_path / "d.h5", **options)


@given(st.integers(0, 10**6), st.integers(0, 9), st.sampled_from(["", ".0", ".PNG", ".jpg "]))
def test_a_number_is_the_same_however_it_is_typed(number, width, ending):
    assert as_typed(f"{number:0{width}}.png") == as_typed(f" {number}{ending}") == str(number)
    assert (
        as_typed(f"Scan_{number:0{width}}.tif") == f"scan_{number}" != as_typed(f"scan_1{number}")
    )


def test_a_group_file_matches_as_people_type_it_or_stops(prepare, folder, blocks, tmp_path):
    root, file = (
        folder("a", blocks(48, 8, 8), [f"{n:03}.png" for n in range(48)]),
        tmp_path / "g.csv",
    )
    lines = [f"{n},{['P', 'p', 'P0', ' P'][n % 4]}{n // 4}" for n in range(48)]

    def run(lines, **options):
        file.write_text("\n".join(["name,group", *lines]), encoding="utf-8")
        return prepare(root, root, pairs="name", group=file, **options)

    splits = run(lines).splits["source"].reshape(12, 4)
    assert (splits == splits[:, :1]).all()
    assert set(splits[:, 0]) == set(Split)
    for changed, message in (
        ([*lines, "99,x"], "no sample is named '99' on line 50"),
        (lines[1:], r"no group to .*000\.png"),
        ([*lines, "7,other"], "line 50: '7' is in group 'p1' already"),
    ):
        with pytest.raises(BridgecoreError, match=message):
            run(changed)
    assert len(run([*lines[1:], "99,x"], partial_groups=True).pairs) == 48


@settings(max_examples=100)
@given(st.integers(0, 2**32 - 1), st.integers(1, 40), st.integers(1, 40), st.integers(1, 30))
def test_no_group_is_ever_in_two_splits(seed, sources, targets, kinds):
    rng, counts = np.random.default_rng(seed), dict(zip(SIDES, (sources, targets), strict=True))
    pairs = rng.integers((sources, targets), size=(rng.integers(sources), 2))
    groups = {side: rng.integers(-1, kinds, n) for side, n in counts.items()}
    prints = {side: rng.integers(500, size=n).astype("S12") for side, n in counts.items()}
    given = {side: (rng.random(n) < 0.02 * (seed % 2)) * np.uint8(2) for side, n in counts.items()}
    try:
        splits = find_splits(pairs, given, groups, prints, seed, lambda side, row: side)
    except BridgecoreError:
        assert any(each.any() for each in given.values())
        return
    named, places = (np.concatenate([each[side] for side in SIDES]) for each in (groups, splits))
    assert all(len(set(places[named == group])) <= 1 for group in range(kinds))
    np.testing.assert_array_equal(*(splits[s][pairs[:, at]] for at, s in enumerate(SIDES)))
    assert all((splits[side][given[side] > 0] == Split.TEST).all() for side in SIDES)


def test_a_group_in_both_a_training_and_a_test_folder_is_refused(prepare, folder, blocks):
    root = folder("a", blocks(3), ["train/ann/1.png", "train/bob/1.png", "test/Ann/2.png"])
    with pytest.raises(BridgecoreError, match=r"Ann.2\.png are of one pair or group"):
        prepare(root, root, pairs="name", group="folder")


@pytest.mark.parametrize("pairs", ["none", "file"])
def test_no_pair_is_assumed(prepare, array, tmp_path, pairs):
    values = np.random.default_rng(0).normal(size=(4, 30, 2))
    (file := tmp_path / "p.csv").write_text("source,target\n0,0\n1,1\n", encoding="utf-8")
    a, b, c, d = (array(name, each) for name, each in zip("abcd", values, strict=True))
    options = {"pairs": file if pairs == "file" else pairs, "test_source": c, "test_target": d}
    assert not len(prepare(a, b, **options).pairs_in(Split.TEST))
    assert len(prepare(a, b, **options, test_pairs="rows").pairs_in(Split.TEST)) == 30


@pytest.mark.parametrize("options", [{}, {"size": 32}, {"size": 32, "source_size": 16}])
@pytest.mark.parametrize("size", [(46, 62), (32, 32), (22, 30)])
def test_pairs_of_different_areas_are_refused(prepare, folder, blocks, size, options):
    sides = folder("a", blocks(3, *size)), folder("b", blocks(3, 48, 64))
    with pytest.raises(BridgecoreError, match=r"0\.png is 64×48.*one area"):
        prepare(*sides, pairs="name", **options)
    assert len(prepare(*sides, pairs="name", size=32, unregistered=True).pairs) == 3


@pytest.mark.parametrize("options", [{}, {"size": 64, "source_size": 16}])
def test_a_remainder_is_cut_and_the_pair_stays_registered(prepare, folder, waves, options):
    small = [(255 * waves(1, 16, 20 + n, seed=n)[0, ..., 0]).astype(np.uint8) for n in range(4)]
    large = [np.pad(each.repeat(4, 0).repeat(4, 1), ((0, 1), (0, 2))) for each in small]
    store = prepare(folder("a", small), folder("b", large), pairs="name", **options)
    assert store.about.task.target_unit == (4, 4)
    for row in range(4):
        source, target = (store.samples[side][row] for side in SIDES)
        np.testing.assert_array_equal(source.repeat(4, 0).repeat(4, 1), target)


def test_unpaired_sides_keep_their_proportions(fit, blocks):
    model = fit(blocks(20, 9, 16), blocks(20, 12, 12, seed=1), pairs="none")
    assert model.translate(blocks(1, 9, 16)[0]).shape == (9, 16, 3)


@pytest.mark.parametrize("widths", [[16] * 8, range(12, 28, 2)])
def test_halving_is_never_guessed(prepare, folder, blocks, cli, refused, tmp_path, widths):
    files = [blocks(1, 16, 2 * width, seed=at)[0] for at, width in enumerate(widths)]
    root, run, out = folder("set", files), tmp_path / "run", ("--out", tmp_path / "out")
    model = bridgecore.train(
        prepare(root, pairs="side-by-side").path, run, steps=2, set={"network.width": 8}
    )
    for path in (root, folder("plain", blocks(1, 24, 48))):
        assert "--half none" in refused("translate", run, path, *out)
    with pytest.raises(BridgecoreError, match="side-by-side"):
        model.translate(files[0])
    cli("translate", run, root, *out, "--half", "left")
    for at, width in enumerate(widths):
        made = read_picture(out[1] / f"{at}.png")
        np.testing.assert_array_equal(made, model.translate(files[at][:, :width], half="none"))
        np.testing.assert_array_equal(made, model.translate(files[at], half="left"))


@pytest.mark.parametrize("listed", [False, True])
def test_a_downloads_validation_folder_validates(prepare, folder, blocks, cli, tmp_path, listed):
    counts = {"train": 20, "Val": 3, "test": 4}
    names = [f"{name}/{n}.png" for name, count in counts.items() for n in range(count)]
    sides = [folder(side, blocks(27, 8, 8, seed=at), names) for at, side in enumerate(SIDES)]
    (file := tmp_path / "p.csv").write_text(
        "\n".join(["source,target", *(f"{n},{n}" for n in names)]), "utf-8"
    )
    store = prepare(*sides, pairs=file if listed else "name")
    assert [len(store.pairs_in(split)) for split in Split] == [20, 3, 4]
    folder("source/extra", blocks(1))
    options = ("--source", sides[0], "--target", sides[1], "--pairs", "name", "--out", store.path)
    assert f"left out the folder {sides[0] / 'extra'}" in cli("prepare", *options)


def test_training_copies_of_test_pairs_are_left_out(prepare, array):
    values = np.random.default_rng(0).normal(size=(50, 2))
    train, test = array("train", values[:40]), array("test", values[33:])
    store = prepare(train, train, pairs="rows", test_source=test, test_target=test)
    assert (len(store.pairs_in(Split.TEST)), store.about.test_overlap) == (17, 0)
    assert store.rows("source", LEFT_OUT).tolist() == list(range(33, 40))
    # Nothing would be left to train on, so every result says that it is too good.
    assert (
        prepare(train, train, pairs="rows", test_source=train, test_target=train).about.test_overlap
        == 40
    )


def test_another_stores_test_pairs_count_only_if_the_model_never_saw_them(
    fit, array, cli, refused, tmp_path
):
    values = np.random.default_rng(0).normal(size=(130, 2))
    held = array("held", values[100:])
    fit(values[:100], values[:100], test_source=held, test_target=held)
    rest, other = array("rest", values[120:]), tmp_path / "other.h5"

    def store(rows):
        test = array("test", values[rows])
        bridgecore.prepare(rest, rest, pairs="rows", test_source=test, test_target=test, out=other)
        return other

    said = cli("evaluate", tmp_path / "run", store(slice(93, 120)))
    assert said.startswith("20 test samples")
    assert "7 test pairs are left out" in said
    assert "note" not in cli("evaluate", tmp_path / "run", store(slice(100, 120)))
    assert "trained on all" in refused("evaluate", tmp_path / "run", store(slice(20)))
