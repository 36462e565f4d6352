"""The contract that every kind of data fulfils. Importing it costs no PyTorch."""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.settings import Choice

if TYPE_CHECKING:
    from torch import Tensor

    from bridgecore.data.samples import Samples
    from bridgecore.modalities.domains import Domain, Task

#: A part's settings as plain data, such as `{"name": "unet", "width": 64}`, or the part itself.
Settings = Any
MOST_VALUES = 2**22


class Modality(Choice, module="modalities"):
    """A kind of data. A sample has `axes` axes, and then perhaps one of channels.

    The defaults suit samples of one size that are read whole, so a subclass needs only `axes` and
    `noun`. Where both sides are of one modality, it is also the task's, and then decides the
    windows, the network and the batch.
    """

    axes: ClassVar[int]
    #: What messages call several samples.
    noun: ClassVar[str]
    #: Whether samples that it `holds` are taken for it without `--modality`.
    automatic: ClassVar[bool] = False

    #: Each channel is a column with units of its own. It is then standardised, where other
    #: channels have their range mapped to [−1, 1], and an estimate is fitted before the bridge.
    tabular: ClassVar[bool] = False
    #: The last two axes are a picture's, which may be resized and is scored against a peak.
    pictorial: ClassVar[bool] = False
    #: Samples may have any size: training takes windows, and translation tiles.
    windowed: ClassVar[bool] = False
    #: The first axis is a set, whose count and order are free. A folder is one sample.
    unordered: ClassVar[bool] = False
    #: Values are occupancies: true or false.
    binary: ClassVar[bool] = False
    #: Whether a bridge can join two sides of it without latents.
    direct: ClassVar[bool] = True
    #: The axis along which training may flip a pair. The network is told when it does.
    mirror_axis: ClassVar[int | None] = None

    #: The metrics that `evaluate` gives, those that `score` gives, and those on request alone.
    metrics: ClassVar[tuple[str, ...]] = ("l1", "mse", "swd")
    score_metrics: ClassVar[tuple[str, ...]] = ("l1", "mse")
    extra_metrics: ClassVar[tuple[str, ...]] = ("mmd2",)
    #: The metric by which single samples are compared.
    error: ClassVar[str] = "mse"
    #: The codec that learns its latents, for methods that need those.
    autoencoder: ClassVar[str] = "lift"
    #: Validation's credit for variety. Over many values, it cannot tell varied detail from noise.
    variety: ClassVar[float] = 0.5
    #: The assumed deviation of a target from its source, where no pair shows it.
    unpaired_spread: ClassVar[float] = 0.5
    #: A batch for measuring is filled up to this many samples, by repeating them.
    probe_size: ClassVar[int] = 16

    def holds(self, dtype: str, shape: tuple[int, ...]) -> bool:
        """Whether one sample of this type and shape can be of this modality."""
        return len(shape) - self.axes in (0, 1)

    def check(self, dtype: str, shape: tuple[int, ...]) -> None:
        """Raise `BridgecoreError` for a sample that it holds, but that is beyond its limits."""
        if (count := math.prod(shape)) > MOST_VALUES:
            raise BridgecoreError(f"{count:,} values a sample exceed the limit of {MOST_VALUES:,}")

    def is_among(self, names: Iterable[str] | None) -> bool:
        """Whether a part that takes these modalities takes this one. None stands for all."""
        own = {vars(each).get("name") for each in type(self).__mro__}
        return names is None or bool(own & set(names))

    def describe(self, domain: "Domain") -> str:
        """Its samples in words, without their size."""
        count = domain.channels
        return f"{domain.dtype} {self.noun} with {count} channel{'s' * (count > 1)}"

    def describe_size(self, size: tuple[int, ...]) -> str:
        """Empty if `describe` says it."""
        return "×".join(map(str, size[::-1]))

    def is_single(self, shape: tuple[int, ...], domain: "Domain", channels_first: bool) -> bool:
        """Whether a caller's array is one sample, rather than a batch."""
        return len(shape) == len(domain.shape)

    def filled(self, values: "Tensor", gaps: "Tensor") -> "Tensor":
        """Scaled (B, C, *size) values with something plausible in their gaps."""
        return values.masked_fill(gaps, 0)

    def draw(self, samples: "Samples", rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """These rows as one training batch, where they are read whole."""
        return samples.take(rows)

    def windows(self, task: "Task", crop: int) -> dict[str, tuple[int, ...]]:
        """Per side, the size of the samples that training sees."""
        return {side: domain.size for side, domain in task.domains.items()}

    def cells(self, domain: "Domain") -> int:
        """Beside another modality: the cells a side of a grid of its blocks, onto which the other
        is lifted. With 0 it has no such grid, and is lifted itself."""
        return 0

    def network(self, channels: int, size: tuple[int, ...], plain: bool, gpu: bool) -> Settings:
        """The default network for states of this shape. `plain` says that those are no latents."""
        axes = len(size)
        width = max(128 if gpu else 64, 2 * channels if plain else min(channels, 256))
        # The largest block that leaves a picture 16 cells across, or a volume 8, and fits in the
        # first level.
        cells = 8 if axes == 3 else 16
        patch = next(
            (p for p in (4, 2) if max(size) >= cells * p and channels * p**axes <= width), 1
        )
        unet = {"name": "unet", "patch": patch, "width": width}
        if gpu:
            return unet | {"multipliers": (1, 2, 2, 3), "depth": 2}
        return unet | {"width": 48} if axes == 3 else unet

    def batch(self, gpu: bool) -> int:
        """The default count of samples a step."""
        return 32 if gpu else 12

    def has_identity(self, given: "Domain", wanted: "Domain") -> bool:
        """Whether the input itself can stand as a control for the output."""
        return given.channels == wanted.channels

    def average(self, mean: np.ndarray, known: Callable[[], np.ndarray]) -> np.ndarray:
        """The best constant output, from the mean of the samples that `known` reads."""
        return mean

    def preview(self, values: np.ndarray) -> np.ndarray:
        """One (*size, C) sample as an (H, W, C) picture. Both run from 0 to 1."""
        return np.resize(values / 2 + 0.25, (*[math.ceil(values.size**0.5)] * 2, 1))


class Mixed(Modality):
    """The modality of a task whose sides are joined through latents. No sample has it."""

    name = "mixed"

    def batch(self, gpu: bool) -> int:
        return 128 if gpu else 16

    def has_identity(self, given: "Domain", wanted: "Domain") -> bool:
        return (given.dtype, given.shape) == (wanted.dtype, wanted.shape)
