"""Checks that learnt latents still tell samples apart."""

import torch
from torch import Tensor

from bridgecore.modalities.domains import SIDES
from bridgecore.model.translator import Translator
from bridgecore.training.loader import Loader

PROBE_VALUES, PROBE_MOST = 2**20, 16
COLLAPSED = 0.01


@torch.no_grad()
def diversity(translator: Translator, loader: Loader) -> dict[str, float]:
    """Per learnt codec: the share of its latents' size that varies between samples, over the same
    share of the data. Near 0, every sample has one latent."""
    found = {}
    for side in SIDES:
        if (codec := translator.codec(side)).learnt:
            rows = loader.data.train.marginal(side)
            data = loader.probe(rows, side, PROBE_VALUES, PROBE_MOST).sides[side]
            if (varying := _varying(data)) > 1e-6:
                found[side] = _varying(codec.encode(data)) / varying
    return found


def warning(diversities: dict[str, float]) -> dict[str, str]:
    """A note for the user, if any side has collapsed."""
    if not (sides := [side for side, share in diversities.items() if share < COLLAPSED]):
        return {}
    return {
        "collapse": f"Warning: the {' and '.join(sides)} latents have collapsed, so they barely"
        " depend on the sample. Train longer, lower optimiser.lr, or add a reconstruction term."
    }


def _varying(batch: Tensor) -> float:
    return float(batch.var(0, correction=0).mean() / batch.square().mean().clamp(min=1e-12))
