"""A trained model, as users hold it."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bridgecore import migrations
from bridgecore.bridges.noise import SampleNoise
from bridgecore.codecs.pretrained import Backbone, FrozenCodec
from bridgecore.data.preprocessing import Preprocessing
from bridgecore.data.resizing import holes
from bridgecore.data.samples import runs
from bridgecore.devices import has_fast_bf16, pick_device
from bridgecore.errors import BridgecoreError
from bridgecore.estimates.pictures.ensemble import PRETRAINED
from bridgecore.estimates.storage import pack, unpack
from bridgecore.files import existing
from bridgecore.missing import is_missing
from bridgecore.modalities.domains import Direction
from bridgecore.model.frames import TILE, Frames
from bridgecore.model.inputs import InputCheck, Translation, UnlikeWarning, as_batch, checked
from bridgecore.model.tensors import read_tensors, write_tensors
from bridgecore.model.translator import ModelSpec, Translator
from bridgecore.networks.base import Given
from bridgecore.networks.dino import Dino
from bridgecore.settings import build, describe
from bridgecore.stamps import Format

FILE = "best.safetensors"
FORMAT = Format("model", 3, 3)
MOST_OUTPUT_PIXELS = 128_000_000
#: Values per batch. A CPU is fastest when a batch's activations stay in its cache.
BATCH_VALUES = {"cpu": 2**19, "cuda": 2**24}
BATCH_ROWS = 4096


class Model:
    """A trained translator. `bridgecore.load` and `bridgecore.train` return one."""

    def __init__(
        self, translator: Translator, lineage: dict[str, Any], seen: Tensor | None = None
    ) -> None:
        self.translator = translator
        #: The `pair_prints` of the pairs that it trained and validated on. Older files have none.
        self.seen = seen
        #: How the model was trained: method, ρ, seed, data hash, budget, hardware.
        self.lineage = lineage
        #: Whether a GPU too translates in single precision, rather than in bfloat16.
        self.exact = False
        self.task = (spec := translator.spec).task
        #: The step count of a draw, for which the caller names none.
        self.draw_steps = len(spec.solver.times(spec.process, spec.solver.steps)) - 1
        self.aim = translator.spec.aim
        #: The step count with the least error. At t = 1, predicted noise gives no mean, and a
        #: dynamic condition shows no guide.
        self.fewest_steps = translator.spec.guide.fewest_steps
        blind = translator.spec.prediction.latest < 1 or self.fewest_steps > 1
        self.mean_steps = self.draw_steps if blind and not translator.estimates else 1
        averages = translator.spec.output == "mean"
        self.default_steps = self.mean_steps if averages else self.draw_steps

    def step_counts(self, wanted: Iterable[int]) -> list[int]:
        """The distinct step counts that these come to."""
        spec = self.translator.spec
        asked = (max(count, self.fewest_steps) for count in wanted)
        return sorted({len(spec.solver.times(spec.process, count)) - 1 for count in asked})

    @classmethod
    def open(cls, path: Path) -> "Model":
        """Read a run folder, or the model file in one."""
        if existing(path).is_dir():
            if not (path / FILE).exists():
                raise BridgecoreError(f"{path}: holds no trained model ({FILE})")
            path = path / FILE
        header, tensors = read_tensors(path, FORMAT)
        adopted: dict[str, Backbone] = {}
        seen = tensors.pop("seen", None)
        try:
            estimates = {
                s: unpack(each, tensors) for s, each in header.get("estimates", {}).items()
            }
            tensors = {name: t for name, t in tensors.items() if not name.startswith("estimate.")}
            translator = Translator(
                build(ModelSpec, migrations.model_spec(header)), None, estimates
            )
            for prefix, backbone in _backbones(translator):
                own = [name for name in tensors if name.startswith(prefix)]
                if own:
                    adopted[prefix] = backbone
                    backbone.adopt({name.removeprefix(prefix): tensors.pop(name) for name in own})
                backbone.network = adopted[prefix].network
            for prefix, dino in _priors(translator, used=False):
                own = [name for name in tensors if name.startswith(prefix)]
                dino.adopt({name.removeprefix(prefix): tensors.pop(name) for name in own})
            translator.load_state_dict(tensors)
            lineage = header["lineage"]
        except (BridgecoreError, LookupError, RuntimeError, TypeError) as error:
            raise BridgecoreError(f"{path}: cannot be rebuilt ({error})") from error
        return cls(translator.to(pick_device()).eval().requires_grad_(False), lineage, seen)

    def save(self, path: Path) -> None:
        header = {"spec": describe(self.translator.spec), "lineage": self.lineage}
        tensors = self.translator.state_dict() | ({} if self.seen is None else {"seen": self.seen})
        for prefix, backbone in _backbones(self.translator):
            tensors |= backbone.network.state_dict(prefix=prefix)
        for prefix, dino in _priors(self.translator, used=True):
            tensors |= {prefix + name: each.half() for name, each in dino.weights.items()}
        estimates = {}
        for side, estimate in self.translator.estimates.items():
            estimates[side], own = pack(estimate, f"estimate.{side}.")
            tensors |= own
        write_tensors(path, FORMAT, header | {"estimates": estimates}, tensors)

    def translate(self, array: Any, *, guide: Any = None, **options: Any) -> Any:
        """Translate a batch, or one sample.

        Args:
            array: (N, *sample) or one sample, in the units and layout of the training data. NaN
                and masked values are missing ones. If it trained on a table, a data frame's
                columns are found by name, and vectors come back as a data frame.
            guide: likewise, if the model was trained with one.
            options: the command's `steps`, `seed`, `reverse`, `samples`, `size`, `half`,
                `channels`, `fill` and `allow_unlike`.

        Returns:
            An output for each input, in the target's units, layout and dtype. With `samples=K`,
            each gets K draws, on a new axis after the batch axis. For vectors, the output is
            otherwise the estimate, unless `steps` is above 1.
        """
        asked = Translation.of(**options)
        self.check_guide(asked.direction, guide is not None)
        start, end = (self.task.domains[side] for side in asked.direction.value)
        index = array.index if start.schema and hasattr(array, "columns") else None
        taken = [
            as_batch(each, self.task.domains[side], self.preprocessing(side, asked))
            for side, each in zip(self.task.inputs(asked.direction), (array, guide), strict=False)
        ]
        outputs = self.laid_out(self.answer([batch for batch, _ in taken], asked), asked.direction)
        if index is not None and end.modality.tabular:
            from bridgecore.model.tables import named  # needs the `tables` extra

            return named(outputs, end, index)
        return outputs[0] if taken[0][1] else outputs

    def preprocessing(self, side: str, asked: Translation) -> Preprocessing:
        return asked.preprocessing(self.translator.codec(side), side == "guide")

    def answer(self, inputs: list[np.ndarray], asked: Translation) -> np.ndarray:
        """`run`, for a caller: inputs are screened, and gaps stay missing."""
        for side, batch in zip(self.task.inputs(asked.direction), inputs, strict=True):
            screen = InputCheck(self.translator.codec(side), f"the {side}'s sample {{}}".format)
            screen.add(np.arange(len(batch)), self.checked(batch, side))
            if note := screen.verdict(asked.allow_unlike):
                warnings.warn(note, UnlikeWarning, stacklevel=3)
        outputs = self.run(inputs, asked.direction, asked.steps, asked.seed, asked.samples)
        return outputs if asked.fill else self.with_holes(outputs, inputs[0], asked.direction)

    def run(
        self,
        inputs: list[np.ndarray],
        direction: Direction,
        steps: int | None = None,
        seed: int = 0,
        samples: int | None = None,
    ) -> np.ndarray:
        """Translate a batch of each input side, as a store holds them. Gaps are predicted too."""
        self.check_guide(direction, len(inputs) > 1)
        steps = steps or (self.default_steps if samples is None else self.draw_steps)
        if steps < self.fewest_steps:
            raise BridgecoreError(
                "a dynamic condition needs 2 steps or more: the first sees no guide"
            )
        inputs = list(map(self.checked, inputs, self.task.inputs(direction)))
        if len({each.shape[: 1 + len(self.task.source_unit)] for each in inputs}) > 1:
            raise BridgecoreError("the guide must match the input in count and size")
        outputs = self._sample(inputs, direction, steps, seed, samples or 1, samples is not None)
        return outputs[:, 0] if samples is None else outputs

    def with_holes(
        self, outputs: np.ndarray, sources: np.ndarray, direction: Direction
    ) -> np.ndarray:
        """Missing wherever a picture's source is, if the target has a way to say so."""
        end = self.translator.codec(direction.end).scaling
        if (
            (code := end.marker) is None
            or not self.task.modality.windowed
            or not is_missing(sources).any()
        ):
            return outputs
        size = self.task.output_size(direction, sources.shape[1:3])
        gaps, tail = holes(sources, size), [1] * len(end.domain.tail)
        shape = (len(gaps), *[1] * (outputs.ndim - 3 - len(tail)), *size, *tail)
        return np.where(gaps.reshape(shape), outputs.dtype.type(code), outputs)

    def laid_out(self, outputs: np.ndarray, direction: Direction) -> np.ndarray:
        """With their channels where the target's arrays had them."""
        first = self.task.domains[direction.end].channels_first
        return np.ascontiguousarray(np.moveaxis(outputs, -1, -3)) if first else outputs

    def check_guide(self, direction: Direction, given: bool) -> None:
        if direction not in self.translator.directions:
            only = direction.opposite.label
            raise BridgecoreError(f"this model was trained in the {only} direction only")
        if given != ("guide" in self.task.inputs(direction)):
            need = (
                "takes no guide in this direction"
                if given
                else "was trained with a guide: give one"
            )
            raise BridgecoreError(f"this model {need}")

    def checked(self, batch: np.ndarray, side: str) -> np.ndarray:
        whole = not self.task.modality.windowed or self.translator.spec.whole
        return checked(batch, self.task.domains[side], side, whole)

    def _sample(
        self,
        inputs: list[np.ndarray],
        direction: Direction,
        steps: int,
        seed: int,
        draws: int,
        several: bool,
    ) -> np.ndarray:
        translator, start = self.translator, self.task.domains[direction.start]
        codec, solver = translator.codec(direction.end), translator.spec.solver
        readers = [translator.codec(side).read for side in self.task.inputs(direction)]
        size = self.task.output_size(direction, inputs[0].shape[1 : 1 + len(start.size)])
        if self.task.modality.windowed and np.prod(size) > MOST_OUTPUT_PIXELS:
            raise BridgecoreError(
                f"the output would be {size[1]}×{size[0]}, above {MOST_OUTPUT_PIXELS:,} pixels"
            )
        outputs = np.empty((len(inputs[0]), draws, *size, *codec.domain.tail), codec.domain.dtype)
        device = codec.scaling.scale.device

        def sample(given: Given, noise: SampleNoise, size: tuple[int, ...]) -> Tensor:
            with self._precision(device):
                data = translator.sample(direction, given, solver, steps, noise, several)
            if not data.isfinite().all():
                raise BridgecoreError("the output overflowed: the input is far outside the data")
            return translator.finish(direction.end, data, size, steps, noise)

        cost = max(outputs[0, 0].size, inputs[0][0].size, BATCH_VALUES[device.type] // BATCH_ROWS)
        for run in runs(np.full((len(outputs), 1), cost), BATCH_VALUES[device.type]):
            parts = [each[run] for each in inputs]
            # The order of views must not change the noise either.
            keys = np.ma.getdata(parts[0])
            keys = np.sort(keys, 1) if start.modality.unordered else keys
            noises = (SampleNoise(keys, seed, draw, device) for draw in range(draws))
            if self.task.modality.windowed:
                frames = Frames(translator, direction, sample, parts, self._precision(device))
                for draw, noise in enumerate(noises):
                    scaled = frames.translate(noise)
                    for top in range(0, size[0], TILE):
                        strip = scaled[:, :, top : top + TILE].to(device)
                        outputs[run, draw, top : top + TILE] = codec.scaling.write(strip)
            else:
                given = Given(*(read(x) for read, x in zip(readers, parts, strict=True)))
                given = translator.guessed(direction, given)
                for draw, noise in enumerate(noises):
                    outputs[run, draw] = codec.scaling.write(sample(given, noise, size))
        if codec.domain.sensor:
            outputs[:, :, ~codec.domain.sensor.inside(size)] = 0
        return outputs

    def _precision(self, device: torch.device) -> torch.autocast:
        """On a CPU, single precision keeps a sample's result the same in any batch."""
        fast = device.type == "cuda" and has_fast_bf16(device) and not self.task.modality.tabular
        return torch.autocast(device.type, torch.bfloat16, fast and not self.exact)

    @torch.no_grad()
    def reconstruct(self, batch: np.ndarray, side: str) -> np.ndarray:
        """Samples through their side's codec and back: the best that a translation can be."""
        codec = self.translator.codec(side)
        size = batch.shape[1 : 1 + len(codec.domain.size)]
        return codec.write(codec.decode(codec.encode(codec.read(batch)), size), size)


def _backbones(translator: Translator) -> list[tuple[str, Backbone]]:
    """Each frozen network, with the prefix of its tensors. Equal networks share one."""
    frozen = (codec for codec in translator.codecs.values() if isinstance(codec, FrozenCodec))
    return [(f"frozen.{codec.design.digest[:16]}.", codec.backbone) for codec in frozen]


def _priors(translator: Translator, used: bool) -> list[tuple[str, Dino]]:
    """Each ensemble's pretrained network, or only those in use, with the prefix of its tensors."""
    ways = [way for way in translator.directions if way.end in translator.ensembles]
    kept = [way for way in ways if not used or PRETRAINED in translator.ensemble(way).used]
    return [(f"prior.{way.end}.", translator.ensemble(way).head.dino) for way in kept]
