"""Finds the sensor of a side while preparing, from the user's options or from its frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bridgecore.data.samples import Samples
from bridgecore.data.side_reader import SideReader
from bridgecore.data.splits import Split
from bridgecore.errors import BridgecoreError
from bridgecore.modalities.domains import SIDES, Task
from bridgecore.modalities.sensors import Sensor
from bridgecore.settings import convert, describe

Side = Literal["source", "target"]
#: A geometry is fitted to this many values, of frames spread over the data.
FITTED_VALUES = 2**26


@dataclass(frozen=True)
class SensorOption:
    """A user's word that this side was taken by this kind of sensor."""

    kind: str
    side: Side
    #: Without it, the geometry is fitted to the frames.
    geometry: Sensor | None = None

    @property
    def options(self) -> dict[str, Any]:
        """As the user gave it."""
        return dict(zip(Sensor.named(self.kind).options, (self.side, self.geometry), strict=True))


def gather_sensor(values: Mapping[str, Any]) -> dict[str, Any]:
    """Options of `prepare`, with each sensor's own two brought under the key `sensor`."""
    found = dict(values)
    for name, kind in Sensor.entries().items():
        (for_side, for_geometry), (side, geometry) = (
            kind.options,
            (found.pop(k, None) for k in kind.options),
        )
        if geometry and not side:
            raise BridgecoreError(
                f"--{for_geometry} needs --{for_side}, to say which side it describes"
            )
        if side:
            geometry = describe(kind.parse(geometry)) if isinstance(geometry, str) else geometry
            geometry = convert(kind | None, geometry, for_geometry)
            found["sensor"] = describe(SensorOption(name, convert(Side, side, for_side), geometry))
    return found


def with_sensor(
    task: Task,
    samples: dict[str, Samples],
    splits: dict[str, np.ndarray],
    readers: dict[str, SideReader],
    option: SensorOption | None,
) -> Task:
    """The task with its sensor. Unless told, it looks for one side that shows one."""

    def fitted(kind: type[Sensor], side: str, size: Sequence[int]) -> Sensor | None:
        own, rows = samples[side], np.flatnonzero(splits[side] < Split.TEST)
        if not own.uniform or own.domain.dtype != "uint8":
            return None
        step = 1 + len(rows) * own[0].size // FITTED_VALUES
        return kind.find(own.take(rows[::step]), size[1] / size[0])

    if option:
        kind, side, path = (
            Sensor.named(option.kind),
            option.side,
            readers[option.side].collections[0].path,
        )
        if not task.modality.windowed:
            raise BridgecoreError(f"{path}: --{kind.options[0]} needs pictures on both sides")
        size, given = readers[side].original_sizes()[0].tolist(), option.geometry
        if not (sensor := given.framed(size[1] / size[0]) if given else fitted(kind, side, size)):
            raise BridgecoreError(f"{path}: {kind.not_found}")
        domain = replace(task.domains[side], sensor=sensor, whole=True)
        return replace(task, domains=task.domains | {side: domain})
    found = {
        side: replace(task.domains[side], sensor=sensor)
        for side in SIDES * task.modality.windowed
        for kind in Sensor.entries().values()
        if (sensor := fitted(kind, side, task.domains[side].size))
    }
    return replace(task, domains=task.domains | found) if len(found) == 1 else task
