"""`bridgecore sweep`"""

import re
from argparse import Namespace
from functools import partial

from bridgecore.experiments.sweeps.cluster import Cluster
from bridgecore.experiments.sweeps.sweep import run_sweep
from bridgecore.experiments.sweeps.trials import Sweep
from bridgecore.settings import build


def run(options: Namespace) -> None:
    values = {
        key: getattr(options, key) for key in ("rho", "seeds", "seed", "protocol", "steps", "time")
    }
    values |= {"methods": options.method, "set": dict(options.set), "grid": dict(options.grid)}
    name = options.name or re.sub(r"[^\w.-]+", "-", options.out.resolve().name).lstrip(".-")
    cluster = build(Cluster, {"address": options.cluster, "gpus": options.gpus})
    run_sweep(
        build(Sweep, values), options.data, options.out, name, partial(print, flush=True), cluster
    )
    print(f"next: bridgecore report {options.out}")
