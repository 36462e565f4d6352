"""Writes one direction of a model as an ONNX graph, from stored values to stored values."""

import logging
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bridgecore.codecs.scaling import Scaling
from bridgecore.data.resizing import nearest, weights
from bridgecore.errors import BridgecoreError
from bridgecore.missing import is_missing
from bridgecore.modalities.domains import cast
from bridgecore.model.inputs import Translation
from bridgecore.model.model import Model
from bridgecore.networks.base import Given
from bridgecore.outputs import Outputs
from bridgecore.pixels import gaussian

#: The largest difference from PyTorch, as a share of the outputs' range. One 8-bit level is 0.004.
AGREEMENT = 0.005
#: Values this many deviations from 0 need double precision.
MOST_OFFSET = 1e3


class _Graph(nn.Module):
    """Takes one sample of each input, then noise if the sampler draws any."""

    def __init__(self, model: Model, asked: Translation) -> None:
        super().__init__()
        self.translator, self.asked, self.steps = model.translator, asked, asked.steps or 1
        self.preprocessings = {
            s: model.preprocessing(s, asked) for s in model.task.inputs(asked.direction)
        }
        self.drawn = 0

    def forward(self, *inputs: Tensor) -> Tensor:
        translator, way, self.drawn = self.translator, self.asked.direction, 0

        def noise(like: Tensor) -> Tensor:
            start, self.drawn = self.drawn, self.drawn + like.numel()
            given = inputs[len(self.preprocessings) :]
            return (
                given[0][start : self.drawn].view(like.shape) if given else torch.zeros_like(like)
            )

        stored = dict(
            zip(self.preprocessings, map(self._taken_in, self.preprocessings, inputs), strict=True)
        )
        scalings = {side: translator.codec(side).scaling for side in stored}
        given = Given(
            *(scalings[s].read(v.clone(), _may_lack(scalings[s])) for s, v in stored.items())
        )
        solver, end = translator.spec.solver, translator.codec(way.end)
        data = translator.sample(way, given, solver, self.steps, noise)
        data = translator.finish(way.end, data, size := tuple(data.shape[2:]), self.steps, noise)
        values = _as_stored(end.scaling.restored(data), end.scaling)
        tail = [1] * len(end.domain.tail)
        if end.domain.sensor:
            values = values * torch.from_numpy(end.domain.sensor.inside(size)).view(*size, *tail)
        code = end.scaling.marker
        if (
            code is not None
            and translator.task.modality.windowed
            and _may_lack(scalings[way.start])
        ):
            gaps = scalings[way.start].gaps(stored[way.start]).float().amin(1) > 0
            rows, columns = map(nearest, gaps.shape[1:], size)
            values = values.masked_fill(gaps[:, rows][:, :, columns].view(1, *size, *tail), code)
        return (values.movedim(-1, -3) if end.domain.channels_first else values).to(
            _type(end.scaling)
        )

    def _taken_in(self, side: str, values: Tensor) -> Tensor:
        """What `Preprocessing` does, with resizing as products of matrices."""
        preprocessing, scaling = self.preprocessings[side], self.translator.codec(side).scaling
        domain = scaling.domain
        values = values.movedim(-3, -1) if domain.channels_first else values
        if not domain.modality.pictorial:
            return values
        planes = (values if domain.tail else values[..., None]).movedim(-1, -3)
        top, left, height, width = preprocessing.area(*planes.shape[-2:])
        planes = planes[..., top : top + height, left : left + width]
        if preprocessing.size and (height, width) != (preprocessing.size, preprocessing.size):
            gaps = is_missing(planes, scaling.nodata)
            kernel = "nearest" if preprocessing.classes else "box" if domain.gaps else "bicubic"
            down, across = (
                planes.new_tensor(weights(n, preprocessing.size, kernel)) for n in (height, width)
            )
            sums, cover = (
                down @ e @ across.T for e in (planes.masked_fill(gaps, 0), (~gaps).to(planes))
            )
            planes = _as_stored(sums / cover.clamp(min=0.5), scaling).masked_fill(
                cover < 0.5, torch.nan
            )
        planes = planes.movedim(-3, -1)
        return planes if domain.tail else planes[..., 0]


def _may_lack(scaling: Scaling) -> bool:
    return scaling.marker is not None or scaling.domain.modality.tabular


def _as_stored(values: Tensor, scaling: Scaling) -> Tensor:
    """What `Scaling.write` makes of them, but as floats."""
    if (dtype := np.dtype(scaling.domain.dtype)).kind not in "iu":
        return (values > 0.5).to(values) if dtype.kind == "b" else values
    limits = np.iinfo(dtype)
    values = values.round().clamp(float(limits.min), float(limits.max))
    for code in scaling.nodata:
        values = values.masked_fill(values == code, code + (1 if code < limits.max else -1))
    return values


