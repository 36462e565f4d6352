"""Pictures of what a model does: source / output / truth grids, and scatter plots of vectors."""

import io

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.estimates.cells import principal_axes
from bridgecore.evaluation.benchmark import split_rows, translate_rows
from bridgecore.missing import as_floats, masked
from bridgecore.modalities.domains import Direction
from bridgecore.modalities.thumbnails import displayed
from bridgecore.model.model import Model
from bridgecore.model.translator import TARGET

COLUMNS = 7
POINTS = 1500
LONGEST = 1024


def preview(model: Model, store: Store, split: Split, way: Direction | None = None) -> bytes | None:
    """A PNG of evenly spaced, unpicked samples of a split. None if the split is empty."""
    way = way or model.translator.directions[0]
    rows, truths = split_rows(store, split, way)
    if not len(rows):
        return None
    pictures = not store.about.task.modality.tabular
    chosen = np.unique(np.linspace(0, len(rows) - 1, COLUMNS if pictures else POINTS).astype(int))
    rows, truths = rows[chosen], truths[chosen] if len(truths) else truths
    return png((_grid if pictures else _scatter)(model, store, way, rows, truths))


def cases(
    model: Model, store: Store, way: Direction, rows: np.ndarray, truths: np.ndarray
) -> bytes:
    return png(_grid(model, store, way, rows, truths))


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def _grid(
    model: Model, store: Store, way: Direction, rows: np.ndarray, truths: np.ndarray
) -> Figure:
    task = store.about.task

    def shown(side: str, rows: np.ndarray) -> list[np.ndarray]:
        """Of a very large picture, its top left corner."""
        most = LONGEST // max([*task.source_unit, *task.target_unit, 1])
        corner = tuple(slice(max(most, 1) * unit) for unit in task.unit(side))
        return [masked(store.samples[side][r][corner], task.domains[side].nodata) for r in rows]

    inputs = {side: shown(side, rows) for side in task.inputs(way)}
    lines = {side: (side, samples) for side, samples in inputs.items()}
    for steps in sorted({model.mean_steps, model.default_steps}):
        outputs = [
            model.run([part[None] for part in parts], way, steps)[0]
            for parts in zip(*inputs.values(), strict=True)
        ]
        lines[f"output, {steps} step{'s' * (steps > 1)}"] = (way.end, outputs)
    if real := shown(way.end, truths):
        if model.translator.codec(way.end).lossy:
            decoded = [model.reconstruct(each[None], way.end)[0] for each in real]
            lines["truth via codec"] = (way.end, decoded)
        lines["truth" if model.aim == TARGET else "clean target"] = (way.end, real)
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
    centre, scale = scaling.centre.cpu().numpy(), scaling.scale.cpu().numpy()
    return displayed(picture, scaling.domain, centre - scale, centre + scale)


def _scatter(
    model: Model, store: Store, way: Direction, rows: np.ndarray, truths: np.ndarray
) -> Figure:
    outputs = {
        f"output, {steps} step{'s' * (steps > 1)}": translate_rows(model, store, way, rows, steps)
        for steps in sorted({model.default_steps, model.draw_steps})
    }
    real = truths if len(truths) else store.rows(way.end, Split.TRAIN)[:POINTS]
    panels = {
        way.start: store.values(way.start, rows),
        **outputs,
        "truth" if len(truths) else "real targets": store.values(way.end, real),
    }
    points = [_plotted(values) for values in panels.values()]
    flat = [*_planes(points[:1]), *_planes(points[1:])]
    # One colour per sample across the panels shows where each source went.
    if way.start in store.labels:
        colours = colormaps["tab10"](store.labels[way.start][rows] % 10)
    else:
        colours = colormaps["viridis"](flat[0][:, 0].argsort().argsort() / len(rows))
    figure = Figure((10, 10.2 / len(panels)), layout="constrained")
    panes = figure.subplots(1, len(panels))
    for axes in panes[1:-1]:
        axes.sharex(panes[-1])
        axes.sharey(panes[-1])
    for axes, title, xy in zip(panes, panels, flat, strict=True):
        axes.scatter(*xy.T, s=4, c="grey" if title == "real targets" else colours, linewidths=0)
        axes.set_title(title + " (principal axes)" * (points[-1].shape[1] > 2), fontsize=9)
    return figure


def _plotted(values: np.ndarray) -> np.ndarray:
    """With its column's mean in each gap, and in a range that can be squared."""
    table = torch.from_numpy(as_floats(values).reshape(len(values), -1))
    return table.where(~table.isnan(), table.nanmean(0)).nan_to_num().clamp(-1e100, 1e100).numpy()


def _planes(sets: list[np.ndarray]) -> list[np.ndarray]:
    """Each set in two dimensions: if it has more, on the principal axes of the last."""
    if sets[-1].shape[1] > 2:
        centre = sets[-1].mean(0)
        axes = principal_axes(torch.from_numpy(sets[-1] - centre), 2).numpy()
        sets = [(values - centre) @ axes for values in sets]
    return [each if each.shape[1] == 2 else np.c_[each, np.arange(len(each))] for each in sets]
