"""`bridgecore report`"""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from bridgecore.experiments.report import write_report
from bridgecore.experiments.results import measure
from bridgecore.experiments.verdicts import against_controls, headline
from bridgecore.metrics.catalogue import METRICS


def run(options: Namespace) -> None:
    report(options.folder, options.data, options.metrics)


def report(folder: Path, data: Path | None = None, metrics: Iterable[str] = ()) -> None:
    results = measure(folder, folder / "evaluation", data, metrics)
    write_report(folder / "evaluation", folder / "report.html")
    simulated = ", simulated data" * results.protocol["simulated"]
    print(f"{METRICS[headline(results)[0]].title} on the test split{simulated}:")
    for line in against_controls(results):
        print(f"  {line}")
    for name, cause in results.protocol["unavailable"].items():
        print(f"{METRICS[name].title}: unavailable: {cause}")
    print(f"wrote {folder / 'report.html'}")
