import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import bridgecore
from bridgecore.codecs import Blocks, Codecs, MultiView, Slices, VoxelAutoencoder, Wavelet
from bridgecore.codecs.pretrained import FrozenCodec
from bridgecore.data.options import Preparation
from bridgecore.data.prepare import prepare
from bridgecore.data.store import open_store
from bridgecore.data.supervision import reveal
from bridgecore.losses.latent import info_nce
from bridgecore.modalities.base import Mixed
from bridgecore.modalities.domains import Direction, Domain, Task
from bridgecore.networks.base import Ports
from bridgecore.networks.dtdit import DTDiT
from bridgecore.networks.layers import convolution
from bridgecore.recipes import methods, resolve
from bridgecore.recipes.launch import train
from bridgecore.training.callbacks import OnStep
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Trainer


def codecs_for(codecs, source, target, *units):
    task = Task({"source": source, "target": target}, *units)
    return codecs.create(task, task.windows(256))


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.fixture
def store(array, tmp_path):
    def make(source, target, **options):
        prepare(
            Preparation(array("s", source), array("t", target), "rows", **options),
            tmp_path / "d.h5",
        )
        return tmp_path / "d.h5"

    return make


@pytest.fixture
def trainer(store, solids):
    def make(method, **overrides):
        data = reveal(open_store(store(*solids(40, 16, 16))), 0.5)
        recipe = resolve(Request(method, overrides=overrides | {"batch": 4}), data)
        return Trainer(recipe, data, 0, torch.device("cpu"))

    return make


@given(
    st.integers(5, 13),
    st.integers(5, 13),
    st.sampled_from([Blocks(3), Wavelet(), Slices()]),
    st.booleans(),
)
def test_lossless_codecs_lose_nothing_and_keep_the_range(height, width, design, volume):
    volume = "image" not in design.takes or (volume and "voxels" in design.takes)
    values = np.random.default_rng(0).integers(256, size=(2, height, width, 3), dtype=np.uint8)
    values = np.resize(values, (2, height, height, height)) > 127 if volume else values
    domain, units = Domain.of(values), [] if volume else [(1, 1)] * 2
    codec = codecs_for(Codecs(design, design), domain, domain, *units)["target"]
    latents = codec.encode(codec.read(values))
    assert latents.shape == (2, codec.space.channels, *codec.space.size)
    assert latents.abs().max() <= 1
    np.testing.assert_array_equal(
        codec.write(codec.decode(latents, domain.size), domain.size), values
    )


def test_the_published_parts_have_the_published_sizes():
    views, voxels = Domain("uint8", (4, 224, 224, 3)), Domain("bool", (32, 32, 32))
    with torch.device("meta"):
        codecs = codecs_for(Codecs(MultiView(), VoxelAutoencoder()), views, voxels)
        denoiser = DTDiT().create(Ports(256, 256, (4, 4, 4), (4, 4, 4)))
    assert codecs["source"].dense.weight.shape == (16_384, 16_384)
    assert codecs["target"].space == (256, (4, 4, 4))
    assert count(denoiser) == pytest.approx(13.8e6, rel=0.02)
    used = count(denoiser) + count(codecs["target"]) + count(codecs["source"])
    assert used - count(codecs["source"].decoder) == pytest.approx(289e6, rel=0.005)


def test_info_nce_is_the_symmetric_cross_entropy():
    one, other = torch.randn(2, 6, 3, 2, generator=torch.Generator().manual_seed(0))
    logits = torch.cosine_similarity(one.flatten(1)[:, None], other.flatten(1), dim=2) / 0.07
    both = [torch.nn.functional.cross_entropy(x, torch.arange(6)) for x in (logits, logits.T)]
    torch.testing.assert_close(info_nce(one, other, 0.07).mean(), sum(both) / 2)


