"""`bridgecore demo`"""

from argparse import Namespace

from bridgecore.cli.prepare import summarise
from bridgecore.cli.report import report
from bridgecore.data.store import write_store
from bridgecore.experiments.sweeps.sweep import run_sweep
from bridgecore.experiments.sweeps.trials import Sweep
from bridgecore.tasks.synthetic.data import Synthetic

SWEEP = Sweep(rho=(0.0, 0.001, 1.0), methods=("auto", "paired"), steps=1500)


def run(options: Namespace) -> None:
    data, store = options.out / "synthetic.h5", Synthetic().generate()
    write_store(data, store)
    summarise(store, data)
    run_sweep(SWEEP, data, options.out, "demo")
    report(options.out)
    print('load the best model, from this folder, with bridgecore.load("models:/demo@champion")')
