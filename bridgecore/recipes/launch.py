"""From a store and a request to a trained run."""

from collections.abc import Sequence
from pathlib import Path
from threading import Event

from bridgecore.data.store import Store, open_store
from bridgecore.data.supervision import reveal
from bridgecore.recipes import resolve
from bridgecore.training.loop import Callback
from bridgecore.training.runs import Request, make_plan, run
from bridgecore.training.trainer import Progress


def train(
    data: Path | Store,
    out: Path,
    request: Request,
    callbacks: Sequence[Callback] = (),
    stop: Event | None = None,
) -> Progress:
    """Train into the folder `out`, or resume there. Setting `stop` saves and returns early."""
    store = data if isinstance(data, Store) else open_store(data)
    supervision = reveal(store, request.rho, request.protocol)
    plan = make_plan(request, resolve(request, supervision), store, out)
    return run(plan, supervision, out, callbacks, stop)
