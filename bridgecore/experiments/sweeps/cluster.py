"""Where trials run: a private Ray cluster on this machine, or an existing one."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import ray

from bridgecore.cores import usable_cores
from bridgecore.errors import BridgecoreError
from bridgecore.files import cache_home
from bridgecore.settings import Range

#: Cores that loader one GPU.
CORES_A_GPU = 4
_TUNE = {
    # The older reporter is the one that `verbose=0` silences.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
}


@dataclass(frozen=True)
class Cluster:
    #: Of an existing cluster, on one of whose nodes the sweep runs. The default is RAY_ADDRESS.
    address: str | None = None
    #: For each trial. The default is one if the cluster has any.
    gpus: Annotated[float, Range(0, 1)] | None = None


@dataclass(frozen=True)
class Pool:
    """A cluster that this process has joined."""

    address: str | None
    gpus: float | None
    scratch: Path

    @property
    def local(self) -> bool:
        return self.address is None

    def __str__(self) -> str:
        return f"the Ray cluster at {self.address}" if self.address else "a local Ray cluster"

    def share(self, trials: int) -> tuple[int, dict[str, float]]:
        """How many trials run at once, and what each gets."""
        totals = ray.cluster_resources()
        cores, present = int(totals.get("CPU", 0)), totals.get("GPU", 0)
        gpus = min(present, 1) if self.gpus is None else self.gpus
        if not self.local:  # it may grow to meet the demand
            threads = min(CORES_A_GPU * gpus, cores * gpus / present) if present else 1
            return trials, {"cpu": max(1, int(threads)), "gpu": gpus}
        if gpus and not present:
            raise BridgecoreError(f"each trial asks for {gpus:g} of a GPU, but there is none here")
        # Ray counts the machine's cores, even those that this process may not use.
        cores = min(cores, usable_cores())
        at_once = min(trials, int(present * (1 // gpus)) if gpus else cores, cores)
        return at_once, {"cpu": cores // at_once, "gpu": gpus}


@contextmanager
def joined(cluster: Cluster) -> Iterator[Pool]:
    address = cluster.address or os.environ.get("RAY_ADDRESS", "local")
    # Ray's sockets live here, and their paths must be short.
    root = "/tmp" if os.name == "posix" else None
    with tempfile.TemporaryDirectory(prefix="bc-", dir=root, ignore_cleanup_errors=True) as folder:
        local = address == "local"
        variables = _TUNE | (
            kept_caches() | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN} if local else {}
        )
        with _environment({name: os.environ.get(name, value) for name, value in variables.items()}):
            try:
                if local:
                    _start(Path(folder))
                else:
                    _join(address)
                yield Pool(None if local else address, cluster.gpus, Path(folder))
            finally:
                ray.shutdown()


def quiet_home(folder: Path) -> dict[str, str]:
    """The variables for a Ray head. Without this file in its home, it probes cloud metadata
    addresses, even with usage statistics off."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    return {"HOME": str(folder)}


def kept_caches() -> dict[str, str]:
    """What workers must still find, under another home."""
    caches = cache_home()
    return {
        "XDG_CACHE_HOME": str(caches),
        "HF_HOME": str(caches / "huggingface"),
        "PYTHONUSERBASE": str(Path.home() / ".local"),
    }


def _start(folder: Path) -> None:
    with _environment(quiet_home(folder)):
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            object_store_memory=2**28,
            _temp_dir=str(folder),
        )


def _join(address: str) -> None:
    if address.startswith(("ray://", "http")):
        raise BridgecoreError(
            f"{address}: give the head's HOST:PORT, and run the sweep on a node of the cluster"
        )
    # The workers get this very code, whatever they have installed.
    code = {"py_modules": [str(Path(__file__).parents[2])], "excludes": ["__pycache__"]}
    try:
        ray.init(
            address,
            runtime_env=code,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _node_ip_address=_own_address(address),
        )
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise BridgecoreError(f"the Ray cluster at {address}: {error}") from error


def _own_address(head: str) -> str | None:
    """Where other nodes reach this one. Ray's own discovery is off, so it would say loopback."""
    host, _, port = head.rpartition(":")
    if not host:  # `auto`
        return None
    with socket.create_connection((host.strip("[]"), int(port)), 30) as connection:
        return connection.getsockname()[0]


# One per process, because Ray reads its token once.
_TOKEN = secrets.token_hex(32)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
