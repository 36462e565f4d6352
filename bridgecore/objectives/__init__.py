"""Losses, and the couplings that choose which source goes with which target."""

from bridgecore.objectives.couplings import Pairs
from bridgecore.objectives.denoising import Denoising, ReverseMean
from bridgecore.objectives.terms import Term

__all__ = ["Denoising", "Pairs", "ReverseMean", "Term"]
