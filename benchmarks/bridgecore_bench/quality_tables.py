"""The quality benchmark's cases as Markdown tables of means over the seeds."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from bridgecore.evaluation.rivals import RIDGE, RIVALS
from bridgecore_bench.quality import FEW, SPOILT
from bridgecore_bench.tables import markdown

METHODS = ("auto", "paired", *RIVALS)


class Means:
    def __init__(self, cases: list[dict[str, Any]]) -> None:
        self.sets = list(dict.fromkeys(case["file"] for case in cases))
        self.pairs = list(dict.fromkeys(case["pairs"] for case in cases))
        values = defaultdict(list)
        for case in cases:
            for method, row in case["scores"].items():
                name = method if case["unpaired"] == "real" else case["unpaired"]
                for metric, value in row.items():
                    values[case["file"], case["pairs"], name, metric].append(value)
        self.means = {key: fmean(each) for key, each in values.items()}

    def __call__(self, name: str, pairs: int, method: str, metric: str = "r2") -> float | None:
        """`method` may also name a kind of spoilt unpaired rows, for `auto` on those."""
        return self.means.get((name, pairs, method, metric))

    def gap_closed(self) -> float | None:
        """Summed over the sets: how far `auto` on few pairs gets from ridge on those to ridge on
        all."""
        ends = ((FEW, "auto"), (FEW, RIDGE), (0, RIDGE))
        found = [[self(name, *end) for end in ends] for name in self.sets]
        if not (rows := [row for row in found if None not in row]):
            return None
        ours, few, whole = (sum(filter(None, column)) for column in zip(*rows, strict=True))
        return (ours - few) / (whole - few) if whole > few else None

    def page(self) -> str:
        def row(title: str, *key: Any, digits: int = 3) -> list[list[str]]:
            cells = [self(name, *key) for name in self.sets]
            shown = ["" if cell is None else f"{cell:.{digits}f}" for cell in cells]
            return [[str(key[0] or "All"), title, *shown]] if any(shown) else []

        scores, bands = [], []
        for pairs in self.pairs:
            for method in METHODS:
                scores += row(f"`{method}`" if method in METHODS[:2] else method, pairs, method)
            for kind in SPOILT:
                scores += row(f"`auto`, with {kind} as its unpaired rows", pairs, kind)
            for method, title in (("auto", "`auto`"), (RIDGE, RIDGE)):
                bands += row(f"{title}: coverage", pairs, method, "coverage")
                bands += row(f"{title}: width", pairs, method, "band", digits=2)
        seconds = [
            line for p in self.pairs for line in row("`auto`", p, "auto", "seconds", digits=0)
        ]
        parts = [
            markdown(["Pairs", title, *self.sets], rows)
            for title, rows in (("R²", scores), ("5–95% band", bands), ("Seconds", seconds))
        ]
        if (closed := self.gap_closed()) is not None:
            gap = f"of the gap from ridge on {FEW} pairs to ridge on all"
            parts.append(f"With {FEW} pairs, `auto` closes {closed:.0%} {gap}.")
        return "\n\n".join(parts)
