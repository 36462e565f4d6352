"""Pictures of what a model does: source / output / truth grids, and scatter plots of vectors."""

import io
import math

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from bridgecore.data.domains import Direction
from bridgecore.data.rendering import render_voxels, ring
from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.evaluation.benchmark import split_rows, translate_rows
from bridgecore.model.model import Model

COLUMNS = 7
POINTS = 1500
CELL = 192


def preview(model: Model, store: Store, split: Split) -> bytes | None:
    """A PNG of evenly spaced, unpicked samples of a split. None if the split is empty."""
    rows, truths = split_rows(store, split, Direction.FORWARD)
    if not len(rows):
        return None
    pictures = store.about.task.kind != "vector"
    chosen = np.unique(np.linspace(0, len(rows) - 1, COLUMNS if pictures else POINTS).astype(int))
    rows, truths = rows[chosen], truths[chosen] if len(truths) else truths
    return png((_grid if pictures else _scatter)(model, store, rows, truths))


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def _grid(model: Model, store: Store, rows: np.ndarray, truths: np.ndarray) -> Figure:
    inputs = store.about.task.inputs(Direction.FORWARD)
    lines = {side: (side, [store.samples[side][row] for row in rows]) for side in inputs}
    for steps in sorted({model.mean_steps, model.default_steps}):
        outputs = [
            translate_rows(model, store, Direction.FORWARD, r, steps)[0] for r in rows[:, None]
        ]
        lines[f"output, {steps} step{'s' * (steps > 1)}"] = ("target", outputs)
    if len(truths):
        real = [store.samples["target"][row] for row in truths]
        if model.translator.codec("target").lossy:
            lines["truth via codec"] = (
                "target",
                [model.reconstruct(r[None], "target")[0] for r in real],
            )
        lines["clean target" if model.fuses else "truth"] = ("target", real)
    return tiled(
        {title: [_displayed(model, side, p) for p in each] for title, (side, each) in lines.items()}
    )


def tiled(lines: dict[str, list[Image.Image]], cell: tuple[float, float] = (1.4, 1.4)) -> Figure:
    """A titled row of pictures per line. `cell` is a picture's room, in inches."""
    columns = max(map(len, lines.values()))
    figure = Figure((cell[0] * columns + 0.3, cell[1] * len(lines)))
    figure.subplots_adjust(0.3 / figure.get_figwidth(), 0.005, 0.998, 0.995, 0.02, 0.02)
    grid = figure.subplots(len(lines), columns, squeeze=False)
    for line, (title, pictures) in zip(grid, lines.items(), strict=True):
        line[0].set_ylabel(title, fontsize=9)
        for axes, picture in zip(line, pictures, strict=True):
            axes.imshow(picture, interpolation="nearest")
            axes.set(xticks=[], yticks=[], frame_on=False)
    return figure


def _displayed(model: Model, side: str, picture: np.ndarray) -> Image.Image:
    """In the codec's range, so that outputs and truths share one scale."""
    scaling = model.translator.codec(side).scaling
    if scaling.domain.kind == "voxels":
        return Image.fromarray(render_voxels(picture[None], ring(1), CELL)[0, 0, ..., 0]).convert(
            "RGB"
        )
    values = scaling.read(picture[None])[0].cpu().numpy()
    if scaling.domain.kind == "views":  # the first four, two by two
        values = np.block(
            [[values[:, (row + column) % values.shape[1]] for column in (0, 1)] for row in (0, 2)]
        )
    elif scaling.domain.kind == "vector":  # a grey square per feature
        values = np.resize(values / 2, (1, *[math.ceil(len(values) ** 0.5)] * 2))
    planes = values[:3] if len(values) >= 3 else values[:1].repeat(3, 0)
    shown = Image.fromarray(
        ((planes.transpose(1, 2, 0).clip(-1, 1) + 1) * 127.5).round().astype("u1")
    )
    shown.thumbnail((CELL, CELL))
    return shown


def _scatter(model: Model, store: Store, rows: np.ndarray, truths: np.ndarray) -> Figure:
    outputs = translate_rows(model, store, Direction.FORWARD, rows, model.default_steps)
    real = truths if len(truths) else store.rows("target", Split.TRAIN)[:POINTS]
    panels = {
        "source": store.samples["source"].take(rows),
        f"output, {model.default_steps} steps": outputs,
        "truth" if len(truths) else "real targets": store.samples["target"].take(real),
    }
    points = [values.reshape(len(values), -1).astype(float) for values in panels.values()]
    flat = [
        _plane(values, basis)
        for values, basis in zip(points, (points[0], points[2], points[2]), strict=True)
    ]
    # One colour per sample across the panels shows where each source went.
    if "source" in store.labels:
        colours = colormaps["tab10"](store.labels["source"][rows] % 10)
    else:
        colours = colormaps["viridis"](flat[0][:, 0].argsort().argsort() / len(rows))
    figure = Figure((10, 3.4), layout="constrained")
    panes = figure.subplots(1, 3)
    panes[1].sharex(panes[2])
    panes[1].sharey(panes[2])
    for axes, title, xy in zip(panes, panels, flat, strict=True):
        axes.scatter(*xy.T, s=4, c="grey" if title == "real targets" else colours, linewidths=0)
        axes.set_title(title + " (principal axes)" * (points[2].shape[1] > 2), fontsize=10)
    return figure


def _plane(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    if values.shape[1] > 2:
        centre = basis.mean(0)
        values = (values - centre) @ np.linalg.svd(basis - centre, full_matrices=False)[2][:2].T
    return values if values.shape[1] == 2 else np.c_[values, np.arange(len(values))]
