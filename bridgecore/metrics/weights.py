"""Pretrained weights for metrics. Without them a metric is unavailable; nothing stands in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from bridgecore.errors import BridgecoreError


class UnavailableError(BridgecoreError):
    """A metric's weights, or the library that runs them, cannot be had."""


@contextmanager
def required(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f"{what} needs {error.name}; install bridgecore with its `pretrained` extra"
        ) from error
    except (OSError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UnavailableError(f"{what} could not be loaded ({cause})") from error


def hub_weights(name: str) -> dict[str, Tensor]:
    """A model on the Hugging Face hub. A cached copy is used without calling out."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with required(name):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(name, "model.safetensors")
        return load_file(
            cached if isinstance(cached, str) else hf_hub_download(name, "model.safetensors")
        )
