"""Files and folders as users have them."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import bridgecore
from bridgecore.data.patterns import wildcards
from bridgecore.data.splits import Split
from bridgecore.formats import read_picture

RNG = np.random.default_rng(0)
TINY = {"network.width": 8, "optimiser.warmup": 0}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "uint32", "float16", "float64"])
@pytest.mark.parametrize("bands", [1, 2, 3, 7])
def test_a_tiff_of_any_type_and_band_count_is_read_whole(tmp_path, dtype, bands):
    values, path = (RNG.random((37, 53, bands)) * 250).astype(dtype).squeeze(), tmp_path / "a.tif"
    kind = {"photometric": "rgb" if bands == 3 else "minisblack"}
    tifffile.imwrite(
        path, values, **kind, planarconfig="contig" if bands > 1 else None, compression="lzw"
    )
    np.testing.assert_array_equal(read_picture(path), values, strict=True)
    if bands > 1:
        tifffile.imwrite(
            path, np.moveaxis(values, 2, 0), **kind, planarconfig="separate", byteorder=">"
        )
        np.testing.assert_array_equal(read_picture(path), values)


def test_sixteen_bit_colour_keeps_its_low_byte_and_a_cut_file_is_named(tmp_path):
    values = RNG.integers(65536, size=(9, 12, 4), dtype=np.uint16)
    values[..., 3], values[0, :, 3] = 65535, 0
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    picture = read_picture(tmp_path / "a.png")
    np.testing.assert_array_equal(picture[1:], values[1:, :, :3], strict=True)
    assert (picture[0] == 65535).all()
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.rot90(values[..., :3]),
        extratags=[(274, "H", 1, 6)],
        compression="zlib",
    )
    np.testing.assert_array_equal(read_picture(tmp_path / "a.tif"), values[..., :3])
    for path in tmp_path.iterdir():
        for length in (600, 20, 5):
            path.write_bytes(path.read_bytes()[:length])
            with pytest.raises(bridgecore.BridgecoreError, match="readable picture"):
                read_picture(path)


@pytest.mark.parametrize(("dtype", "bands"), [("uint16", 3), ("float32", 5)])
def test_outputs_keep_their_names_size_and_depth(cli, tmp_path, dtype, bands):
    (tmp_path / "in").mkdir()
    for n in range(4):
        values = (RNG.random((20 + n, 33, bands)) * 60000).astype(dtype)
        tifffile.imwrite(
            tmp_path / f"in/{n}.tif", values, photometric="minisblack", planarconfig="contig"
        )
    bridgecore.prepare(tmp_path / "in", tmp_path / "in", pairs="name", out=tmp_path / "d.h5")
    bridgecore.train(tmp_path / "d.h5", tmp_path / "run", steps=2, set=TINY)
    cli("translate", tmp_path / "run", tmp_path / "in", "--out", tmp_path / "out", "--samples", 3)
    draws = np.stack([read_picture(tmp_path / f"out/3_{k}.tif") for k in range(3)])
    assert (draws.shape[1:], draws.dtype) == (values.shape, values.dtype)
    for name, wanted in {"mean": draws.mean(0), "uncertainty": draws.std(0, ddof=1)}.items():
        np.testing.assert_allclose(read_picture(tmp_path / f"out/3_{name}.tif"), wanted, atol=0.51)


@pytest.mark.parametrize("half", ["left", "right"])
def test_side_by_side_files_are_split_in_training_and_in_translation(
    cli, folder, blocks, tmp_path, half
):
    sources, targets = blocks(12, 16, 16), blocks(12, 16, 16, seed=1)
    joined = np.concatenate([sources, targets][:: 1 if half == "left" else -1], 2)
    root = folder("set", joined, [f"{'train' if n < 9 else 'val'}/{n % 9}.png" for n in range(12)])
    store = bridgecore.prepare(root, pairs="side-by-side", source_half=half, out=tmp_path / "d.h5")
    np.testing.assert_array_equal(
        store.samples["target"].take(store.pairs_in(Split.TEST)[:, 1]), targets[9:]
    )
    model = bridgecore.train(store.path, tmp_path / "run", steps=2, set=TINY)
    for inputs in ((root / "val", "--half", half), (folder("alone", sources[9:]),)):
        cli("translate", tmp_path / "run", *inputs, "--out", tmp_path / "out")
        np.testing.assert_array_equal(
            read_picture(tmp_path / "out/1.png"), model.translate(sources[10])
        )
    cli("translate", tmp_path / "run", root / "val", "--out", tmp_path / "out", "--half", "none")
    assert read_picture(tmp_path / "out/1.png").shape == (16, 32, 3)


def test_cyclegans_folders_are_found_and_shown(cli, refused, folder, blocks, tmp_path):
    for name, seed, count in (("trainA", 0, 9), ("trainB", 1, 7), ("testA", 0, 2), ("testB", 3, 3)):
        folder(f"set/{name}", blocks(count, seed=seed))
    said = cli(
        "prepare", "--source", tmp_path / "set", "--pairs", "none", "--out", tmp_path / "d.h5"
    )
    assert "test: 0 pairs, 2 unpaired sources, 3 unpaired targets" in said
    assert "duplicate sources: 2, with 0 across splits" in said
    assert "left out as copies of held-out samples" in said
    assert np.asarray(Image.open(tmp_path / "d.h5.png")).std() > 30
    options = ("--source", tmp_path / "set/trainA", "--pairs", "none", "--out", tmp_path / "e.h5")
    assert "--target is needed" in refused("prepare", *options)


@pytest.mark.parametrize(
    ("source", "target"),
    [("*_rgb.png", "*_ir.*"), ("*.png", "*_mask.png"), ("in_*", "out_*"), ("a/*.png", "b/*.jpg")],
)
def test_two_kinds_in_one_folder_pair_by_their_patterns(folder, blocks, tmp_path, source, target):
    def names(pattern, numbers):
        spelt = pattern.replace(".*", ".png") + ".png" * ("." not in pattern)
        return [spelt.replace("*", f"é {n}") for n in numbers]

    root = folder("mixed", blocks(5), names(source, (1, 2, 10)) + names(target, (10, 1)))
    store = bridgecore.prepare(
        root, pairs="name", source_files=source, target_files=target, out=tmp_path / "d.h5"
    )
    found = {(store.names["source"][s], store.names["target"][t]) for s, t in store.pairs}
    assert found == set(zip(names(source, (1, 10)), names(target, (1, 10)), strict=True))
    assert len(store.samples["source"]) == 3


@given(*[st.text("ab.+()é_ ", max_size=4)] * 3)
def test_a_pattern_gives_back_what_its_star_stands_for(before, middle, after):
    assert (
        wildcards(f"{before}*{after}", f"sub/{before}{middle}{after}".upper())
        == f"sub/{middle}".upper()
    )
    assert wildcards(f"{before}*{after}x", f"{before}{middle}{after}y") is None


def test_samples_in_folders_of_their_own_pair_by_folder(folder, blocks, cli, tmp_path):
    source = folder("a", blocks(3), [f"case{n}/input.png" for n in (1, 2, 10)])
    target = folder("b", blocks(2), [f"case{n}/truth.png" for n in (10, 1)])
    store = bridgecore.prepare(source, target, pairs="name", size=8, out=tmp_path / "d.h5")
    assert store.pairs.tolist() == [[0, 0], [2, 1]]
    bridgecore.train(store.path, tmp_path / "run", steps=1, set=TINY)
    assert "resized to 8², as in training" in cli(
        "translate", tmp_path / "run", source, "--out", tmp_path / "o"
    )


def test_oversized_files_are_refused_unread(refused, tmp_path):
    Image.new("1", (9000, 8000)).save(tmp_path / "wide.png")
    tifffile.memmap(tmp_path / "wide.tif", shape=(9000, 8000), dtype="float32")
    np.lib.format.open_memmap(tmp_path / "wide.npy", "w+", np.float32, (9000, 8000))
    message = refused(
        "prepare",
        *(
            "--source",
            tmp_path,
            "--target",
            tmp_path,
            "--pairs",
            "none",
            "--out",
            tmp_path / "d.h5",
        ),
    )
    assert "exceed the limit of 64,000,000" in message
    assert all(f"wide.{suffix}" in message for suffix in ("png", "tif", "npy"))


def test_neighbouring_frames_can_be_split_in_runs(folder, blocks, tmp_path):
    frames = folder("video", blocks(60, 8, 8))
    store = bridgecore.prepare(frames, frames, pairs="name", group=6, out=tmp_path / "d.h5")
    runs = store.splits["target"].reshape(10, 6)
    assert (runs == runs[:, :1]).all()
    assert set(runs[:, 0]) == set(Split)
