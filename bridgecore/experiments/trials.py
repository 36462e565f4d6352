"""What a sweep is made of, and the manifest that records it."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from bridgecore.data.store import Store
from bridgecore.data.supervision import Protocol, reveal
from bridgecore.errors import BridgecoreError
from bridgecore.files import read_json, stamp, write_json
from bridgecore.recipes import NeedsPairsError, resolve
from bridgecore.settings import Count, Seed, Share, build, describe, flatten, seconds
from bridgecore.training.runs import Request

VERSION = 1
MANIFEST = "sweep.json"
MOST_TRIALS = 10_000


@dataclass(frozen=True)
class Preset:
    """A method with settings of its own, under a name: a published size, or an ablation."""

    method: str
    set: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Sweep:
    """Every combination of these is a trial."""

    rho: tuple[Share, ...] = (1.0,)
    methods: tuple[str, ...] = ("auto",)
    #: How many seeds, counting from `seed`.
    seeds: Count = 1
    seed: Seed = 0
    protocol: Protocol = "disjoint"
    steps: Count | None = None
    time: str | None = None
    #: Recipe keys with one value, and with a list of values to try.
    set: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Any] = field(default_factory=dict)
    #: `methods` may name these too.
    presets: dict[str, Preset] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.presets:
            if not re.fullmatch(r"\w[\w.+-]*", name):
                raise BridgecoreError(
                    f"preset '{name}': use letters, digits, '_', '.', '+' and '-'"
                )

    def requests(self) -> list[tuple[Request, dict[str, Any]]]:
        """Each request, with the grid's values that it takes."""
        grid = {key: v if isinstance(v, list) else [v] for key, v in flatten(self.grid).items()}
        seeds = range(self.seed, self.seed + min(self.seeds, MOST_TRIALS + 1))
        axes: list[Iterable[Any]] = [self.rho, self.methods, seeds, *grid.values()]
        cells = list(itertools.islice(itertools.product(*axes), MOST_TRIALS + 1))
        if not 0 < len(cells) <= MOST_TRIALS:
            raise BridgecoreError(f"a sweep must have from 1 to {MOST_TRIALS:,} trials")
        budget = (self.steps, seconds(self.time) if self.time else None)
        found = []
        for rho, method, seed, *values in cells:
            variant = dict(zip(grid, values, strict=True))
            preset = self.presets.get(method, Preset(method))
            overrides = flatten(preset.set) | flatten(self.set) | variant
            label = method if method in self.presets else ""
            request = Request(preset.method, rho, self.protocol, seed, *budget, overrides, label)
            found.append((request, variant))
        return found


@dataclass(frozen=True)
class Trial:
    #: Its folder under `trials/`. The name ends in a hash of the request, the data and the code,
    #: so a sweep resumes the trials that are unchanged, and no others.
    name: str
    request: Request
    variant: dict[str, Any] = field(default_factory=dict)

    def folder(self, sweep: Path) -> Path:
        return sweep / "trials" / self.name


@dataclass(frozen=True)
class Winner:
    rho: float
    trial: str
    version: int
    uri: str


@dataclass(frozen=True)
class Manifest:
    name: str
    #: The store, relative to the sweep's folder.
    data_path: str
    data_digest: str
    #: The trials that finished.
    trials: list[Trial]
    winners: list[Winner]
    #: What was skipped or failed, and why.
    notes: list[str]

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, stamp("sweep", VERSION) | {"sweep": describe(self)})

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        return build(cls, read_json(folder / MANIFEST, "sweep", VERSION)["sweep"])


def plan_trials(
    requests: list[tuple[Request, dict[str, Any]]], store: Store
) -> tuple[list[Trial], list[str]]:
    """Check every request before any runs. Those that lack the pairs they need become notes."""
    trials, skipped, frozen = {}, [], set()
    supervision = cache(lambda rho, protocol: reveal(store, rho, protocol))
    for request, variant in requests:
        try:
            frozen.add(resolve(request, supervision(request.rho, request.protocol)).codecs.frozen)
        except NeedsPairsError as error:
            skipped.append(str(error))
            continue
        key = digest([describe(request), store.digest, code_digest()])[:10]
        name = f"{request.name}-rho{request.rho:g}-seed{request.seed}-{key}"
        trials[name] = Trial(name, request, variant)
    if not trials:
        raise BridgecoreError(skipped[0])
    if len(frozen) > 1:
        raise BridgecoreError(
            "a pretrained codec is validated on its latents, so its trials cannot be ranked against"
            " others; give it a sweep of its own"
        )
    return list(trials.values()), [f"skipped: {note}" for note in dict.fromkeys(skipped)]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@cache
def code_digest() -> str:
    package = Path(__file__).parents[1]
    return digest([file.read_text(encoding="utf-8") for file in sorted(package.rglob("*.py"))])
