"""`bridgecore score`"""

import json
from argparse import Namespace

from bridgecore.cli.tables import print_scores
from bridgecore.data.pictures import Size
from bridgecore.evaluation.score import score
from bridgecore.settings import Positive, convert


def run(options: Namespace) -> None:
    size = convert(Size | None, options.size, "size")
    peak = convert(Positive | None, options.peak, "peak")
    result = score(options.outputs, options.truth, options.metrics, size, peak)
    if options.json:
        print(json.dumps(result, indent=2))
    else:
        print(
            f"{result['samples']:,} outputs, {result['truths']:,} truths, peak {result['peak']:g}"
        )
        print_scores({"outputs": result["metrics"]}, result["unavailable"])
