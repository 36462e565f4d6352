"""Writes one direction of a model as an ONNX graph, from stored values to stored values."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bridgecore.codecs.base import Codec
from bridgecore.data.domains import Direction, Domain
from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic
from bridgecore.model.model import Model
from bridgecore.networks.base import Given

#: The largest difference from PyTorch, as a share of the outputs' range. One 8-bit level is 0.004.
AGREEMENT = 0.005


class _Graph(nn.Module):
    """Takes one sample of each input, then noise if the sampler draws any."""

    def __init__(self, model: Model, direction: Direction, steps: int) -> None:
        super().__init__()
        self.translator, self.direction, self.steps = model.translator, direction, steps
        self.sides = model.task.inputs(direction)
        self.drawn = 0

    def forward(self, *inputs: Tensor) -> Tensor:
        translator, self.drawn = self.translator, 0

        def noise(like: Tensor) -> Tensor:
            start, self.drawn = self.drawn, self.drawn + like.numel()
            given = inputs[len(self.sides) :]
            return (
                given[0][start : self.drawn].view(like.shape) if given else torch.zeros_like(like)
            )

        codecs = [translator.codec(side) for side in self.sides]
        given = Given(*(_read(codec, each) for codec, each in zip(codecs, inputs, strict=False)))
        solver, end = translator.blueprint.solver, translator.codec(self.direction.end)
        data = translator.sample(self.direction, given, solver, self.steps, noise)
        data = translator.finish(self.direction.end, data, tuple(data.shape[2:]), self.steps, noise)
        values = end.scaling.restored(data)
        if end.domain.fan:
            inside = torch.from_numpy(end.domain.fan.inside(tuple(data.shape[2:])))
            values = values * inside.view(*inside.shape, *[1] * len(end.domain.tail))
        return values.float()


def _read(codec: Codec, values: Tensor) -> Tensor:
    return codec.read(values * (values != 65535) if codec.domain.depth else values.clone())


def export(
    model: Model, out: Path, direction: Direction, steps: int, size: tuple[int, ...] | None
) -> tuple[dict[str, tuple[int, ...]], float]:
    """Returns the inputs' shapes, and the largest difference from PyTorch on a fresh input."""
    import onnxruntime
    from torch.fx.experimental.proxy_tensor import make_fx

    plan, sides = model.translator.blueprint, model.task.inputs(direction)
    model.check_guide(direction, len(sides) > 1)
    if plan.codecs.frozen:
        raise BridgecoreError("a model with a pretrained codec cannot be exported")
    if size and (model.task.kind != "image" or plan.whole):
        raise BridgecoreError("--size: this model takes only the size that it was trained on")
    size = size or plan.windows[direction.start]
    if plan.overview and min(size) > plan.overview * min(plan.windows[direction.start]):
        raise BridgecoreError("--size: frames this large need a second pass, which is not exported")
    graph, rng = _Graph(model, direction, steps).cpu(), np.random.default_rng(0)

    def example() -> dict[str, Tensor]:
        values = {side: _example(model.translator.codec(side), size, rng) for side in sides}
        graph(*values.values())
        if graph.drawn:
            values["noise"] = torch.from_numpy(rng.standard_normal(graph.drawn, np.float32))
        return values

    inputs = example()
    # Tracing on real values unrolls the sampler, whose branches depend only on its times.
    traced = make_fx(graph, _error_on_data_dependent_ops=False)(*inputs.values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with atomic(out) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            *(traced.eval(), tuple(inputs.values()), draft),
            input_names=list(inputs),
            output_names=["output"],
            external_data=False,
            verbose=False,
        )
        session, inputs = onnxruntime.InferenceSession(draft), example()
        used = {each.name: inputs[each.name].numpy() for each in session.get_inputs()}
        ours, theirs = graph(*inputs.values()).numpy(), session.run(None, used)[0]
        gaps = np.abs(ours - theirs) / max(float(np.ptp(ours)), float(np.abs(ours).max()), 1e-12)
        # A voxel on the threshold may fall either way.
        voxels = model.task.domains[direction.end].kind == "voxels"
        if not (gap := float(gaps.mean() if voxels else gaps.max())) <= AGREEMENT:
            raise BridgecoreError(f"{out}: not written; it differs from PyTorch by {gap:.1%}")
    return {name: values.shape for name, values in used.items()}, gap


def _example(codec: Codec, size: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    domain: Domain = codec.domain
    scaled = torch.from_numpy(rng.uniform(-1, 1, (1, domain.channels, *size)).astype(np.float32))
    return torch.from_numpy(codec.scaling.write(scaled).astype(np.float32))
