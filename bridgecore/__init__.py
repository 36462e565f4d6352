"""Learn a translation between two kinds of data from all, a few or no matched pairs."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from bridgecore.errors import BridgecoreError

if TYPE_CHECKING:
    from bridgecore.model.model import Model

__all__ = ["BridgecoreError", "load"]
__version__ = "0.1.0"


def load(model: str | os.PathLike[str]) -> "Model":
    """Open a run folder, or a registry URI such as `models:/faces@champion`."""
    # Imported here, so that importing the package costs neither PyTorch nor MLflow.
    if str(model).startswith("models:/"):
        from bridgecore.experiments.registry import fetch

        return fetch(str(model))
    from bridgecore.model.model import Model

    return Model.open(Path(model).expanduser())
