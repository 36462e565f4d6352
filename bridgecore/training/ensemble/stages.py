"""The stages in which an ensemble trains, and how they share a budget.

Each network first trains while some pairs are held out, which decide how long it trains and what
it weighs. After the bridge, each finishes its schedule on all pairs.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from bridgecore.data.supervision import Supervision
from bridgecore.estimates.pictures.ensemble import PAIRS, UNPAIRED
from bridgecore.modalities.domains import Direction
from bridgecore.settings import Count, Range

#: The last share of a network's schedule, which runs on all pairs.
FINISH = 0.3
#: Of the second network's schedule before that, the share that adds unpaired inputs.
LABELLED = 0.2
#: The least share of the networks' time for the one that sees pairs alone.
LEAST_FOR_PAIRS = 0.2
#: With this share of the time, the reverse direction gets all that the forward one does.
IN_FULL = 0.25
#: A network cannot be past its best before it has seen this many windows of each picture.
VISITS = 150


@dataclass(frozen=True)
class Ensembling:
    """A recipe's settings for the ensemble."""

    #: Whether unpaired pictures are used.
    unpaired: bool = True
    #: They are not, if the time would show a network fewer windows than this of each pair.
    fewest_windows: Annotated[int, Range(0)] = VISITS
    #: The side of the windows that its networks train on, and of the bridge's.
    window: Count = 40
    bridge_window: Count = 48
    #: The shares of the budget for the reverse direction, and within a direction for the bridge.
    #: The bridge also gets what the networks have no use for.
    reverse: Annotated[float, Range(0.01, 0.9)] = 0.05
    bridge: Annotated[float, Range(0.01, 0.9)] = 0.08
    #: For how many unpaired inputs a match is sought among the unpaired outputs.
    matching: Annotated[int, Range(0)] = 0
    #: Hub names or folders: DINOv2's small model for the head, and ResNet-18 for matching and
    #: for the bridge's loss.
    features: str | None = "facebook/dinov2-small"
    perceptual: str | None = "timm/resnet18.tv_in1k"

    def in_full(self, way: Direction, ways: list[Direction]) -> bool:
        return way is ways[0] or self.reverse >= IN_FULL

    def members(self, way: Direction, ways: list[Direction], data: Supervision) -> tuple[str, ...]:
        taught = (
            self.unpaired
            and self.in_full(way, ways)
            and any(map(len, data.revealed.unpaired.values()))
        )
        return (PAIRS, UNPAIRED) if taught else (PAIRS,)


class Stage(NamedTuple):
    way: Direction
    #: The network that trains, or None for the bridge.
    member: str | None
    #: The part of the learning rate's schedule that it covers.
    span: tuple[float, float]
    #: Its claim on the budget, beside the other stages'.
    claim: float
    #: Whether it draws unpaired outputs, and unpaired inputs.
    invents: bool = False
    labels: bool = False

    @property
    def finishing(self) -> bool:
        return bool(self.member) and self.span[1] == 1

    @property
    def trains(self) -> tuple[Direction, str | None]:
        return self.way, self.member


@dataclass
class StageProgress:
    """A stage's course. Steps and shares are the whole run's."""

    step: int
    start: float
    #: The share at which it is to end, or did.
    end: float
    finishing: bool
    closed: bool = False
    #: The steps of its last check, of the weights that it kept, and of its last clear gain.
    checked: int = 0
    kept: int = 0
    gained: int = 0
    #: The share of the budget that led to the kept weights.
    useful: float = 0.0


def plan_stages(settings: Ensembling, ways: list[Direction], data: Supervision) -> list[Stage]:
    """A teacher's stage comes before its student's."""
    rows, turn = data.revealed, 1 - FINISH
    first, second, bridges = list[Stage](), list[Stage](), list[Stage]()
    for way in reversed(ways):
        share = 1 - settings.reverse if way is ways[0] else settings.reverse
        if settings.in_full(way, ways):
            bridges.append(Stage(way, None, (0, 1), share * settings.bridge))
            share *= 1 - settings.bridge
        outputs, inputs = (len(rows.unpaired[side]) for side in (way.end, way.start))
        alone = 1.0
        if UNPAIRED in settings.members(way, ways, data):
            # Unpaired inputs teach far less than outputs, so they claim less time.
            alone = max(LEAST_FOR_PAIRS, len(rows.pairs) / (len(rows.pairs) + outputs))
            alone = min(alone, 1 - LABELLED * inputs / (inputs + len(rows.pairs)))
            middle = turn * (1 - LABELLED * bool(inputs)) if outputs else turn / 2
            parts = [((0.0, middle), False)] * bool(outputs) + [((middle, turn), True)] * bool(
                inputs
            )
            for span, labels in parts:
                claim = share * (1 - alone) * turn * (span[1] - span[0]) / (turn - parts[0][0][0])
                second.append(Stage(way, UNPAIRED, span, claim, bool(outputs), labels))
        first.append(Stage(way, PAIRS, (0, turn), share * alone * turn))
    last = {s.trains: s._replace(span=(turn, 1), claim=0) for s in first + second}
    return [*first, *second, *bridges, *last.values()]


def allot(
    stages: list[Stage],
    statuses: list[StageProgress],
    share: float,
    unused: set[tuple[Direction, str | None]],
) -> float:
    """The share of the budget for the next stage, when `share` is spent. A network that is `unused`
    is not finished."""
    ratio, (stage, *later) = FINISH / (1 - FINISH), stages[len(statuses) :]
    owed = {each.trains: 0.0 for each in (stage, *later) if each.finishing}
    for past, status in zip(stages, statuses, strict=False):
        if past.trains in owed and past.trains not in unused:
            owed[past.trains] += ratio * status.useful
    if stage.finishing:  # the last one with any claim takes all that is left
        return (1 - share) * owed[stage.trains] / max(sum(owed.values()), 1e-12)
    claims = sum(each.claim * (1 + ratio * bool(each.member)) for each in (stage, *later))
    return max(0.0, 1 - share - sum(owed.values())) * stage.claim / claims
