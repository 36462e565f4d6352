"""Each metric's name, direction and protocol. A number is never shown without its protocol."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class Metric(NamedTuple):
    title: str
    higher_is_better: bool
    protocol: str
    digits: str = ".4f"
    #: For a metric whose best value is at neither end.
    ideal: float | None = None
    range: tuple[float, float] = (0.0, math.inf)
    #: For a plugin's metric: from outputs and truths, each (B, C, *size), to one value a sample.
    measure: Callable[["Tensor", "Tensor"], "Tensor"] | None = None

    def interval(self, mean: float, half: float) -> tuple[float, float]:
        """Within the values that it can take."""
        least, most = self.range
        return min(max(mean - half, least), mean), max(min(mean + half, most), mean)

    def spread(self, mean: float, half: float | None, digits: str = "") -> str:
        """How an interval is shown beside its mean."""
        if half is None:
            return ""
        low, high = self.interval(mean, half)
        if (low, high) == (mean - half, mean + half):
            return f"±{half:.2g}"
        return f"[{low:{digits or self.digits}}, {high:{digits or self.digits}}]"

    @property
    def arrow(self) -> str:
        if self.ideal is not None:
            return f"→ {self.ideal:g}"
        return "↑" if self.higher_is_better else "↓"

    def merit(self, value: float) -> float:
        """Higher is better."""
        if self.ideal is not None:
            return -abs(value - self.ideal)
        return value if self.higher_is_better else -value


_FRECHET = (
    "Fréchet distance between 2,048 Inception-v3 features of the outputs and of as many truths, at"
    " 299² by bilinear resizing; it falls with the sample count"
)
_SCORE = "Inception score of the outputs, averaged over up to 10 parts of at least 500"
_OTHER = "with torchvision's ImageNet weights, so not comparable with published figures"


_PARTNERS = "among up to 2,000 rows with standardised columns"
METRICS = {
    "psnr": Metric(
        "PSNR",
        True,
        "dB over all channels, per picture, then averaged; at most 100, and 20 above the median;"
        " the error on blank truths is shared among the others",
        ".2f",
    ),
    "ssim": Metric(
        "SSIM",
        True,
        "Gaussian window of 11, per channel and picture, then averaged; blank truths are left out",
    ),
    "lpips": Metric(
        "LPIPS", False, "version 0.1 on VGG-16, per picture at its own size, then averaged"
    ),
    "histogram": Metric(
        "Histogram distance",
        False,
        "total variation between the pooled grey levels above 9, of 255, of the outputs and of the"
        " test targets; for real targets, from the training targets",
        ".3f",
    ),
    "fid": Metric("FID", False, f"{_FRECHET}; with the standard 2015 weights", ".2f"),
    "is": Metric("IS", True, f"{_SCORE}; with the standard 2015 weights", ".2f"),
    "fd_tv": Metric("FD-tv", False, f"{_FRECHET}; {_OTHER}", ".2f"),
    "is_tv": Metric("IS-tv", True, f"{_SCORE}; {_OTHER}", ".2f"),
    "iou": Metric("IoU", True, "of occupied cells, per shape, then averaged", ".3f"),
    "chamfer": Metric(
        "Chamfer",
        False,
        "mean squared distance in cells to the other shape's nearest occupied cell,"
        " summed over both ways, per shape; 6R² against an empty grid",
        ".3f",
    ),
    "nna": Metric(
        "1-NNA",
        False,
        "leave-one-out, by exact Chamfer distance, between the outputs for one half of the"
        " samples and the truths of the other, both ways round",
        ".3f",
        0.5,
    ),
    "copies": Metric(
        "Copies",
        False,
        "the share of outputs that equal a truth; 1-NNA and the distances cannot tell"
        " copying from drawing",
        ".3f",
    ),
    "l1": Metric("L1", False, "mean absolute error; for pictures, as a share of the peak"),
    "r2": Metric(
        "R²",
        True,
        "1 − mean squared error / variance of the truths, per column, then averaged; columns that"
        " never vary are left out; the truths' own mean scores 0",
        ".3f",
    ),
    "foscttm": Metric(
        "FOSCTTM",
        False,
        f"the share of other truths that are nearer to an output than its own, {_PARTNERS};"
        " chance is 0.5",
        ".3f",
    ),
    "top1": Metric(
        "Top-1", True, f"how often an output's own truth is nearest, {_PARTNERS}", ".3f"
    ),
    "coverage": Metric(
        "Coverage",
        True,
        "the share of true values within the 5–95% band of 64 draws, on 32 to 1,000 rows; perfect"
        " draws reach 0.87, since they are few; ridge's band is constant, from its leave-one-out"
        " errors; for pictures, 32 draws on up to 24, of which perfect ones reach 0.85",
        ".3f",
        0.87,
    ),
    "band": Metric("Band", False, "that band's mean width, in deviations of the truths", ".2f"),
    "accuracy": Metric("Content accuracy", True, "vote of the 5 nearest labelled training targets"),
    "mse": Metric("MSE", False, "mean squared error; for pictures, with a peak of 1", ".4g"),
    "swd": Metric(
        "SWD",
        False,
        "sliced Wasserstein-1 over 256 directions, from up to 5,000 outputs (for pictures, 7×7"
        " patches) to as many real samples",
        ".4g",
    ),
    "mmd2": Metric(
        "MMD²", False, "unbiased, RBF kernel at the median distance, up to 2,000 samples", ".2e"
    ),
    "cycle_mse": Metric("Cycle MSE", False, "from a source to its round trip", ".4g"),
    "cycle_share": Metric(
        "Cycle share", False, "cycle MSE over that of independent sources", ".3f"
    ),
}
#: Those that are not simply never negative.
_RANGES = {
    (0.0, 1.0): "histogram iou nna copies foscttm top1 coverage accuracy",
    (-1.0, 1.0): "ssim",
    (-2.0, 2.0): "mmd2",
    (-math.inf, 1.0): "r2",
    (-math.inf, 100.0): "psnr",
}
METRICS |= {
    name: METRICS[name]._replace(range=ends)
    for ends, names in _RANGES.items()
    for name in names.split()
}
