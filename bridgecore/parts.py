"""The base class of every family of parts, and what their methods take.

Subclass one with `name="..."` to enter it in its family's table. docs/extending.md has examples.
"""

from bridgecore.batch import Batch
from bridgecore.bridges.guides import Guide
from bridgecore.bridges.predictions import Prediction
from bridgecore.bridges.processes import Process
from bridgecore.bridges.solvers import Dynamics, Solver
from bridgecore.codecs.base import Codec, CodecDesign, Space
from bridgecore.couplings.base import Coupling
from bridgecore.couplings.teachers.base import Teacher
from bridgecore.data.preparers import Paths, Preparer
from bridgecore.data.simulations import Simulation
from bridgecore.data.supervision import Supervision
from bridgecore.estimates.candidates import Candidate, Fit, Problem
from bridgecore.estimates.predictors import Predictor
from bridgecore.evaluation.benchmark import Benchmark
from bridgecore.formats.base import FileFormat
from bridgecore.formats.metadata import Metadata, Sample
from bridgecore.formats.tables.base import Table, TableFormat
from bridgecore.losses.base import Objective
from bridgecore.losses.denoising import Denoising
from bridgecore.losses.realism import Realism
from bridgecore.metrics.catalogue import METRICS, Metric
from bridgecore.modalities.base import Modality
from bridgecore.modalities.domains import Direction, Domain, Task
from bridgecore.modalities.sensors import Sensor
from bridgecore.networks.base import Design, Given, Network, Ports
from bridgecore.recipes import METHODS, Method
from bridgecore.step import Step
from bridgecore.training.recipe import Recipe
from bridgecore.training.terms import Term

__all__ = [
    "METHODS",
    "METRICS",
    "Batch",
    "Benchmark",
    "Candidate",
    "Codec",
    "CodecDesign",
    "Coupling",
    "Denoising",
    "Design",
    "Direction",
    "Domain",
    "Dynamics",
    "FileFormat",
    "Fit",
    "Given",
    "Guide",
    "Metadata",
    "Method",
    "Metric",
    "Modality",
    "Network",
    "Objective",
    "Paths",
    "Ports",
    "Prediction",
    "Predictor",
    "Preparer",
    "Problem",
    "Process",
    "Realism",
    "Recipe",
    "Sample",
    "Sensor",
    "Simulation",
    "Solver",
    "Space",
    "Step",
    "Supervision",
    "Table",
    "TableFormat",
    "Task",
    "Teacher",
    "Term",
]
