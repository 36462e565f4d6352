"""Clocks, peak memory, and the rows that the benchmark prints."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import torch

from bridgecore.errors import BridgecoreError


@dataclass(frozen=True)
class Timing:
    seconds: float
    #: The first call, which pays for compiling and for caches. None if there was only one.
    first: float | None = None
    peak_mib: float | None = None


@dataclass(frozen=True)
class Row:
    work: str
    ours: Timing | None
    #: The seconds that the reference took for the same work.
    reference: float | None = None
    note: str = ""

    def __str__(self) -> str:
        if not self.ours:
            return f"{self.work}: not measured; {self.note}"
        parts = [_shown(self.ours.seconds)]
        parts += [f"first {_shown(self.ours.first)}"] if self.ours.first else []
        parts += [f"peak {self.ours.peak_mib:,.0f} MiB"] if self.ours.peak_mib else []
        if self.reference:
            parts += [
                f"reference {_shown(self.reference)} ({self.reference / self.ours.seconds:.1f}×)"
            ]
        return f"{self.work}: {', '.join(parts)}" + f"; {self.note}" * bool(self.note)


def _shown(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def once(work: Callable[[], object]) -> Timing:
    gpu = torch.cuda.is_available()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_bytes(b"5")  # starts the peak afresh
    if gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    work()
    if gpu:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    return Timing(
        seconds, None, torch.cuda.max_memory_allocated() / 2**20 if gpu else _peak("self")
    )


def steady(work: Callable[[], object], seconds: float = 1.0) -> Timing:
    """The median of the calls after the first: at least two, and as many as fit in `seconds`."""
    first, later = once(work), list[Timing]()
    while len(later) < 2 or sum(each.seconds for each in later) < seconds:
        later.append(once(work))
    return replace(later[-1], seconds=median(each.seconds for each in later), first=first.seconds)


def command(*arguments: object, folder: Path) -> Timing:
    """A `bridgecore` command in a new process."""
    words = [sys.executable, "-m", "bridgecore", *map(str, arguments)]
    start, peak = time.perf_counter(), None
    with (
        (log := folder / "command.log").open("wb") as file,
        subprocess.Popen(words, cwd=folder, stdout=file, stderr=file) as process,
    ):
        while process.poll() is None:
            peak = _peak(process.pid) or peak
            time.sleep(0.02)
    if process.returncode:
        raise BridgecoreError(
            f"bridgecore {arguments[0]} failed: {log.read_text('utf-8', 'replace')[-300:]}"
        )
    return Timing(time.perf_counter() - start, None, peak)


def _peak(process: object) -> float | None:
    """Resident memory, where Linux tells it."""
    with suppress(OSError):
        if found := re.search(
            r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text("utf-8")
        ):
            return int(found[1]) / 1024
    return None