@pytest.mark.parametrize(
    ("method", "term", "direction", "reached"),
    [
        ("lddbm", "bridge", "FORWARD", "bridges.target"),
        ("lddbm", "codecs", "FORWARD", "bridges.target source.in target.in target.out"),
        ("sdb", "marginal", "FORWARD", "bridges.target"),
        ("sdb", "cycle", "FORWARD", "bridges.source bridges.target"),
        ("sdb", "codecs", "REVERSE", "source.in source.out"),
        ("paired", "pairs", "FORWARD", "bridges.target source.in"),
        ("paired", "pairs", "REVERSE", "bridges.source source.out"),
    ],
)
def test_which_parts_each_term_trains(trainer, method, term, direction, reached):
    """No bridge loss may reach the encoder of its own target, which would reward collapse."""
    trainer, found = trainer(method), set()
    step, way, term = trainer.context(), Direction[direction], trainer.recipe.active_terms[term]
    term.objective.loss(step, way, term.coupling.draw(step, way, term.batch)).mean().backward()
    for name, parameter in trainer.translator.named_parameters():
        group, side, part, *_ = name.split(".")
        if parameter.grad is not None:
            half = "out" if part == "decoder" else "in"
            found.add(f"bridges.{side}" if group == "bridges" else f"{side}.{half}")
    assert found == set(reached.split())


def test_phases_alternate(trainer):
    trainer, moved = trainer("lddbm", phases=["bridge", "bridge", "codecs"]), []
    weight = trainer.translator.codec("target").encoder[0].weight
    for _ in range(6):
        before = weight.clone()
        trainer.step()
        moved.append(not weight.equal(before))
    assert moved == [False, False, True] * 2


def test_pretraining_trains_the_codec_alone_and_then_freezes_it(store, blocks, tmp_path):
    states = []

    def watch(trainer):
        parts = trainer.translator.codecs, trainer.translator.bridges
        states.append([sum(float(p.detach().sum()) for p in each.parameters()) for each in parts])

    data = store(*[blocks(20, 16, 16)] * 2)
    overrides = {"codec": "autoencoder", "directions": "forward"}
    train(data, tmp_path / "run", Request("ddbm", steps=10, overrides=overrides), [OnStep(watch)])
    saved, last = (load_file(tmp_path / f"run/{name}.safetensors") for name in ("best", "last"))
    del saved["seen"]  # hashes of the pairs, and no weight
    assert all(t.equal(last[f"average.{name}"]) for name, t in saved.items())
    assert (np.diff(states, axis=0) != 0).tolist() == [[True, False]] * 3 + [[False, True]] * 6
    assert bridgecore.load(tmp_path / "run").translate(blocks(1, 37, 53)).shape == (1, 37, 53, 3)


def test_collapse_is_noticed(trainer):
    trainer = trainer("lddbm")
    trainer.validate()
    assert "collapse" not in trainer.progress.notes
    trainer.average.codec("source").dense.weight.zero_()
    trainer.memory.clear()
    trainer.validate()
    assert "source latents have collapsed" in trainer.progress.notes["collapse"]
    assert trainer.progress.history[-1]["diversity/source"] < 1e-6


@pytest.mark.parametrize("method", methods())
def test_every_method_trains_or_names_one_that_fits(store, solids, cli, refused, tmp_path, method):
    views, grids = solids(12, 10, 20)
    command = ("train", store(views, grids), "--out", tmp_path / "run", "--method", method)
    if not Mixed().is_among(methods()[method].takes):
        assert "use --method auto" in refused(*command)
        return
    cli(*command, "--steps", 4, "--set", "batch=2", "--set", "solver.steps=2")
    model = bridgecore.load(tmp_path / "run")
    for given_, wanted, reverse in ((views, grids, False), (grids, views, True)):
        outputs = model.translate(given_, reverse=reverse)
        assert (outputs.shape, outputs.dtype) == (wanted.shape, wanted.dtype)


