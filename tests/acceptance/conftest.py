"""Drills at real budgets. They print the figures of docs/results.md; run them with `-s`."""

import json
import os

import pytest

from bridgecore.experiments.reports.results import Results


@pytest.fixture
def bridgecore(python, tmp_path):
    """Runs a command as a user would, on every core."""

    def run(*arguments):
        threads = str(len(os.sched_getaffinity(0)))
        return python("-m", "bridgecore", *arguments, cwd=tmp_path, OMP_NUM_THREADS=threads).stdout

    return run


@pytest.fixture
def sweep(bridgecore, tmp_path):
    """Sweeps and reports. Returns the cells by (method, ρ), and the controls."""

    def run(data, options, out="sweep", metrics=""):
        bridgecore("sweep", data, "--out", out, *options.split())
        bridgecore("report", out, "--metrics", metrics)
        results = Results.read(tmp_path / out / "evaluation")
        print(f"\n{data} {options}")
        for cell in results.cells():
            for steps, row in cell.first.scores.items():
                found = {name: cell.estimate(name, int(steps)) for name in row}
                shown = (f"{n} {mean:.4f}±{half or 0:.4f}" for n, (mean, half) in found.items())
                print(f"  {cell.method}, {cell.pairs} pairs, {steps} steps:", *shown)
        ceilings = {
            f"{c.method}, {c.pairs} pairs, ceiling": c.first.ceiling for c in results.cells()
        }
        for name, row in (ceilings | results.controls).items():
            if row:
                print(f"  {name}:", *(f"{metric} {value:.4f}" for metric, value in row.items()))
        return {(cell.method, cell.rho): cell for cell in results.cells()}, results.controls

    return run


@pytest.fixture(scope="session")
def no_worse():
    """Whether `auto` is behind `paired` by no more than their 95% intervals allow."""

    def check(cells, rho, metric, sign, steps=None):
        (auto, one), (paired, other) = (
            cells[m, rho].estimate(metric, steps) for m in ("auto", "paired")
        )
        return sign * (auto - paired) >= -((one**2 + other**2) ** 0.5)

    return check


@pytest.fixture
def run(bridgecore):
    """Trains one model. Returns what `evaluate --json` gives."""

    def train(data, options, out="run", metrics=""):
        print(bridgecore("train", data, "--out", out, *options.split()))
        result = json.loads(bridgecore("evaluate", out, data, "--json", "--metrics", metrics))
        for name, row in (result["scores"] | result["controls"]).items():
            print(f"  {name}:", *(f"{metric} {value:.4f}" for metric, value in row.items()))
        return result

    return train
