"""Each metric's name, direction and protocol. A number is never shown without its protocol."""

from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    higher_is_better: bool
    protocol: str
    digits: str = ".4f"


METRICS = {
    "psnr": Metric(
        "PSNR", True, "dB over all channels, per picture, then averaged; at most 100", ".2f"
    ),
    "ssim": Metric("SSIM", True, "Gaussian window of 11, per channel and picture, then averaged"),
    "l1": Metric("L1", False, "mean absolute error; for pictures, as a share of the peak"),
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
