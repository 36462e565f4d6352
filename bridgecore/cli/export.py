"""`bridgecore export`"""

import re
from argparse import Namespace

import bridgecore
from bridgecore.errors import BridgecoreError
from bridgecore.model.export import export
from bridgecore.model.inputs import Translation
from bridgecore.outputs import Outputs
from bridgecore.settings import Size, Steps, convert


def run(options: Namespace) -> None:
    if options.out.suffix.lower() != ".onnx":
        raise BridgecoreError(f"{options.out}: the output's name must end in .onnx")
    size = None
    if options.size:
        sides = convert(list[Size], re.split("[x×]", options.size, maxsplit=1), "size")
        size = (sides[-1], sides[0])
    model = bridgecore.load(options.model)
    wanted = model.mean_steps if options.steps is None else convert(Steps, options.steps, "steps")
    (steps,) = model.step_counts([wanted])
    asked = Translation.of(steps=steps, reverse=options.reverse, half=options.half)
    shapes, gap = export(model, options.out, asked, size, Outputs(options.overwrite))
    print(f"wrote {options.out}: {steps} step{'s' * (steps > 1)}, in the data's units")
    for name, example in shapes.items():
        print(
            f"  input {name}: {example.shape}, {example.dtype}"
            + ", standard normal" * (name == "noise")
        )
    print(f"  it agrees with PyTorch to {gap:.1e} of the output's range")
