"""`bridgecore reproduce`"""

from argparse import Namespace

from bridgecore.bench.reproduction import reproduce
from bridgecore.settings import Count, convert


def run(options: Namespace) -> None:
    seeds, steps = (convert(Count, getattr(options, key), key) for key in ("seeds", "steps"))
    print(f"wrote {reproduce(options.out, seeds, steps, print)}")
