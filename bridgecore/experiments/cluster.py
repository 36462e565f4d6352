"""A private Ray cluster on this machine."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray


@contextmanager
def local_cluster() -> Iterator[Path]:
    """Start Ray on loopback, and stop it afterwards. Yields a folder that lasts as long."""
    # Ray's sockets live here, and their paths must be short.
    root = "/tmp" if os.name == "posix" else None
    with tempfile.TemporaryDirectory(prefix="bc-", dir=root, ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        # Without this file in its home, the head probes cloud metadata addresses, even with
        # usage statistics off.
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        kept = {
            "XDG_CACHE_HOME": str(caches),
            "HF_HOME": str(caches / "huggingface"),
            "PYTHONUSERBASE": str(Path.home() / ".local"),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": _TOKEN,
            # The older reporter is the one that `verbose=0` silences.
            "RAY_AIR_NEW_OUTPUT": "0",
            "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        }
        with _environment({name: os.environ.get(name, value) for name, value in kept.items()}):
            try:
                with _environment({"HOME": folder}):
                    ray.init(
                        address="local",
                        include_dashboard=False,
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                        object_store_memory=2**28,
                        _temp_dir=folder,
                    )
                yield home
            finally:
                ray.shutdown()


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
