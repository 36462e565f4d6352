"""The SDB paper's synthetic experiments: which runs they need, and what the paper reports."""

from dataclasses import dataclass
from typing import Any

CLASSES = (6, 20, 100, 1000)
SHARES = (0.0, 0.1, 0.5, 1.0)
_COUPLING = "terms.marginal.coupling"

VARIANTS: dict[str, dict[str, Any]] = {
    "marginal matching only": {"terms.cycle.weight": 0},
    "+ endpoint cycle": {"terms.cycle.objective.trajectory": 0},
    "full objective": {},
    "paired only": {"terms.marginal.weight": 0, "terms.cycle.weight": 0},
    **{f"capacity {c or '∞'}": {f"{_COUPLING}.capacity": c} for c in (1, 4, 8, 16, None)},
    **{f"{k} candidate{'s' * (k > 1)}": {f"{_COUPLING}.candidates": k} for k in (1, 2, 4, 16)},
}


@dataclass(frozen=True)
class Row:
    variant: str
    rho: float
    classes: int = 6
    #: The paper's content accuracy, SWD, MMD² and cycle MSE, where it prints them.
    paper: tuple[str, ...] = ()


# The paper repeats its unpaired rows for each ρ. They use no pairs, so they are run once.
TABLE_1 = [
    Row("marginal matching only", 0.0, paper=("0.162", "0.0202", "−1.0e-04", "0.972")),
    Row("+ endpoint cycle", 0.0, paper=("0.662", "0.0189", "−1.7e-04", "0.831")),
    Row("full objective", 0.0, paper=("0.868", "0.0197", "−1.1e-04", "0.680")),
    Row("paired only", 0.5, paper=("0.641", "0.0195", "−1.3e-04", "0.845")),
    Row("full objective", 0.5, paper=("0.955", "0.0193", "−1.5e-04", "0.615")),
    Row("paired only", 1.0, paper=("0.887", "0.0232", "−1.9e-05", "0.686")),
    Row("full objective", 1.0, paper=("0.965", "0.0194", "−1.5e-04", "0.604")),
]

# Figures 3 and 6. The paper's text gives these few values of their curves.
_QUOTED = {
    ("full objective", 0.0, 20): ("above 0.82",),
    ("full objective", 0.0, 100): ("above 0.82",),
    ("full objective", 0.0, 1000): ("0.632",),
    ("paired only", 0.1, 6): ("0.183",),
    ("paired only", 0.1, 1000): ("near 0",),
    **{(row.variant, row.rho, row.classes): row.paper[:1] for row in TABLE_1},
}
CLASS_SWEEP = [
    Row(variant, rho, classes, _QUOTED.get((variant, rho, classes), ()))
    for classes in CLASSES
    for rho in SHARES
    for variant in ("paired only", "full objective")
    if rho or variant == "full objective"
]

# The paper does not give these tables' ρ. Their 0.955 is table 1's figure at ρ = 0.5.
TABLE_5 = [
    Row(variant, 0.5, paper=(accuracy,))
    for variant, accuracy in {
        "capacity 1": "0.941",
        "full objective": "0.955",
        "capacity 4": "0.954",
        "capacity 8": "0.949",
        "capacity 16": "0.937",
        "capacity ∞": "0.921",
    }.items()
]
TABLE_6 = [
    Row(variant, 0.5, paper=(accuracy,))
    for variant, accuracy in {
        "1 candidate": "0.845",
        "2 candidates": "0.899",
        "4 candidates": "0.931",
        "full objective": "0.955",
        "16 candidates": "0.971",
    }.items()
]
TABLE_6_RUNTIMES = (1.00, 1.62, 2.83, 5.26, 10.12)

ROWS = [*TABLE_1, *CLASS_SWEEP, *TABLE_5, *TABLE_6]
