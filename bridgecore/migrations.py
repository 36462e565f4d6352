"""Brings what earlier formats stored to today's keys. Each function leaves today's as they are."""

from typing import Any

Tree = dict[str, Any]


def about(stored: Tree) -> Tree:
    """A store's description."""
    found = stored | {"task": _task(stored["task"])}
    if haze := found.pop("haze", None):
        found["simulation"] = {"name": "haze"} | haze
    return found


def model_spec(header: Tree) -> Tree:
    """From a model file's header."""
    if "spec" in header:
        return header["spec"]
    found = dict(header["blueprint"])
    aim = "fusion" if found.pop("fuses") else "target"
    return {"bridges": found.pop("links")} | found | {"aim": aim, "task": _task(found["task"])}


def results(stored: Tree) -> Tree:
    """A report's test results."""
    if "aim" in (protocol := dict(stored["protocol"])):
        return stored
    protocol["aim"] = "fusion" if protocol.pop("fusion") else "target"
    outcomes = list(map(dict, stored["outcomes"]))
    for each in outcomes:
        each |= {
            "aim": "fusion" if each.pop("fuses") else "target",
            "analysis": each.pop("stability"),
        }
    reverse = stored.get("reverse") and results(stored["reverse"])
    return stored | {"protocol": protocol, "outcomes": outcomes, "reverse": reverse}


def _task(stored: Tree) -> Tree:
    domains = {side: dict(domain) for side, domain in stored["domains"].items()}
    for domain in domains.values():
        if fan := domain.pop("fan", None):
            domain["sensor"] = {"name": "fan"} | fan
    return stored | {"domains": domains}
