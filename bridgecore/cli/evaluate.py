"""`bridgecore evaluate`"""

import json
from argparse import Namespace
from typing import Any

import bridgecore
from bridgecore.cli.tables import print_scores
from bridgecore.data.domains import Direction
from bridgecore.data.store import open_store
from bridgecore.evaluation.benchmark import check_fit
from bridgecore.evaluation.fusion import benchmark_for
from bridgecore.metrics.catalogue import METRICS
from bridgecore.settings import Steps, convert


def run(options: Namespace) -> None:
    steps = convert(list[Steps], options.steps, "steps")
    model, store = bridgecore.load(options.model), open_store(options.data)
    check_fit(model, store)
    direction = Direction.REVERSE if options.reverse else Direction.FORWARD
    benchmark = benchmark_for(store, model.fuses or options.fuse, direction, options.metrics)
    scores = benchmark.measure_model(model, steps, options.seed)
    controls, protocol = benchmark.measure_controls(), benchmark.protocol()
    ceiling = benchmark.measure_ceiling(model)
    conditions = {
        name: {"model": row} | benchmark.controls_by_condition().get(name, {})
        for name, row in benchmark.model_by_condition(model, options.seed).items()
    }
    if options.json:
        used = {name: METRICS[name].protocol for row in scores.values() for name in row}
        result = {
            "scores": scores,
            "default_steps": model.default_steps,
            "controls": controls,
            "codec_ceiling": ceiling,
            "conditions": conditions,
        }
        print(
            json.dumps(
                result | {"protocol": protocol | {"metrics": used}, "model": model.lineage},
                indent=2,
            )
        )
        return
    _print_setting(protocol, model.lineage)
    marks = {model.default_steps: " (default)"}
    rows = {f"model, {k} step{'s' * (k > 1)}{marks.get(k, '')}": row for k, row in scores.items()}
    rows |= ({"codec's ceiling": ceiling} if ceiling else {}) | controls
    rows |= {
        f"{each}: {name}": row for each, table in conditions.items() for name, row in table.items()
    }
    print_scores(rows, benchmark.unavailable)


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
    if protocol["data_digest"] != lineage["data_digest"]:
        print(
            "note: the model was trained on another store; any overlap with this one is unchecked"
        )
