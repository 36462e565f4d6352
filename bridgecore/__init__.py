"""Learn a translation between two kinds of data from all, a few or no matched pairs."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from bridgecore.errors import BridgecoreError

if TYPE_CHECKING:
    from bridgecore.api import evaluate, prepare, train
    from bridgecore.model.model import Model
    from bridgecore.regressor import BridgeRegressor

__all__ = ["BridgeRegressor", "BridgecoreError", "Model", "evaluate", "load", "prepare", "train"]
__version__ = "0.1.0"


def load(model: str | os.PathLike[str]) -> "Model":
    """Open a run folder, a sweep's winner, or a registry URI such as `models:/faces@champion`."""
    # Imported here, so that importing the package costs neither PyTorch nor MLflow.
    if str(model).startswith("models:/"):
        from bridgecore.experiments.registry.versions import fetch

        return fetch(str(model))
    from bridgecore.model.model import Model

    if ((path := Path(model).expanduser()) / "sweep.json").is_file():
        from bridgecore.experiments.sweeps.trials import Manifest

        path = Manifest.read(path).winning_run(path)
    return Model.open(path)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'bridgecore' has no attribute '{name}'")
        module = "regressor" if name == "BridgeRegressor" else "api"
        return getattr(import_module(f"bridgecore.{module}"), name)
