"""`bridgecore translate`"""

from argparse import Namespace
from dataclasses import fields

import bridgecore
from bridgecore.data.pictures import Size
from bridgecore.model.files import Sampling, translate_files
from bridgecore.settings import build, convert


def run(options: Namespace) -> None:
    sampling = build(
        Sampling, {field.name: getattr(options, field.name) for field in fields(Sampling)}
    )
    size = convert(Size | None, options.size, "size")
    model = bridgecore.load(options.model)
    count = translate_files(
        model,
        options.input,
        options.out,
        sampling,
        options.guide,
        size,
        options.format,
        options.half,
    )
    print(f"translated {count:,} sample{'s' * (count > 1)} into {options.out}")
