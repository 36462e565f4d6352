"""The entry point through which `mlflow.pyfunc.load_model` opens a registered model."""

from pathlib import Path
from typing import Any

import numpy as np

from bridgecore.model.model import Model


class _Pyfunc:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, inputs: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        return self.model.translate(np.asarray(inputs), **(params or {}))


def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(Model.open(Path(path)))
