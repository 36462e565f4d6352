"""Pretrained weights, by hub name or folder. Nothing stands in for those of a metric."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


def is_folder(name: str) -> bool:
    """Rather than a hub name, such as OWNER/MODEL."""
    return Path(name).is_dir() or name.startswith((".", "/", "~")) or name.count("/") != 1


def hub_weights(name: str) -> dict[str, Tensor]:
    """A model on the Hugging Face hub, or a folder with its `model.safetensors`. A cached copy is
    used without calling out."""
    if is_folder(name):
        with required(name):
            return load_file(Path(name).expanduser() / "model.safetensors")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with required(name):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(name, "model.safetensors")
        return load_file(
            cached if isinstance(cached, str) else hf_hub_download(name, "model.safetensors")
        )
