"""A model behind `mlflow models serve`, on loopback."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from bridgecore.errors import BridgecoreError
from bridgecore.model import model

HOST, STARTING_SECONDS = "127.0.0.1", 180
Post = Callable[[object], tuple[int, Any]]


@contextmanager
def server(uri: str, folder: Path) -> Iterator[Post]:
    """Yields a call from a request's JSON to the answer's status and JSON."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]

    def send(method: str, path: str, body: str | None = None) -> tuple[int, Any]:
        with closing(http.client.HTTPConnection(HOST, port)) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            answer = connection.getresponse()
            return answer.status, json.loads(answer.read().strip() or "null")

    options = ["-m", uri, "--host", HOST, "--port", str(port), "--env-manager=local", "--workers=1"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (folder / "server.log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "models", "serve", *options],
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + STARTING_SECONDS
        while True:
            with suppress(ConnectionError):
                send("GET", "/ping")
                break
            if process.poll() is not None or time.monotonic() > deadline:
                raise BridgecoreError(
                    f"{uri}: not served: {Path(log.name).read_text('utf-8', 'replace')[-300:]}"
                )
            time.sleep(0.2)
        yield lambda request: send("POST", "/invocations", json.dumps(request))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()


@contextmanager
def serving(run: Path, folder: Path) -> Iterator[Callable[[list[np.ndarray]], Callable[[], None]]]:
    """Yields a call from inputs to their request, ready to time. Only vectors travel as lists."""
    from bridgecore.experiments.registry.packaging import package
    from bridgecore.experiments.serving import encoded

    def as_json(batch: np.ndarray) -> object:
        return list(map(encoded, batch)) if batch.ndim > 2 else batch.tolist()

    def prepared(inputs: list[np.ndarray]) -> Callable[[], None]:
        given, *guide = map(as_json, inputs)
        request = {"inputs": {"input": given, "guide": guide[0]} if guide else given}

        def ask() -> None:
            if (answer := post(request))[0] != 200:
                raise BridgecoreError(f"the served model answered {str(answer)[-300:]}")

        return ask

    with tempfile.TemporaryDirectory() as scratch:
        package(run / model.FILE, Path(scratch) / "model")
        with server(f"{scratch}/model", folder) as post:
            yield prepared
