"""`bridgecore prepare`"""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from bridgecore.data.domains import SIDES
from bridgecore.data.prepare import Preparation, prepare
from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.settings import build


def run(options: Namespace) -> None:
    names = {field.name for field in fields(Preparation)}
    values = {name: value for name, value in vars(options).items() if name in names}
    store, skipped = prepare(build(Preparation, values), options.out)
    for problem in skipped:
        print(f"skipped {problem}")
    summarise(store, options.out)


def summarise(store: Store, path: Path) -> None:
    print(f"wrote {path}")
    for side, samples in store.samples.items():
        larger = "" if samples.uniform else " or larger"
        layout = {"image": ", {1}×{0}" + larger, "views": ", {0} of {2}×{1}"}
        size = layout.get(samples.domain.kind, "").format(*samples.domain.size)
        print(f"  {side}: {len(samples):,} {samples.domain}{size}")
    for split in Split:
        pairs = store.pairs_in(split)
        lone = [len(set(store.rows(s, split)) - set(pairs[:, at])) for at, s in enumerate(SIDES)]
        counts = f"{len(pairs):,} pairs, {lone[0]:,} unpaired sources, {lone[1]:,} unpaired targets"
        print(f"  {split.name.lower()}: {counts}")
    if store.about.test_overlap:
        print(f"  warning: {store.about.test_overlap:,} test pairs also occur in the training data")
