"""Couplings decide which source goes with which target. Teachers invent a missing one."""

from bridgecore.couplings.base import Independent, Pairs, Transport
from bridgecore.couplings.ensemble import Estimated, Mixture
from bridgecore.couplings.errors import HeldOutErrors
from bridgecore.couplings.teachers.assignment import Assignment, ModelAssignment
from bridgecore.couplings.teachers.base import BackTranslation, Resampling
from bridgecore.couplings.teachers.patches import PatchMatching
from bridgecore.couplings.teachers.restyling import Restyling
from bridgecore.couplings.trusted import Trusted
from bridgecore.couplings.winners import WinnerTakesAll

__all__ = [
    "Assignment",
    "BackTranslation",
    "Estimated",
    "HeldOutErrors",
    "Independent",
    "Mixture",
    "ModelAssignment",
    "Pairs",
    "PatchMatching",
    "Resampling",
    "Restyling",
    "Transport",
    "Trusted",
    "WinnerTakesAll",
]
