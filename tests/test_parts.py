"""A plugin's parts of several families work together, from outside the package."""

import numpy as np

PLUGIN = """
from dataclasses import dataclass, replace

import numpy as np
import torch
from bridgecore.parts import *


class Text(FileFormat, name="text"):
    suffixes = (".vec",)

    def holds(self, domain):
        return domain.modality.tabular

    def read(self, path, bands=0, indices=False):
        return Sample(np.loadtxt(path))

    def write(self, path, sample):
        np.savetxt(path, sample.values)


@dataclass(frozen=True, eq=False)
class Line(Predictor, name="line"):
    matrix: torch.Tensor

    def compute(self, inputs, evaluate):
        return inputs @ self.matrix


@dataclass(frozen=True)
class Squares(Candidate, name="squares"):
    title = "least squares"

    def fits(self, problem):
        x, y = problem.source.paired, problem.target.paired
        held_out = torch.zeros_like(y)
        for fold in problem.folds(3):
            held_out[fold] = x[fold] @ torch.linalg.lstsq(x[~fold], y[~fold]).solution
        yield Fit(Line(torch.linalg.lstsq(x, y).solution), held_out)


@dataclass(frozen=True)
class Negation(Teacher, name="negation"):
    title = "negation"

    def invent(self, step, direction, batch):
        return -batch.sides[direction.end]


def taught(data):
    recipe = METHODS["auto"].recipe(data)
    term = recipe.terms["pairs"]
    coupling = replace(term.coupling, teachers=(Negation(),))
    return replace(recipe, terms={"pairs": replace(term, coupling=coupling)})


METHODS["taught"] = Method(taught)
"""

SCRIPT = """
from bridgecore.cli.main import main

for command in (
    "prepare --source a --target b --pairs name --out data.h5",
    "train data.h5 --out line --steps 2 --set estimate.candidates=squares",
    "train data.h5 --out taught --steps 150 --method taught --rho 0",
):
    main(command.split())
"""


def test_a_format_an_estimate_a_teacher_and_a_method(python, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    rows = np.random.default_rng(0).normal(size=(200, 2))
    for side, values in {"a": rows, "b": -rows}.items():
        (tmp_path / side).mkdir()
        for at, row in enumerate(values):
            np.savetxt(tmp_path / side / f"{at}.vec", row)
    said = python("-c", SCRIPT, cwd=tmp_path, BRIDGECORE_PLUGINS="mine").stdout
    assert "least squares" in said
    assert "negation" in said
    script = "".join(
        f"main(['translate', '{run}', 'a', '--out', '{run}-out']);" for run in ("line", "taught")
    )
    python(
        "-c",
        f"from bridgecore.cli.main import main; {script}",
        cwd=tmp_path,
        BRIDGECORE_PLUGINS="mine",
    )
    for run, most in (("line", 0.01), ("taught", 0.3)):  # the identity errs by 4
        made = np.array([np.loadtxt(tmp_path / f"{run}-out/{at}.vec") for at in range(200)])
        assert np.square(made + rows).mean() < most
