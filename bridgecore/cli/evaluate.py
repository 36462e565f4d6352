"""`bridgecore evaluate`"""

import json
from argparse import Namespace
from typing import Any

from bridgecore.api import evaluate
from bridgecore.cli.tables import print_scores


def run(options: Namespace) -> None:
    keys = ("steps", "reverse", "fuse", "metrics", "seed")
    result = evaluate(options.model, options.data, **{key: getattr(options, key) for key in keys})
    if options.json:
        print(json.dumps(result, indent=2))
        return
    _print_setting(result["protocol"], result["model"])
    marks = {result["draw_steps"]: " (a draw)", result["default_steps"]: " (default)"}
    ceiling = result["codec_ceiling"]
    rows = {
        f"model, {k} step{'s' * (k > 1)}{marks.get(k, '')}": row
        for k, row in result["scores"].items()
    }
    rows |= ({"codec's ceiling": ceiling} if ceiling else {}) | result["controls"]
    for condition, table in result["conditions"].items():
        rows |= {f"{condition}: {name}": row for name, row in table.items()}
    print_scores(rows, result["protocol"]["unavailable"])


def _print_setting(protocol: dict[str, Any], lineage: dict[str, Any]) -> None:
    request, seen = lineage["request"], lineage["supervision"]
    data = "simulated test samples" if protocol["simulated"] else "test samples"
    peak = f", peak {protocol['peak']:g}" if protocol["peak"] else ""
    print(
        f"{protocol['test_samples']:,} {data}, {protocol['direction']}{peak}. {protocol['origin']}"
    )
    print(
        f"{request['method']} on {seen['pairs']:,} pairs (rho {request['rho']:g},"
        f" {request['protocol']}): {lineage['steps']:,} steps in {lineage['seconds']:.0f} s on"
        f" {lineage['hardware']}{'' if lineage['finished'] else ', unfinished'}"
    )
    if protocol["test_overlap"]:
        print(f"warning: {protocol['test_overlap']:,} test pairs also occur in the training data")
    if protocol["seen_pairs"]:
        print(
            f"note: {protocol['seen_pairs']:,} test pairs are left out: the model trained on them"
        )
    elif protocol["seen_pairs"] is None:
        print(
            "note: the model was trained on another store; any overlap with this one is unchecked"
        )
