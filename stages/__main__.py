"""The stages other than the sweep, which is a Prefect flow."""

import argparse

from bridgecore.cli.main import plain_errors
from bridgecore.cli.prepare import summarise
from bridgecore.experiments.reports.measuring import measure
from bridgecore.experiments.reports.page import write_report
from bridgecore.experiments.reports.results import write_summary
from stages.params import Outputs, read_params


def main() -> None:
    parser = argparse.ArgumentParser("python -m stages")
    parser.add_argument("stage", choices=("check", "prepare", "evaluate", "report"))
    parser.add_argument("task", nargs="?", default="")
    options = parser.parse_args()
    with plain_errors():
        params = read_params()
        if options.stage == "check":
            return
        task, outputs = params.task(options.task), Outputs(options.task)
        if options.stage == "prepare":
            summarise(task.prepare.write(params.data[options.task], outputs.data), outputs.data)
        elif options.stage == "evaluate":
            results = measure(outputs.sweep, outputs.evaluation, metrics=task.metrics)
            write_summary(results, outputs.metrics, outputs.plot)
        else:
            write_report(outputs.evaluation, outputs.report)
            print(f"wrote {outputs.report}")


main()
