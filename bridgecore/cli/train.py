"""`bridgecore train`"""

import signal
import sys
import time
from argparse import Namespace
from threading import Event
from typing import Never

from tqdm import tqdm

from bridgecore import ranks
from bridgecore.api import PREVIEW, train_with_previews
from bridgecore.training.loop import Callback, Moment
from bridgecore.training.runs import Request
from bridgecore.training.trainer import Trainer

#: Where there is no terminal to redraw, a line this often shows that training is alive.
LOG_SECONDS = 30


def run(options: Namespace) -> None:
    values = {key: getattr(options, key) for key in ("method", "rho", "protocol", "seed", "steps")}
    request = Request.of(options.time or None, dict(options.set), **values)
    stop, display = Event(), _Display()
    # The step in flight finishes and is saved, so nothing is lost.
    before = {s: signal.signal(s, lambda *_: stop.set()) for s in (signal.SIGINT, signal.SIGTERM)}
    try:
        with ranks.joined():
            leader = ranks.rank() == 0
            progress = train_with_previews(
                options.data, options.out, request, [display] * leader, stop
            )
    finally:
        display.close()
        for number, handler in before.items():
            signal.signal(number, handler)
    if not leader:
        return
    if progress.share < 1:
        print(
            f"stopped at step {progress.step:,}; the model is usable, and this command resumes it"
        )
        raise SystemExit(130)
    for note in progress.notes.values():
        print(note)
    state = "trained" if display.bar is not None else "was already trained"
    print(f"{options.out} {state}: {progress.step:,} steps in {progress.seconds:.0f} s")
    if progress.winding:
        print("  it ended before its budget, since more training gained nothing")
    for label, score in progress.best_scores.items():
        step = progress.best_steps[label]
        when = f"at step {step:,}" if step else "which training did not clearly better"
        print(f"  {label}: best validation score {score:.4f}, {when}")
    if progress.sampling_steps:
        print(f"  {progress.sampling_steps} sampling steps, the default, validate as well as more")
    if (options.out / PREVIEW).exists():
        print(f"  held-out samples are in {options.out / PREVIEW}")


class _Display(Callback):
    def __init__(self) -> None:
        self.bar: tqdm[Never] | None = None
        self.logged = time.monotonic()

    def on_step(self, trainer: Trainer, moment: Moment) -> None:
        progress = trainer.progress
        if self.bar is None:
            if progress.step > 1:
                print(f"resuming after step {progress.step - 1:,}", flush=True)
            layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
            self.bar = tqdm(total=1, initial=progress.share, bar_format=layout, disable=None)
        loss = next((entry["loss"] for entry in reversed(progress.history) if "loss" in entry), 0)
        status = f"step {progress.step:,}, loss {loss:.4f}"
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update(min(progress.share, 1 - 1e-9) - self.bar.n)
        if self.bar.disable and time.monotonic() - self.logged > LOG_SECONDS:
            left = tqdm.format_interval(progress.seconds * (1 / progress.share - 1))
            print(f"{progress.share:4.0%} {status}, {left} left", file=sys.stderr, flush=True)
            self.logged = time.monotonic()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
