"""Runs the quality benchmark's cases, each on a core of its own."""

import json
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bridgecore.cores import usable_cores
from bridgecore.outputs import Outputs
from bridgecore_bench import pictures, quality

Case = quality.Case | pictures.Case


def run_cases(cases: Sequence[Case], out: Path | None = None) -> list[dict[str, Any]]:
    """Each case's settings and `scores`. `out` keeps them as they come."""
    found = []
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        for case in tqdm(pool.map(_run, cases), total=len(cases), leave=False, disable=None):
            found.append(case)
            if out:
                keep_figures(out, {"cases": found})
    return found


def keep_figures(out: Path, figures: object) -> None:
    with Outputs(overwrite=True).file(out) as draft:
        draft.write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")


def _run(case: Case) -> dict[str, Any]:
    torch.set_num_threads(1)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        return case._asdict() | {"file": case.file.stem, "scores": case.measure(Path(folder))}
