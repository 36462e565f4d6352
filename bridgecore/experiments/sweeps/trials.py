"""What a sweep is made of, and the manifest that records it."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from bridgecore.data.store import Store
from bridgecore.data.supervision import Protocol, reveal
from bridgecore.errors import BridgecoreError
from bridgecore.files import plain_name
from bridgecore.recipes import NeedsPairsError, resolve
from bridgecore.settings import Count, Range, Seed, Share, build, describe, flatten, seconds
from bridgecore.stamps import Format
from bridgecore.training.runs import Request

FORMAT = Format("sweep", 2, 2)
MANIFEST = "sweep.json"
MOST_TRIALS = 10_000


@dataclass(frozen=True)
class Preset:
    """A method with settings of its own, under a name: a published size, or an ablation."""

    method: str
    set: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tuned:
    """A search's winner. A sweep trains it at that ρ, beside its other trials."""

    method: str
    rho: Share
    set: dict[str, Any]


@dataclass(frozen=True)
class Span:
    low: float
    high: float
    log: bool = False
    whole: bool = False

    def __post_init__(self) -> None:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise BridgecoreError("a span needs low below high, and above 0 if it is logarithmic")


@dataclass(frozen=True)
class Search:
    #: Per dotted recipe key, a list of choices or a span.
    space: dict[str, Any]
    #: A method, or one of the sweep's presets.
    method: str = "auto"
    trials: Annotated[int, Range(1, MOST_TRIALS)] = 16

    def __post_init__(self) -> None:
        if not self.dimensions() or not all(self.dimensions().values()):
            raise BridgecoreError("search.space must give each key a span, or a list of choices")

    def dimensions(self) -> dict[str, Span | list[Any]]:
        return {
            key: values if isinstance(values, list) else build(Span, values, f"search.space.{key}")
            for key, values in self.space.items()
        }

    def corners(self) -> list[dict[str, Any]]:
        """Settings that, between them, hold every choice and bound."""
        ends = {
            key: each
            if isinstance(each, list)
            else [int(x) if each.whole else x for x in (each.low, each.high)]
            for key, each in self.dimensions().items()
        }
        count = max(map(len, ends.values()))
        return [{key: each[at % len(each)] for key, each in ends.items()} for at in range(count)]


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
    tuned: tuple[Tuned, ...] = ()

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
        wanted = [
            (rho, name, seed, dict(zip(grid, v, strict=True)), "") for rho, name, seed, *v in cells
        ]
        wanted += [
            (t.rho, t.method, seed, flatten(t.set), "-tuned") for t in self.tuned for seed in seeds
        ]
        found = []
        for rho, method, seed, variant, suffix in wanted:
            preset = self.presets.get(method, Preset(method))
            overrides = flatten(preset.set) | flatten(self.set) | variant
            label = method + suffix if suffix or method in self.presets else ""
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

    def __post_init__(self) -> None:
        plain_name(self.name, "the trial")

    def folder(self, sweep: Path) -> Path:
        return sweep / "trials" / self.name


@dataclass(frozen=True)
class Winner:
    rho: float
    trial: str
    version: int
    uri: str
    #: How its challenge to the champion went, if it made one.
    verdict: str = ""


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
    #: Its run in MLflow.
    run: str = ""

    def winning_run(self, folder: Path) -> Path:
        """The folder of the best trial at the largest ρ."""
        if not self.winners:
            raise BridgecoreError(f"{folder}: this sweep has no winner; name one of its trials")
        return folder / "trials" / plain_name(self.winners[-1].trial, f"{folder}: the winner")

    def write(self, folder: Path) -> None:
        FORMAT.write(folder / MANIFEST, "sweep", self)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        return FORMAT.read(folder / MANIFEST, "sweep", cls)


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
        trial = trial_for(request, variant, store.digest)
        trials[trial.name] = trial
    if not trials:
        raise BridgecoreError(skipped[0])
    if len(frozen) > 1:
        raise BridgecoreError(
            "a pretrained codec is validated on its latents, so its trials cannot be ranked against"
            " others; give it a sweep of its own"
        )
    return list(trials.values()), [f"skipped: {note}" for note in dict.fromkeys(skipped)]


def trial_for(request: Request, variant: dict[str, Any], data_digest: str) -> Trial:
    key = digest([describe(request), data_digest, code_digest()])[:10]
    return Trial(f"{request.name}-rho{request.rho:g}-seed{request.seed}-{key}", request, variant)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@cache
def code_digest() -> str:
    package = Path(__file__).parents[2]
    return digest([file.read_text(encoding="utf-8") for file in sorted(package.rglob("*.py"))])
