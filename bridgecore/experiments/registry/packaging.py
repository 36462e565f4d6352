"""A model file as an MLflow model: its code, signature, example and pinned needs. No pickle."""

import logging
import platform
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import torch
from mlflow.models import Model as Description
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from bridgecore.experiments.serving import PARAMETERS
from bridgecore.model.model import Model
from bridgecore.settings import describe

_NEEDS = (
    "mlflow",
    "filelock",
    "imagecodecs",
    "numpy",
    "pillow",
    "safetensors",
    "scipy",
    "tifffile",
    "torch",
    "tqdm",
)
_TYPES = {str: "string", int: "long", bool: "boolean"}
#: Pixels a side of an example picture.
EXAMPLE = 16


def package(file: Path, folder: Path) -> None:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    model = Model.open(file)
    spec, way = model.translator.spec, model.translator.directions[0]
    needs = [*_NEEDS, *["diffusers"] * spec.codecs.frozen]
    pins = [f"{name}=={version(name).split('+')[0]}" for name in needs]
    # A typed tensor would have MLflow cast 0.5 to 0 unasked, and refuse the other direction.
    names = ("input", "guide") if "guide" in model.task.domains else (None,)
    inputs = Schema([TensorSpec(np.dtype(object), (-1,), name) for name in names])
    end, free = model.task.domains[way.end], model.task.modality.windowed and not spec.whole
    shape = [-1, *((-1, -1) if free else end.size), *end.tail]
    if end.channels_first:
        shape.insert(-2, shape.pop())
    parameters = [ParamSpec(key, _TYPES[type(value)], value) for key, value in PARAMETERS.items()]
    examples = []
    for side in model.task.inputs(way):  # blank, so that none of the user's data travels with it
        scaling = model.translator.codec(side).scaling
        size = [min(n, EXAMPLE) if free else n for n in scaling.domain.size]
        if (domain := scaling.domain).half:  # an odd width has no halves
            size[-1] |= int(free)
        blank = scaling.write(torch.zeros(1, domain.channels, *size).to(scaling.scale))
        examples.append(np.moveaxis(blank, -1, -3) if domain.channels_first else blank)
    description = Description(
        signature=ModelSignature(
            inputs, Schema([TensorSpec(np.dtype(end.dtype), tuple(shape))]), ParamSchema(parameters)
        ),
        metadata={"domains": describe(model.task.domains), "lineage": model.lineage},
    )
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module="bridgecore.experiments.serving",
        data_path=str(file),
        code_paths=[str(Path(__file__).parents[2])],
        conda_env={"dependencies": [f"python={platform.python_version()}", "pip", {"pip": pins}]},
        mlflow_model=description,
        signature=description.signature,
        input_example=dict(zip(names, [*examples, np.empty(0)], strict=False))
        if names[0]
        else examples[0],
    )
