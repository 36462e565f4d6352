"""One HTML page with no script and no outside file."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bridgecore.experiments.reports import charts, verdicts
from bridgecore.experiments.reports.results import Cell, Results
from bridgecore.files import atomic
from bridgecore.metrics.catalogue import METRICS, Metric

CHARTED = (
    "r2",
    "accuracy",
    "foscttm",
    "psnr",
    "lpips",
    "ssim",
    "iou",
    "chamfer",
    "nna",
    "mse",
    "swd",
    "cycle_share",
)


def write_report(evaluation: Path, page: Path) -> None:
    """Render the results and pictures in the folder `evaluation`."""
    results = Results.read(evaluation)
    environment = Environment(
        loader=PackageLoader("bridgecore.experiments.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["png"] = lambda data: (
        f"data:image/png;base64,{base64.b64encode(data).decode()}"
    )
    environment.filters["shown"] = format
    html = environment.get_template("report.html").render(
        whole=results,
        parts=[_part(part, evaluation) for part in results.directions],
        figure=Metric("", False, ""),
        section=(path := results.benchmark.section)
        and environment.from_string(path.read_text("utf-8")),
        no_better=verdicts.NO_BETTER,
        worse_draw=verdicts.WORSE_DRAW,
        misleading=verdicts.MISLEADING,
    )
    with atomic(page) as draft:
        draft.write_text(html, encoding="utf-8", errors="replace")  # file names may be no UTF-8


def _part(results: Results, evaluation: Path) -> dict[str, Any]:
    """What the page shows of one direction."""
    cells = results.cells()
    present = {name for cell in cells for row in cell.first.scores.values() for name in row}
    metric, steps = verdicts.headline(results)
    charted = [name for name in (*results.benchmark.headlines, *CHARTED) if name in present][:3]
    at_one_step = dict.fromkeys(verdicts.AGAINST_THE_TRUTH, 1)
    when = (
        "at one step, for methods that have a mean there"
        if steps
        else "of what translate gives by default"
    )

    def picture(cell: Cell, kind: str) -> bytes | None:
        path = results.picture(evaluation, cell, kind)
        return path.read_bytes() if path.exists() else None

    return {
        "results": results,
        "cells": cells,
        "metrics": {name: each for name, each in METRICS.items() if name in present},
        "headline": f"{METRICS[metric].title} {when}",
        "against_controls": verdicts.against_controls(results),
        "worth_of_pairs": verdicts.worth_of_pairs(results),
        "worth_of_unpaired": verdicts.worth_of_unpaired(results),
        "spread": verdicts.spread(results),
        "chart": charts.against_pairs(cells, results.controls, charted, at_one_step),
        "curves": charts.learning_curves(cells),
        "picture": picture,
    }
