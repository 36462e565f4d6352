import multiprocessing
import unicodedata

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bridgecore.codecs import Codecs
from bridgecore.data.splits import Split
from bridgecore.data.store import open_store
from bridgecore.data.supervision import reveal
from bridgecore.formats import read_picture
from bridgecore.formats.lists import read_list
from bridgecore.modalities.domains import SIDES, Direction
from bridgecore.stamps import seal
from bridgecore.training.loader import Loader


@pytest.fixture
def prepare(cli, tmp_path):
    def run(source, target, pairs, *more):
        out = tmp_path / "data.h5"
        cli(
            "prepare", "--source", source, "--target", target, "--pairs", pairs, "--out", out, *more
        )
        return open_store(out)

    return run


@pytest.fixture
def error(refused, tmp_path):
    def run(source, target, pairs, *more):
        options = ("--source", source, "--target", target, "--pairs", pairs, *more)
        message = refused("prepare", *options, "--out", tmp_path / "new" / "data.h5")
        assert not (tmp_path / "new").exists()
        return message

    return run


def named_pairs(store):
    return {(store.names["source"][s], store.names["target"][t]) for s, t in store.pairs}


def test_files_match_by_name_however_they_were_saved(prepare, folder, blocks):
    names = ["1.png", "2.png", "10.JPG", "sub/a b.png", unicodedata.normalize("NFD", "café.png")]
    source = folder("a", blocks(5), names)
    target = folder("b", blocks(4, seed=1), ["1.png", "10.png", "sub/a b.bmp", "Café.png"])
    for junk in ("Thumbs.db", ".DS_Store", "._1.png", "notes.txt"):
        (source / junk).write_bytes(b"junk")
    store = prepare(source, target, "name")
    assert len(store.samples["source"]) == 5
    assert named_pairs(store) == {
        ("1.png", "1.png"),
        ("10.JPG", "10.png"),
        ("sub/a b.png", "sub/a b.bmp"),
        (names[4], "Café.png"),
    }


def test_pictures_are_read_as_a_viewer_shows_them(tmp_path):
    upright = np.zeros((8, 16, 3), np.uint8)
    upright[:, 8:] = (255, 0, 0)
    picture, exif = Image.fromarray(upright), Image.Exif()
    exif[0x0112] = 6
    picture.convert("P").save(tmp_path / "palette.png")
    picture.convert("CMYK").save(tmp_path / "cmyk.tif")
    picture.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    for file in tmp_path.iterdir():
        np.testing.assert_array_equal(read_picture(file), upright)
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert (read_picture(tmp_path / "clear.png") == 255).all()


def test_sixteen_bits_and_mixed_sizes_are_stored_without_loss(prepare, folder):
    ramps = [np.linspace(0, 65535, h * 53).astype(np.uint16).reshape(h, 53) for h in (37, 40, 64)]
    store = prepare(folder("a", ramps), folder("b", ramps), "name")
    for row, ramp in enumerate(ramps):
        np.testing.assert_array_equal(store.samples["target"][row], ramp, strict=True)


def test_grey_files_among_colour_ones_become_colour(prepare, folder, blocks):
    pictures = [blocks(1)[0, :, :, 0], *blocks(2, seed=1)]
    store = prepare(folder("a", pictures), folder("b", blocks(3)), "none")
    np.testing.assert_array_equal(store.samples["source"][0], np.dstack([pictures[0]] * 3))


@given(
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    prefix=st.sampled_from(["", "\ufeff", "My pairs\n\n"]),
    names=st.lists(st.text('ab é,;"', min_size=1).map(str.strip).filter(bool), max_size=4),
)
def test_tables_read_the_same_however_they_were_saved(
    tmp_path_factory, delimiter, ending, prefix, names
):
    quoted = ['"' + name.replace('"', '""') + '"' for name in names]
    lines = [["Target", "note", " SOURCE "], *(["x", "", name] for name in quoted), ["", "", ""]]
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_bytes((prefix + ending.join(map(delimiter.join, lines))).encode())
    assert [row[1:] for row in read_list(path, SIDES)] == [(name, "x") for name in names]


def test_a_shared_target_stays_in_one_split(prepare, folder, blocks, tmp_path):
    (tmp_path / "p.csv").write_text(
        "source,target\n" + "".join(f"{i},{i // 3}.PNG\n" for i in range(57))
    )
    store = prepare(folder("a", blocks(60)), folder("b", blocks(20, seed=1)), tmp_path / "p.csv")
    assert named_pairs(store) == {(f"{i}.png", f"{i // 3}.png") for i in range(57)}
    ends = [store.splits[side][store.pairs[:, at]] for at, side in enumerate(SIDES)]
    np.testing.assert_array_equal(*ends)
    assert set(ends[0]) == set(Split)


def test_groups_and_copies_stay_in_one_split(prepare, array, tmp_path):
    values = np.random.default_rng(0).normal(size=(300, 2))
    values[200:] = values[100:200]
    (tmp_path / "g.csv").write_text("name,group\n" + "".join(f"{i},{i // 5}\n" for i in range(100)))
    path = array("x", values)
    split = prepare(path, path, "rows", "--group", tmp_path / "g.csv", "--partial-groups").splits[
        "source"
    ]
    assert (split[:100].reshape(20, 5) == split[:100:5, None]).all()
    assert (split[100:200] == split[200:]).all()
    assert 25 <= (split == Split.TEST).sum() <= 35


