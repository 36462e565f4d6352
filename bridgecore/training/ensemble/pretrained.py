"""Fetches the pretrained weights that an ensemble may use."""

from collections.abc import Callable

from torch import Tensor

from bridgecore.errors import BridgecoreError
from bridgecore.metrics.weights import UnavailableError, hub_weights, is_folder
from bridgecore.networks.dino import Dino
from bridgecore.networks.resnet import ResNet
from bridgecore.training.ensemble.stages import Ensembling

#: By setting: a test of the weights, what they should be, and what a run lacks without them.
WANTED = {
    "features": (Dino.fits, "DINOv2's small model", "No head on pretrained features was tried"),
    "perceptual": (ResNet.fits, "ResNet-18", "The bridge compared pictures by random features"),
}


def fetch_for(
    settings: Ensembling, key: str, notes: dict[str, str] | None
) -> dict[str, Tensor] | None:
    """The weights that a setting names. If the hub lacks them, `notes` says so; or without `notes`
    that is an error."""
    fits, kind, lack = WANTED[key]
    try:
        return fetch(name, fits, kind) if (name := getattr(settings, key)) else None
    except UnavailableError as error:
        if notes is None:
            raise
        notes[key] = f"{lack}: {error}."
        return None


def fetch(name: str, fits: Callable[[dict[str, Tensor]], bool], kind: str) -> dict[str, Tensor]:
    """Raises `UnavailableError` for a hub model that cannot be had, which training can do without.
    A folder that the user named must be right."""
    try:
        weights = hub_weights(name)
    except UnavailableError as error:
        raise (BridgecoreError(str(error)) if is_folder(name) else error) from None
    if not fits(weights):
        raise BridgecoreError(f"{name}: its weights are not those of {kind}")
    return weights
