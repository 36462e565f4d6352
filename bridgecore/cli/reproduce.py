"""`bridgecore reproduce`"""

from argparse import Namespace

from bridgecore.settings import Count, convert
from bridgecore_bench.reproduction import reproduce


def run(options: Namespace) -> None:
    seeds, steps = (convert(Count, getattr(options, key), key) for key in ("seeds", "steps"))
    print(f"wrote {reproduce(options.out, seeds, steps, print)}")