def test_every_bad_file_is_named_and_can_be_skipped(prepare, error, folder, blocks):
    source, target = (folder(n, blocks(6), [f"{i}.jpg" for i in range(6)]) for n in "ab")
    guide = folder("g", blocks(6))
    (source / "1.jpg").write_bytes((source / "1.jpg").read_bytes()[:700])
    (target / "2.jpg").write_bytes(b"")
    (guide / "4.png").write_bytes(b"text")
    message = error(source, target, "name", "--guide", guide)
    assert all(str(bad) in message for bad in (source / "1.jpg", target / "2.jpg", guide / "4.png"))
    store = prepare(source, target, "name", "--guide", guide, "--skip-bad")
    assert named_pairs(store) == {(f"{i}.jpg",) * 2 for i in (0, 3, 5)}
    np.testing.assert_array_equal(
        store.samples["guide"].take(np.arange(4)), blocks(6)[[0, 2, 3, 5]]
    )


def test_bad_inputs_are_named(error, folder, array, blocks, tmp_path):
    good, pictures = array("good", np.arange(10.0).reshape(5, 2)), folder("a", blocks(2, 46, 62))
    (tmp_path / "empty").mkdir()
    (tmp_path / "p.csv").write_text("source,target\n0,1\n2,9\n")
    assert "absent: no such" in error(tmp_path / "absent", good, "none")
    assert "empty: the folder holds no" in error(tmp_path / "empty", good, "none")
    assert "inf.npy row 1: holds inf" in error(array("inf", [[0, 1], [np.inf, 1]]), good, "none")
    assert "objects.npy: not a readable" in error(array("objects", np.array([{}])), good, "none")
    assert "row by row" in error(array("short", np.zeros((4, 2))), good, "rows")
    assert "never by order" in error(pictures, pictures, "rows")
    assert "did you mean 'name'" in error(pictures, pictures, "names")
    assert "p.csv line 3: '9'" in error(good, good, tmp_path / "p.csv")
    assert "channel-first" in error(array("chw", np.zeros((4, 3, 16, 16))), pictures, "none")
    Image.new("L", (4, 4)).save(
        tmp_path / "z.tif", save_all=True, append_images=[Image.new("L", (4, 4))]
    )
    assert "z.tif: holds several frames" in error(tmp_path / "z.tif", pictures, "none")
    message = error(pictures, folder("b", blocks(2, 48, 64)), "name")
    assert all(part in message for part in ("a/0.png is 62×46", "b/0.png is 64×48"))


def test_an_input_is_never_overwritten(refused, array):
    path = array("x", np.eye(3))
    assert "not a store" in refused(
        "prepare", "--source", path, "--target", path, "--pairs", "rows", "--out", path
    )
    np.testing.assert_array_equal(np.load(path), np.eye(3))


def test_the_same_inputs_give_the_same_bytes_and_a_later_format_is_refused(
    prepare, array, refused, tmp_path
):
    path, out = array("x", np.arange(40.0).reshape(20, 2)), tmp_path / "data.h5"
    versions = [(prepare(path, path, "rows"), out.read_bytes())[1] for _ in range(2)]
    assert versions[0] == versions[1]
    with h5py.File(out, "r+") as file:
        file.attrs["header"] = file.attrs["header"].replace('"version": 2', '"version": 99')
    seal(out)
    assert "upgrade bridgecore" in refused("train", out, "--out", tmp_path / "run")


@pytest.mark.parametrize("scale", [1, 2])
def test_windows_and_flips_keep_a_pair_registered(prepare, folder, blocks, scale):
    small = [blocks(1, 20 + i, 33 - i, seed=i)[0] for i in range(8)]
    large = [picture.repeat(scale, 0).repeat(scale, 1) for picture in small]
    data = reveal(prepare(folder("a", small), folder("b", large), "name"), 1)
    windows = data.task.windows(16)
    loader = Loader(data, Codecs().create(data.task, windows), windows, flip=True)
    batch = loader.pairs(data.train.pairs.repeat(5, 0), np.random.default_rng(0))
    assert 0 < batch.mirrored.mean() < 1
    assert batch.given(Direction.FORWARD).source.equal(batch.sides["target"][..., ::scale, ::scale])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_parallel_readers_get_the_right_rows(synthetic, method):
    expected = open_store(synthetic()).samples["target"].values
    with multiprocessing.get_context(method).Pool(2) as pool:
        for store in pool.map(open_store, [synthetic()] * 2):
            np.testing.assert_array_equal(store.samples["target"].values, expected)


def test_a_pairs_file_written_by_numpy_is_read(prepare, array, tmp_path):
    path, pairs = array("x", np.arange(40.0).reshape(20, 2)), [[0, 12], [19, 3]]
    np.savetxt(tmp_path / "p.csv", pairs, delimiter=",", header="source,target")
    assert prepare(path, path, tmp_path / "p.csv").pairs.tolist() == pairs
