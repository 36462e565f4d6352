"""The entry point through which MLflow opens and serves a registered model."""

import base64
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

from bridgecore.errors import BridgecoreError, unknown
from bridgecore.formats import by_suffix, suffixes_for, write_sample
from bridgecore.formats.metadata import Sample
from bridgecore.missing import with_gaps
from bridgecore.modalities.domains import Direction, Domain
from bridgecore.model.files import FileTranslation, for_file
from bridgecore.model.inputs import Translation
from bridgecore.model.model import Model

#: 0 and no text leave a choice to the model. `reverse` is Python's word for the direction.
PARAMETERS = {"direction": "forward", "steps": 0, "seed": 0, "reverse": False}
PARAMETERS |= {"size": "", "half": "", "channels": "", "fill": False, "allow_unlike": False}


class _Pyfunc:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, inputs: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        try:
            return self._predict(inputs, **PARAMETERS | (params or {}))  # type: ignore[arg-type]
        except BridgecoreError as error:  # this code makes the server answer 400
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _predict(self, inputs: Any, direction: str, reverse: bool, **options: Any) -> np.ndarray:
        ways = {way.label: way for way in Direction}
        if direction not in ways:
            raise unknown("direction", direction, ways)
        way, domains = Direction.REVERSE if reverse else ways[direction], self.model.task.domains
        options = {key: value for key, value in options.items() if value}
        options["reverse"] = way is Direction.REVERSE
        given = {way.start: inputs["input"] if "guide" in domains else inputs}
        if "guide" in domains and np.size(inputs["guide"]):
            given["guide"] = inputs["guide"]
        parts = {s: v if _is_text(v) else _numbers(v, domains[s], s) for s, v in given.items()}
        if not any(map(_is_text, given.values())):
            return self.model.translate(parts[way.start], guide=parts.get("guide"), **options)
        with tempfile.TemporaryDirectory() as scratch:
            paths = {side: _saved(part, Path(scratch) / side) for side, part in parts.items()}
            try:
                job = FileTranslation(
                    self.model, Translation.of(**options), paths[way.start], paths.get("guide")
                )
                answers = [
                    encoded(for_file(job, made[""], suffix), suffix)
                    for row, made in job.pictures()
                    for suffix in job.suffixes(made[""].values, row)[:1]
                ]
            except BridgecoreError as error:
                raise BridgecoreError(str(error).replace(scratch + os.sep, "")) from error
        for note in job.notes:
            logging.getLogger(__name__).warning(note.replace(scratch + os.sep, ""))
        return np.array(answers, object)


def _is_text(values: np.ndarray) -> bool:
    return values.ndim == 1 and len(values) > 0 and isinstance(values[0], str)


def _numbers(values: np.ndarray, domain: Domain, name: str) -> np.ndarray:
    """JSON has no types. Numbers take the domain's, but only if that changes none of them. A null
    is a missing value."""
    try:
        numbers = values.astype(np.float64) if values.dtype.kind in "OUS" else values
    except (TypeError, ValueError, OverflowError) as error:
        raise BridgecoreError(f"the {name} is not a regular array of {domain} ({error})") from error
    if numbers is values or domain.modality.tabular or np.dtype(domain.dtype).kind == "f":
        return numbers
    with np.errstate(invalid="ignore"):
        typed, gaps = numbers.astype(domain.dtype), np.isnan(numbers)
    if (changed := (typed != numbers) & ~gaps).any():
        raise BridgecoreError(
            f"the {name} holds {numbers[changed][0]:g}, which is no {domain.dtype}"
        )
    return with_gaps(typed, gaps) if gaps.any() else typed


def _saved(samples: np.ndarray, folder: Path) -> Path:
    """As files, so that they are read just as the command reads them."""
    folder.mkdir()
    for at, sample in enumerate(samples):
        if not _is_text(samples):
            np.save(folder / f"{at}.npy", np.ma.getdata(sample))
            continue
        try:
            data = base64.b64decode(sample)
        except (TypeError, ValueError) as error:
            raise BridgecoreError(f"the {folder.name}'s sample {at} is not base64") from error
        signed = (s for s, each in by_suffix().items() if data.startswith(each.signatures))
        suffix = next(signed, ".png")
        (folder / f"{at}{suffix}").write_bytes(data)
    return folder


def encoded(sample: Sample | np.ndarray, suffix: str = "") -> str:
    """A file, as base64. By default it is a PNG where the sample fits one, and otherwise a .npy."""
    picture = sample if isinstance(sample, Sample) else Sample(sample)
    suffix = suffix or suffixes_for(Domain.of(picture.values[None]))[0]
    with tempfile.TemporaryDirectory() as folder:
        write_sample(path := Path(folder) / f"sample{suffix}", picture)
        return base64.b64encode(path.read_bytes()).decode()


def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(Model.open(Path(path)))
