"""`bridgecore score`"""

import json
from argparse import Namespace

from bridgecore.cli.tables import print_scores
from bridgecore.data.preprocessing import Preprocessing
from bridgecore.data.table_options import TableOptions
from bridgecore.evaluation.score import score
from bridgecore.settings import Positive, Size, convert
from bridgecore.tasks.fusion.score import score_fusion


def run(options: Namespace) -> None:
    size = convert(Size | None, options.size, "size")
    peak = convert(Positive | None, options.peak, "peak")
    nodata = [] if options.nodata is None else [options.nodata]
    preprocessing = Preprocessing(
        size,
        nodata=tuple(nodata),
        channels=options.channels,
        kind=options.modality,
        table=TableOptions(id=options.id, sheet=options.sheet),
    )
    if options.guide:
        result = score_fusion(
            options.outputs, options.truth, options.guide, options.metrics, preprocessing, peak
        )
    else:
        result = score(options.outputs, options.truth, options.metrics, preprocessing, peak)
    if options.json:
        if options.guide and "psnr" in options.metrics:  # under the name that was asked for
            for table in (result["metrics"], result["protocol"]):
                table["psnr"] = table.pop("psnr_ab")
        print(json.dumps(result, indent=2))
    else:
        print(
            f"{result['samples']:,} outputs, {result['truths']:,} truths, peak {result['peak']:g}"
        )
        print_scores({"outputs": result["metrics"]}, result["unavailable"])
        for warning in result.get("warnings", ()):
            print(f"warning: {warning}")
