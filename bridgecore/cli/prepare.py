"""`bridgecore prepare`"""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

import numpy as np

from bridgecore.data.contact_sheet import write_sheet
from bridgecore.data.options import PREFIXES, Preparation
from bridgecore.data.prepare import prepare
from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.errors import listed
from bridgecore.modalities.domains import SIDES
from bridgecore.modalities.sensors import Sensor
from bridgecore.settings import build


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
    names |= {option for sensor in Sensor.entries().values() for option in sensor.options}
    values = {name: value for name, value in vars(options).items() if name in names}
    return build(Preparation, values)


def summarise(store: Store, path: Path) -> None:
    print(f"wrote {path}")
    for side, samples in store.samples.items():
        domain = store.about.task.domains[side]
        size = f", {size}" if (size := domain.modality.describe_size(domain.size)) else ""
        size += " or larger" * (domain.modality.windowed and not samples.uniform)
        size += f", the {domain.half} halves" * bool(domain.half)
        size += ", resized as classes" * domain.classes + ", with gaps" * domain.gaps
        size += f", {domain.sensor.name} {domain.sensor}" if domain.sensor else ""
        print(f"  {side}: {len(samples):,} {samples.domain}{size}")
        if schema := domain.schema:
            ids = "no ids" if schema.id is None else f"ids from '{schema.id or 'the first column'}'"
            print(f"    {ids}; columns: {listed([column.name for column in schema.columns])}")
            if texts := [f"{c.name} ({c.width})" for c in schema.columns if c.categories]:
                print(f"    categories: {listed(texts, 20)}")
    for split in Split:
        pairs = store.pairs_in(split)
        lone = [len(np.setdiff1d(store.rows(s, split), pairs[:, at])) for at, s in enumerate(SIDES)]
        counts = f"{len(pairs):,} pairs, {lone[0]:,} unpaired sources, {lone[1]:,} unpaired targets"
        print(f"  {split.name.lower()}: {counts}")
    for side, (copies, across) in store.about.copies.items():
        print(f"  duplicate {side}s: {copies:,}, with {across:,} across splits")
    if not store.about.task.modality.tabular:
        write_sheet(store, sheet := path.with_name(f"{path.name}.png"))
        print(f"  check the {'pairs' if len(store.pairs) else 'samples'} in {sheet}")
    if store.about.test_overlap:
        print(f"  warning: {store.about.test_overlap:,} test pairs also occur in the training data")
