"""Patterns that pick one side's files out of a mixed folder. What `*` stands for pairs them."""

import re
from functools import cache

_WILD = {"*": "([^/]*)", "?": "([^/])"}


def wildcards(pattern: str, name: str) -> str | None:
    """A name's folders, and its parts that the wildcards stand for. None if it does not match."""
    found = _compiled(pattern).fullmatch(name)
    # A final .* stands for the suffix, which may differ between the sides.
    return found and "".join(found.groups("")[: -1 if pattern.endswith(".*") else None])


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    parts = re.findall(r"\[[\w-]+\]|.", re.sub(r"\*+", "*", pattern.removeprefix("**/")))
    body = "".join(_WILD.get(p) or (f"({p})" if len(p) > 1 else re.escape(p)) for p in parts)
    return re.compile(f"(.*/)?{body}", re.IGNORECASE)
