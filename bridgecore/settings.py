"""Typed settings. Each component is a frozen dataclass, built here from plain data.

pydantic is not used: its import and first schemas add about 0.3 s to every command on a slow core.
`--set` would still need this walk over annotations, for lone list items, `null` and suggestions.
"""

import copy
import dataclasses
import math
import re
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from bridgecore.errors import BridgecoreError, unknown
from bridgecore.plugins import load_plugins

T = TypeVar("T")


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf


Count = Annotated[int, Range(1)]
Seed = Annotated[int, Range(0, 2**32 - 1)]
Steps = Annotated[int, Range(1, 10_000)]
Size = Annotated[int, Range(1, 8000)]
Share = Annotated[float, Range(0, 1)]
Weight = Annotated[float, Range(0)]
Positive = Annotated[float, Range(1e-12)]


class Choice:
    """A family of parts. `class VP(Process, name="vp")` enters one in its family's table.

    A family's base class gives `module`: the file in which a task keeps its parts of that family.
    """

    name: ClassVar[str]
    table: ClassVar[dict[str, Any]]
    _module: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None, module: str = "parts") -> None:
        if Choice in cls.__bases__:
            cls.table, cls._module = {}, module
        if name is not None:
            cls.name = name
            cls.table[name] = cls

    @classmethod
    def entries(cls) -> dict[str, type[Self]]:
        """The whole family by name, with the parts of tasks and plugins."""
        load_plugins(cls._module)
        return cls.table

    @classmethod
    def named(cls, name: str, what: str = "") -> type[Self]:
        """One part. An error calls the family `what`."""
        if name not in cls.table and name not in cls.entries():
            raise unknown(what or cls.__name__.lower(), name, cls.table)
        return cls.table[name]


def build(kind: type[T], value: object, where: str = "") -> T:
    """Make a `kind` from JSON-like data. Errors name the dotted key, starting from `where`."""
    return typing.cast(T, convert(kind, value, where))


def convert(kind: Any, value: Any, where: str) -> Any:
    """`build` for any annotation, such as `list[Share]`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return value
    if origin is Annotated:
        number, bounds = convert(arguments[0], value, where), arguments[1]
        if not bounds.low <= number <= bounds.high:
            upper = f" and at most {bounds.high:.10g}" if bounds.high < math.inf else ""
            raise BridgecoreError(f"{where} must be at least {bounds.low:g}{upper}, not {value}")
        return number
    if origin in (typing.Union, types.UnionType):
        return None if value in (None, "null") else convert(arguments[0], value, where)
    if origin is Literal:
        for option in arguments:
            if str(option) == str(value):
                return option
        raise unknown(where, value, map(str, arguments))
    if origin in (list, tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return origin(convert(arguments[0], item, where) for item in items)
    if origin is dict:
        entries = _mapping(value, where).items()
        return {str(key): convert(arguments[1], item, _join(where, key)) for key, item in entries}
    if issubclass(kind, Choice):
        options = {"name": value} if isinstance(value, str) else dict(_mapping(value, where))
        name = str(options.pop("name", getattr(kind, "name", "")))
        return _record(kind.named(name, where), options, where)
    if dataclasses.is_dataclass(kind):
        return _record(kind, _mapping(value, where), where)
    return _scalar(kind, value, where)


def _record(kind: Any, values: Mapping[str, Any], where: str) -> Any:
    # A class may take keys that are spelt otherwise than its fields.
    values = kind.gathered(values) if hasattr(kind, "gathered") else values
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for key in values.keys() - fields.keys():
        raise unknown("key", _join(where, key), (_join(where, name) for name in fields))
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory:  # both are MISSING
            raise BridgecoreError(f"missing key '{_join(where, name)}'")
    hints = typing.get_type_hints(kind, include_extras=True)
    return kind(**{key: convert(hints[key], values[key], _join(where, key)) for key in values})


def _scalar(kind: type, value: Any, where: str) -> Any:
    # Going through text treats `--set a=1e-3` and YAML's `a: 1e-3`, a string, like a number.
    text = str(value)
    try:
        if value is None or isinstance(value, list | dict):
            raise ValueError
        if kind is float and math.isinf(float(text)):
            raise ValueError
        return {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        names = {bool: "true or false", int: "a whole number", float: "a number"}
        raise BridgecoreError(f"{where} must be {names.get(kind, 'text')}, not '{text}'") from None


def _mapping(value: Any, where: str) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise BridgecoreError(f"{where or 'the top level'} must hold keys, not '{value}'")
    return value or {}


def _join(where: str, key: object) -> str:
    return f"{where}.{key}" if where else str(key)


def describe(value: Any) -> Any:
    """The JSON-like data from which `build` makes `value` again."""
    if dataclasses.is_dataclass(value):
        name: dict[str, Any] = {"name": value.name} if isinstance(value, Choice) else {}
        keys = (field.name for field in dataclasses.fields(value))
        return name | {key: describe(getattr(value, key)) for key in keys}
    if isinstance(value, Mapping):
        return {key: describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    return value


def override(value: T, changes: Mapping[str, Any]) -> T:
    """Apply dotted keys. Naming another component drops the old one's options."""
    tree = describe(value)
    paths = {tuple(key.removesuffix(".name").split(".")): item for key, item in changes.items()}
    for path in sorted(paths, key=len):
        node = tree
        for depth, key in enumerate(path[:-1]):
            if key not in node:
                raise unknown("key", ".".join(path[: depth + 1]), flatten_keys(tree))
            if not isinstance(node[key], dict):
                raise BridgecoreError(f"key '{'.'.join(path[: depth + 1])}' has no parts")
            node = node[key]
        old, new = node.get(path[-1]), copy.deepcopy(paths[path])
        if isinstance(old, dict) and "name" in old and isinstance(new, str):
            new = old if new == old["name"] else {"name": new}
        elif old is None and len(path) == 1 and path[0] not in tree:
            # `lr` is likelier to mean `optimiser.lr` than any top-level key.
            nested = [key for key in flatten(tree) if key.endswith(f".{path[0]}")]
            if nested:
                raise BridgecoreError(f"unknown key '{path[0]}'; did you mean '{nested[0]}'?")
        node[path[-1]] = new
    return build(type(value), tree)


def flatten(tree: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """Nested data as dotted keys."""
    flat: dict[str, Any] = {}
    for key, item in tree.items():
        name = _join(where, key)
        flat |= flatten(item, name) if isinstance(item, Mapping) else {name: item}
    return flat


def flatten_keys(tree: Mapping[str, Any]) -> set[str]:
    """Every dotted key, those of sections included."""
    paths = [key.split(".") for key in flatten(tree)]
    return {".".join(path[: depth + 1]) for path in paths for depth in range(len(path))}


def seconds(text: str) -> float:
    """Read a duration such as `90s`, `10m` or `1h30m`. A bare number counts seconds."""
    units = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
    number, compact = r"(\d+(?:\.\d+)?)", text.lower().replace(" ", "")
    if re.fullmatch(rf"{number}|({number}(min|[smhd]))+", compact):
        parts = re.findall(rf"{number}(min|[smhd]|)", compact)
        if total := sum(float(amount) * units[unit] for amount, unit in parts):
            return float(total)
    raise BridgecoreError(f"time must be a duration such as 90s, 10m or 1h30m, not '{text}'")
