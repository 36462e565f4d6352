"""The one exception that users see."""

import difflib
from collections.abc import Iterable, Sequence


class BridgecoreError(Exception):
    """A problem that the user can fix. The message is one line, and names the cause."""


def listed(items: Sequence[str], most: int = 5, between: str = ", ") -> str:
    """The first few, and how many more there are."""
    rest = [f"and {len(items) - most:,} more"] * (len(items) > most)
    return between.join([*items[:most], *rest])


def unknown(what: str, name: object, known: Iterable[str]) -> BridgecoreError:
    """The error for a name that is not in a table, with the likeliest correction."""
    names = sorted(known)
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f"did you mean '{close[0]}'?" if close else f"choose from: {', '.join(names)}"
    return BridgecoreError(f"unknown {what} '{name}'; {hint}")
