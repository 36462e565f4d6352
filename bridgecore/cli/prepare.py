"""`bridgecore prepare`"""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

import numpy as np

from bridgecore.data.display import write_sheet
from bridgecore.data.domains import SIDES
from bridgecore.data.fan import Fan
from bridgecore.data.options import PREFIXES, Preparation
from bridgecore.data.prepare import prepare
from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.settings import build, describe


def run(options: Namespace) -> None:
    asked = preparation(options)
    found = asked.arranged()
    for key in (f"{prefix}{side}" for prefix in PREFIXES.values() for side in SIDES):
        if getattr(found, key) != getattr(asked, key):
            print(f"{key.replace('_', ' ')}: {getattr(found, key)}")
    store, notes = prepare(asked, options.out)
    for note in notes:
        print(note)
    summarise(store, options.out)


def preparation(options: Namespace) -> Preparation:
    names = {field.name for field in fields(Preparation)}
    values = {name: value for name, value in vars(options).items() if name in names}
    return build(Preparation, values | {"fan": options.fan and describe(Fan.parse(options.fan))})


def summarise(store: Store, path: Path) -> None:
    print(f"wrote {path}")
    for side, samples in store.samples.items():
        larger = "" if samples.uniform else " or larger"
        layout = {"image": ", {1}×{0}" + larger, "views": ", {0} of {2}×{1}"}
        size = layout.get(samples.domain.kind, "").format(*samples.domain.size)
        domain = store.about.task.domains[side]
        size += f", the {domain.half} halves" * bool(domain.half)
        size += ", resized as classes" * domain.classes + ", with gaps" * domain.gaps
        print(
            f"  {side}: {len(samples):,} {samples.domain}{size}"
            + f", fan {domain.fan}" * bool(domain.fan)
        )
    for split in Split:
        pairs = store.pairs_in(split)
        lone = [len(np.setdiff1d(store.rows(s, split), pairs[:, at])) for at, s in enumerate(SIDES)]
        counts = f"{len(pairs):,} pairs, {lone[0]:,} unpaired sources, {lone[1]:,} unpaired targets"
        print(f"  {split.name.lower()}: {counts}")
    for side, (copies, across) in store.about.copies.items():
        print(f"  duplicate {side}s: {copies:,}, with {across:,} across splits")
    if store.about.task.kind != "vector":
        write_sheet(store, sheet := path.with_name(f"{path.name}.png"))
        print(f"  check the {'pairs' if len(store.pairs) else 'samples'} in {sheet}")
    if store.about.test_overlap:
        print(f"  warning: {store.about.test_overlap:,} test pairs also occur in the training data")
