"""DCDB's analysis of the attention at the bottleneck, over one long sampling."""

from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from bridgecore.data.store import Store
from bridgecore.evaluation.previews import png
from bridgecore.modalities.domains import Direction
from bridgecore.model.model import Model
from bridgecore.tasks.fusion.networks import DualNetwork

STEPS = 20
MOST_SAMPLES = 8
MAPS = 5


class AttentionSummary(NamedTuple):
    #: The mean absolute change from one step to the next, of the queries and keys of the state's
    #: tokens (x) and the hint's (y), and their mean. Lower is more stable.
    stability: dict[str, float]
    #: The attention matrix at some times, averaged over heads and samples, as a PNG.
    maps: bytes


def watch_attention(model: Model, store: Store, rows: np.ndarray) -> AttentionSummary | None:
    """On central training-sized windows of some sources. None for networks without it."""
    bridge = model.translator.bridge(model.translator.directions[0])
    if not isinstance(bridge.network, DualNetwork):
        return None
    fusion, spec, seen = bridge.network.fusion, model.translator.spec, []

    def centre(picture: np.ndarray) -> np.ndarray:
        spans = zip(picture.shape, spec.windows["source"], strict=False)
        return np.atleast_3d(picture[*(slice((n - w) // 2, (n + w) // 2) for n, w in spans)])

    with fusion.project.register_forward_hook(
        lambda _, __, out: seen.append(torch.stack(fusion.split(out)[:2]).float().cpu())
    ):
        for row in rows[:: max(1, len(rows) // MOST_SAMPLES)][:MOST_SAMPLES]:
            inputs = [centre(store.samples[side][row])[None] for side in ("source", "guide")]
            model.run(inputs, Direction.FORWARD, STEPS)
    times = spec.solver.times(bridge.process, STEPS)[:-1]
    if len(times) < STEPS or len(seen) % STEPS:
        return None
    # (samples, steps, query or key, heads, tokens, features)
    series = torch.stack(seen)[:, :, :, 0].unflatten(0, (-1, STEPS))
    change = series.diff(dim=1).abs().unflatten(4, (2, -1)).mean((0, 1, 3, 5, 6))
    stability = dict(zip(("q_x", "q_y", "k_x", "k_y"), change.flatten().tolist(), strict=True))
    figure = Figure((2 * MAPS, 2.3), layout="constrained")
    for axes, step in zip(
        figure.subplots(1, MAPS), np.linspace(0, STEPS - 1, MAPS).astype(int), strict=True
    ):
        query, key = series[:, step].unbind(1)
        matrix = (query @ key.mT / key.shape[-1] ** 0.5).softmax(-1).mean((0, 1))
        axes.imshow(matrix.numpy() * len(matrix), vmin=0, vmax=4, cmap="magma")
        axes.set(title=f"t = {float(times[step]):.2g}", xticks=[], yticks=[])
    return AttentionSummary(stability | {"mean": float(change.mean())}, png(figure))
