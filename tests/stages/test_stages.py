"""The faces and depth stages."""

import numpy as np
import pytest
from PIL import Image

import bridgecore
from bridgecore import BridgecoreError
from bridgecore.data.preparers import Paths
from bridgecore.data.splits import Split
from bridgecore.formats import read_picture
from stages.preparers import Depth, Faces


def test_faces_are_read_as_downloaded_and_split_by_person(folder, blocks, tmp_path):
    names = [f"images1024x1024/{n // 10:02}000/{n:05}.png" for n in range(40)]
    train = folder("ffhq", blocks(41, 50, 44), [*names, "ffhq-teaser.png"])
    (train / "identity.txt").write_text("".join(f"{n:05}.png {n // 4}\n" for n in range(40)))
    test = folder(
        "celeba", blocks(3, seed=1), ["CelebA-HQ-img/0.jpg", "CelebA-HQ-img/1.jpg", "masks/0.png"]
    )
    store = Faces(32, 4).write(Paths(train, test), tmp_path / "data.h5")
    splits = store.splits["target"]
    assert np.bincount(splits).tolist() == [36, 4, 2]
    assert (splits[:40].reshape(10, 4) == splits[:40:4, None]).all()
    expected = (
        Image.open(train / names[0]).crop((0, 3, 44, 47)).resize((4, 4), Image.Resampling.BICUBIC)
    )
    np.testing.assert_array_equal(store.samples["source"][0], expected)


@pytest.mark.parametrize(
    "layout", [("{}.depth.png", "{}.color.jpg"), ("depth/{}.png", "rgb/{}.jpg")]
)
def test_missing_depth_is_never_blended_in(folder, blocks, cli, tmp_path, layout):
    depths = (1000 + np.arange(30, dtype=np.uint16))[:, None, None].repeat(32, 1).repeat(48, 2)
    depths[:, ::3, ::2], depths[:, 1::3, ::4], depths[:, :8] = 0, 65535, 65535
    for pictures, pattern in zip((depths, blocks(30, 32, 48)), layout, strict=True):
        root = folder("scene", pictures, [pattern.format(n) for n in range(30)])
    preparer = Depth(*(pattern.format("*") for pattern in layout), size=8)
    store = preparer.write(Paths(root, root), tmp_path / "data.h5")
    assert store.samples["source"][7].tolist() == [[0] * 8] * 2 + [[1007] * 8] * 6
    blocks_of_five = store.splits["source"].reshape(6, 5)
    assert (blocks_of_five == blocks_of_five[:, :1]).all()
    assert Split.TEST in blocks_of_five
    cli("train", tmp_path / "data.h5", "--out", tmp_path / "run", "--steps", 3)
    model = bridgecore.load(tmp_path / "run")
    np.testing.assert_array_equal(
        *(model.translate(d, steps=1) for d in (depths[0], depths[0] % 65535))
    )
    cli(
        "translate",
        tmp_path / "run",
        root / layout[0].format(7),
        "--size",
        8,
        "--out",
        tmp_path / "o.png",
    )
    np.testing.assert_array_equal(
        read_picture(tmp_path / "o.png"), model.translate(store.samples["source"][7])
    )
    with pytest.raises(BridgecoreError, match="no file like"):
        Depth("*.d.png").write(Paths(root, root), tmp_path / "other.h5")
