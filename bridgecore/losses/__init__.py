"""Losses. Each gives one number per sample of a batch."""

from bridgecore.losses.cycles import Cycle
from bridgecore.losses.denoising import Denoising, ReverseMean
from bridgecore.losses.latent import Predictive, Reconstruction
from bridgecore.losses.regression import Regression
from bridgecore.losses.sharpness import Sharpness

__all__ = [
    "Cycle",
    "Denoising",
    "Predictive",
    "Reconstruction",
    "Regression",
    "ReverseMean",
    "Sharpness",
]
