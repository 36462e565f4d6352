"""The names of a table's columns, as a store and a model keep them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    name: str
    #: For text: its values. Each is stored as a channel of its own, of 0 or 1.
    categories: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.categories) or 1


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    #: The name of the column of ids, if there was one.
    id: str | None = None

    @property
    def channels(self) -> list[str]:
        """A name for each stored channel."""
        named = ([f"{c.name}={each}" for each in c.categories] or [c.name] for c in self.columns)
        return [name for names in named for name in names]

    @classmethod
    def numbered(cls, count: int) -> "Schema":
        """For a side that had no names."""
        return cls(tuple(Column(str(at)) for at in range(count)))