@pytest.mark.parametrize("kinds", ["image voxels", "voxels voxels", "views image", "vector views"])
def test_any_two_kinds_are_bridged(store, solids, blocks, cli, tmp_path, kinds):
    views, grids = solids(30, 9, 20)
    data = {
        "image": blocks(30, 18, 27),
        "voxels": grids,
        "views": views,
        "vector": views[:, 0, 10, :, 0],
    }
    source, target = (data[kind] for kind in kinds.split())
    source = solids(30, 14)[1] if kinds == "voxels voxels" else source
    cli("train", store(source, target), "--out", tmp_path / "run", "--rho", 0.5, "--steps", 2)
    assert bridgecore.load(tmp_path / "run").translate(source[0]).shape == target.shape[1:]
    assert "the best control" in cli("report", tmp_path / "run")
    assert "mean target" in cli("evaluate", tmp_path / "run", tmp_path / "d.h5", "--reverse")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("codecs.source=autoencoder", "--set codec=NAME sets both"),
        ("codec=voxel", "does not take this source"),
        ("codec=autoencodr", "did you mean 'autoencoder'"),
    ],
)
def test_codecs_that_do_not_fit_are_refused(store, blocks, refused, tmp_path, setting, message):
    assert message in refused(
        "train", store(*[blocks(4)] * 2), "--out", tmp_path / "run", "--set", setting
    )


def test_a_pretrained_codec_encodes_once_and_travels_with_the_model(
    store, blocks, cli, tmp_path, monkeypatch
):
    diffusers = pytest.importorskip("diffusers")
    torch.manual_seed(0)
    down, up = ("DownEncoderBlock2D",) * 2, ("UpDecoderBlock2D",) * 2
    network = diffusers.AutoencoderKL(3, 3, down, up, (8, 8), norm_num_groups=4).eval()
    network.save_pretrained(tmp_path / "vae")
    seen, read = [], FrozenCodec.read

    def counted(codec, samples):
        seen.extend(sample.tobytes() for sample in samples)
        return read(codec, samples)

    monkeypatch.setattr(FrozenCodec, "read", counted)
    pictures = blocks(20, 16, 16)
    data = store(pictures, pictures, source_size=8)
    wanted = Request(
        rho=0.5, steps=10, overrides={"codec": "pretrained", "codec.model": str(tmp_path / "vae")}
    )
    train(data, tmp_path / "run", wanted)
    train(data, tmp_path / "other", replace(wanted, seed=1))
    assert 0 < len(seen) == len(set(seen))
    assert not any("frozen" in name for name in load_file(tmp_path / "run/last.safetensors"))

    torch.save(network.state_dict(), tmp_path / "vae/diffusion_pytorch_model.bin")
    (tmp_path / "vae/diffusion_pytorch_model.safetensors").unlink()
    shutil.move(tmp_path / "vae", tmp_path / "pickled")
    monkeypatch.setattr("bridgecore.codecs.pretrained._load", None)
    model = bridgecore.load(tmp_path / "run")
    assert model.translate(blocks(1, 9, 11)[0]).shape == (16, 16, 3)  # Resized as in `prepare`.
    assert model.translate(blocks(1, 9, 11)[0], size="none").shape == (18, 22, 3)
    with torch.no_grad():
        expected = network(torch.tensor(pictures).movedim(-1, 1) / 127.5 - 1).sample.movedim(1, -1)
    expected = (127.5 * expected.clamp(-1, 1) + 127.5).numpy()
    np.testing.assert_allclose(model.reconstruct(pictures, "target"), expected, atol=0.6)
    assert "codec's ceiling" in cli("evaluate", tmp_path / "run", data)

    monkeypatch.undo()
    pickled = wanted.overrides | {"codec.model": str(tmp_path / "pickled")}
    with pytest.raises(bridgecore.BridgecoreError, match="cannot be loaded"):
        train(data, tmp_path / "third", Request(overrides=pickled))


@pytest.mark.parametrize("resolution", [8, 16, 32])
def test_bfloat16_gradients_are_right_on_small_grids(resolution):
    torch.manual_seed(0)
    domain = Domain("bool", (resolution,) * 3)
    codec = codecs_for(Codecs(*[VoxelAutoencoder(16, light=True)] * 2), domain, domain)["target"]
    layer, grids = convolution(3, 64, 64, 3), torch.randn(16, 1, *domain.shape).sign()
    weights, gradients = [p for p in (*codec.parameters(), layer.weight) if p.ndim > 1], []
    for fast in (False, True):
        with torch.autocast("cpu", enabled=fast):
            loss = (codec.decode(layer(codec.encode(grids)), domain.shape) * grids).sum()
        gradients.append(torch.autograd.grad(loss, weights))
    for exact, fast in zip(*gradients, strict=True):
        assert (fast - exact).norm() < 0.1 * exact.norm()
