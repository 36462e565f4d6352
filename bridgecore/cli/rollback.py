"""`bridgecore rollback`"""

from argparse import Namespace

from bridgecore.experiments.registry.versions import rollback


def run(options: Namespace) -> None:
    name = options.name.removeprefix("models:/").removesuffix("@champion")
    old, new = rollback(name, options.to)
    print(
        f"models:/{name}@champion is now version {new}" + f", not {old}" * (old not in (None, new))
    )
