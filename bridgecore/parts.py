"""What a user's own network or objective builds on. docs/extending.md has an example of each."""

from bridgecore.data.domains import Direction
from bridgecore.networks.base import Design, Given, Network, Ports
from bridgecore.objectives.context import Step
from bridgecore.objectives.denoising import Denoising
from bridgecore.objectives.feed import Batch
from bridgecore.objectives.terms import Objective

__all__ = [
    "Batch",
    "Denoising",
    "Design",
    "Direction",
    "Given",
    "Network",
    "Objective",
    "Ports",
    "Step",
]