def _type(scaling: Scaling) -> torch.dtype:
    """Single precision, unless that would lose the data's detail or range."""
    sizes, scale = scaling.centre.abs() + scaling.scale, scaling.scale
    lost = (scale > 0) & ((sizes > MOST_OFFSET * scale) | (sizes > 1e30) | (scale < 1e-30))
    wide = scaling.working == torch.float64 and scaling.domain.dtype != "float32"
    return torch.float64 if wide and lost.any() else torch.float32


def export(
    model: Model, out: Path, asked: Translation, size: tuple[int, ...] | None, own: Outputs
) -> tuple[dict[str, np.ndarray], float]:
    """Returns an example of each input, and the largest difference from `translate` on those."""
    import onnxruntime
    from torch.fx.experimental.proxy_tensor import make_fx

    way, spec = asked.direction, model.translator.spec
    sides, start = model.task.inputs(way), model.task.domains[way.start]
    model.check_guide(way, len(sides) > 1)
    own.check(out)
    if spec.codecs.frozen:
        raise BridgecoreError("a model with a pretrained codec cannot be exported")
    if size and not start.square and (not model.task.modality.windowed or spec.whole):
        raise BridgecoreError("--size: this model takes only the size that it was trained on")
    if not size:
        size = start.size if start.square else spec.windows[way.start]
        asked = replace(asked, half=asked.half or "none")
        size = size if asked.half == "none" else (*size[:-1], 2 * size[-1])
    size = (*start.size[:-2], *size) if start.modality.unordered and len(size) == 2 else size
    seen = [start.square] if start.square else size
    if spec.overview and min(seen) > spec.overview * min(spec.windows[way.start]):
        raise BridgecoreError("--size: frames this large need a second pass, which is not exported")
    graph, rng = _Graph(model, asked).cpu(), np.random.default_rng(0)

    def example() -> dict[str, Tensor]:
        values = {side: _example(model.translator.codec(side).scaling, size, rng) for side in sides}
        if "guide" in values and graph.preprocessings["source"].half:
            values["guide"] = _example(
                model.translator.codec("guide").scaling, (size[0], size[1] // 2), rng
            )
        graph(*values.values())
        if graph.drawn:
            values["noise"] = torch.from_numpy(rng.standard_normal(graph.drawn, np.float32))
        return values

    inputs = example()
    # Tracing on real values unrolls the sampler, whose branches depend only on its times.
    traced = make_fx(graph, _error_on_data_dependent_ops=False)(*inputs.values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with own.file(out) as draft, warnings.catch_warnings():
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
        theirs, end = session.run(None, used)[0], model.task.domains[way.end]
        ours = graph(*inputs.values()).numpy()
        if not graph.drawn:  # otherwise `translate` would draw other noise
            source, *guide = (cast(inputs[s].numpy(), model.task.domains[s].dtype) for s in sides)
            options = {"steps": asked.steps, "reverse": asked.reverse, "half": asked.half}
            hint = next(iter(guide), None)
            ours = model.translate(source, guide=hint, allow_unlike=True, **options).reshape(
                theirs.shape
            )
        ours, theirs = (np.nan_to_num(each.astype(float)) for each in (ours, theirs))
        # Either may round the other way, and a truth value on its threshold may fall either way.
        gaps = (np.abs(ours - theirs) - (np.dtype(end.dtype).kind in "iu")).clip(0)
        span = 2 * float(model.translator.codec(way.end).scaling.scale.max())
        gaps /= max(float(np.ptp(ours)), span, 1e-300)
        rough = end.dtype == "bool" or (start.square and size[-2:] != start.size[-2:])
        if not (gap := float(gaps.mean() if rough else gaps.max())) <= AGREEMENT:
            raise BridgecoreError(f"{out}: not written; it differs from PyTorch by {gap:.1%}")
    return used, gap


def _example(scaling: Scaling, size: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    domain = scaling.domain
    scaled = torch.from_numpy(rng.uniform(-1, 1, (1, domain.channels, *size)).astype(np.float32))
    if domain.modality.pictorial:  # smooth, as real ones are
        scaled = gaussian(scaled.flatten(1, -3), 2).view(scaled.shape) * 3
    values = torch.from_numpy(scaling.write(scaled).astype(np.float64)).to(_type(scaling))
    return values.movedim(-1, -3).contiguous() if domain.channels_first else values
