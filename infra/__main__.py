"""`python -m infra up` starts the local team stack, and `down` stops it."""

import argparse
from pathlib import Path

from bridgecore.cli.main import plain_errors
from infra.stack import Stack


def main() -> None:
    parser = argparse.ArgumentParser("python -m infra")
    parser.add_argument("action", choices=("up", "down"))
    parser.add_argument("services", nargs="*", help="only these (default: all)")
    parser.add_argument(
        "--port", type=int, default=15400, help="the first of 20, on the first start"
    )
    options = parser.parse_args()
    with plain_errors():
        stack = Stack(Path(".stack").absolute(), options.port)
        if options.action == "up":
            stack.up(options.services)
        else:
            stack.down(options.services)


main()
