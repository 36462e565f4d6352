"""Fitted parts as JSON and named tensors. Opening them runs no code."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

from torch import Tensor

from bridgecore.settings import Choice


class Stored(Choice):
    """A frozen dataclass of numbers, text, tensors, others of its kind, and tuples of these."""

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        records, tensors = pack(self, "")
        return unpack(records, {name: change(tensor) for name, tensor in tensors.items()})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes, so a trainer's three translators share it


def pack(root: Stored, prefix: str) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
    """A record per part, the root last, and the tensors that they name. What several parts share
    is kept once."""
    records: list[dict[str, Any]] = []
    tensors: dict[str, Tensor] = {}
    known: dict[int, dict[str, Any]] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(plain, value))
        if isinstance(value, Tensor) and id(value) not in known:
            known[id(value)] = {"tensor": (name := f"{prefix}{len(tensors)}")}
            tensors[name] = value
        elif isinstance(value, Stored) and id(value) not in known:
            keys = (field.name for field in dataclasses.fields(value))  # type: ignore[arg-type]
            fields = {key: plain(getattr(value, key)) for key in keys}
            known[id(value)] = {"part": len(records)}
            records.append({"kind": value.name} | fields)
        return known.get(id(value), value)

    plain(root)
    return records, tensors


def unpack(records: list[dict[str, Any]], tensors: Mapping[str, Tensor]) -> Any:
    parts: list[Stored] = []

    def fitted(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(fitted, value))
        if isinstance(value, dict):
            return tensors[value["tensor"]] if "tensor" in value else parts[value["part"]]
        return value

    for record in records:
        fields = {key: fitted(value) for key, value in record.items() if key != "kind"}
        parts.append(Stored.named(record["kind"], "predictor")(**fields))
    return parts[-1]
