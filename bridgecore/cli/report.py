"""`bridgecore report`"""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from bridgecore.experiments.reports.measuring import measure
from bridgecore.experiments.reports.page import write_report
from bridgecore.experiments.reports.results import RESULTS
from bridgecore.experiments.reports.verdicts import (
    against_controls,
    headline,
    spread,
    worth_of_unpaired,
)
from bridgecore.metrics.catalogue import METRICS
from bridgecore.outputs import Outputs


def run(options: Namespace) -> None:
    report(options.folder, options.data, options.metrics, options.out)


def report(
    folder: Path, data: Path | None = None, metrics: Iterable[str] = (), out: Path | None = None
) -> None:
    out = out or folder
    if (out / "report.html").exists() and not (out / "evaluation" / RESULTS).exists():
        Outputs().check(out / "report.html", "move it, or pick another --out")
    results = measure(folder, out / "evaluation", data, metrics)
    write_report(out / "evaluation", out / "report.html")
    simulated = ", simulated data" * results.protocol["simulated"]
    for part in results.directions:
        way = f", {part.protocol['direction']}" * bool(results.reverse)
        print(f"{METRICS[headline(part)[0]].title} on the test split{way}{simulated}:")
        for line in [*against_controls(part), *worth_of_unpaired(part)]:
            print(f"  {line}")
        for at, line in enumerate(spread(part)):
            print("The 5–95% band of the draws:\n" * (not at) + f"  {line}")
    for name, cause in results.protocol["unavailable"].items():
        print(f"{METRICS[name].title}: unavailable: {cause}")
    print(f"wrote {out / 'report.html'}")
