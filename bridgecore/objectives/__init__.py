"""Losses, and the couplings that choose which source goes with which target."""

from bridgecore.objectives.assignment import Assignment, ModelAssignment
from bridgecore.objectives.couplings import Independent, Pairs, Transport
from bridgecore.objectives.cycles import Cycle
from bridgecore.objectives.denoising import Denoising, ReverseMean
from bridgecore.objectives.errors import HeldOutErrors
from bridgecore.objectives.fusion import Fusion
from bridgecore.objectives.latent import Predictive, Reconstruction
from bridgecore.objectives.lessons import Estimated, Lessons, Regression
from bridgecore.objectives.patches import PatchMatching
from bridgecore.objectives.realism import AdaptiveRealism
from bridgecore.objectives.rendering import Rendering
from bridgecore.objectives.restyling import Restyling
from bridgecore.objectives.sharpness import Sharpness
from bridgecore.objectives.teachers import BackTranslation, Resampling
from bridgecore.objectives.terms import Term
from bridgecore.objectives.trust import Trusted
from bridgecore.objectives.winners import WinnerTakesAll

__all__ = [
    "AdaptiveRealism",
    "Assignment",
    "BackTranslation",
    "Cycle",
    "Denoising",
    "Estimated",
    "Fusion",
    "HeldOutErrors",
    "Independent",
    "Lessons",
    "ModelAssignment",
    "Pairs",
    "PatchMatching",
    "Predictive",
    "Reconstruction",
    "Regression",
    "Rendering",
    "Resampling",
    "Restyling",
    "ReverseMean",
    "Sharpness",
    "Term",
    "Transport",
    "Trusted",
    "WinnerTakesAll",
]
