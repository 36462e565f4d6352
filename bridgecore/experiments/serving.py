"""The entry point through which MLflow opens and serves a registered model."""

import base64
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

from bridgecore.data.domains import Direction, Domain
from bridgecore.data.pictures import fits_png, write_png
from bridgecore.data.readers import read_sample
from bridgecore.errors import BridgecoreError, unknown
from bridgecore.model.model import Model

#: 0 steps is the model's default. `reverse` is the Python interface's word for the direction.
PARAMETERS = {"direction": "forward", "steps": 0, "seed": 0, "reverse": False}


class _Pyfunc:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, inputs: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        try:
            return self._predict(inputs, **PARAMETERS | (params or {}))  # type: ignore[arg-type]
        except BridgecoreError as error:  # this code makes the server answer 400
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _predict(
        self, inputs: Any, direction: str, steps: int, seed: int, reverse: bool
    ) -> np.ndarray:
        ways = {way.label: way for way in Direction}
        if direction not in ways:
            raise unknown("direction", direction, ways)
        way, domains = Direction.REVERSE if reverse else ways[direction], self.model.task.domains
        given, guide = (
            (inputs["input"], inputs["guide"]) if "guide" in domains else (inputs, np.empty(0))
        )
        outputs = self.model.translate(
            _values(given, domains[way.start], "input"),
            guide=_values(guide, domains["guide"], "guide") if np.size(guide) else None,
            steps=int(steps) or None,
            seed=int(seed),
            reverse=way is Direction.REVERSE,
        )
        return np.array(list(map(encoded, outputs)), object) if _is_text(given) else outputs


def _is_text(values: np.ndarray) -> bool:
    return values.ndim == 1 and len(values) > 0 and isinstance(values[0], str)


def _values(values: np.ndarray, domain: Domain, name: str) -> np.ndarray:
    """JSON has no types. Numbers take the domain's, but only if that changes none of them."""
    try:
        if _is_text(values):
            batch = np.stack(list(map(_decoded, values)))
            return batch[..., None] if batch.ndim in (1, 3) else batch
        numbers = values.astype(np.float64) if values.dtype.kind in "OUS" else values
    except (BridgecoreError, TypeError, ValueError, OverflowError) as error:
        raise BridgecoreError(f"the {name} is not a regular array of {domain} ({error})") from error
    if numbers is values or domain.kind == "vector" or np.dtype(domain.dtype).kind == "f":
        return numbers
    with np.errstate(invalid="ignore"):
        typed = numbers.astype(domain.dtype)
    if (typed != numbers).any():
        raise BridgecoreError(
            f"the {name} holds {numbers[typed != numbers][0]:g}, which is no {domain.dtype}"
        )
    return typed


def _decoded(text: str) -> np.ndarray:
    data = base64.b64decode(text)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / ("sample.npy" if data.startswith(b"\x93NUMPY") else "sample")
        path.write_bytes(data)
        return read_sample(path)


def encoded(sample: np.ndarray) -> str:
    """As base64: a PNG where the sample fits one, and otherwise a .npy file."""
    png = fits_png(sample)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / ("sample.png" if png else "sample.npy")
        (write_png if png else np.save)(path, sample)
        return base64.b64encode(path.read_bytes()).decode()


def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(Model.open(Path(path)))
