"""Where MLflow keeps its records: a server, or a database inside the project."""

import logging
import os
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from mlflow import MlflowClient, MlflowException

from bridgecore.errors import BridgecoreError

DATABASE, ARTIFACTS = "mlflow.db", "mlruns"
#: Seconds between tries while the server is down, and how long a finished sweep waits for it.
PAUSE, PATIENCE = 3, 900
_SQLITE = "sqlite:///"
_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def connect(create: bool) -> MlflowClient:
    """MLFLOW_TRACKING_URI if it is set, and otherwise `mlflow.db` in the working folder.

    Without `create`, the nearest `mlflow.db` above the working folder will do too.
    """
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    if not (uri := os.environ.get("MLFLOW_TRACKING_URI")):
        candidates = (folder / DATABASE for folder in (Path.cwd(), *Path.cwd().parents))
        if not (database := next((path for path in candidates if create or path.exists()), None)):
            raise BridgecoreError(
                f"no {DATABASE} in {Path.cwd()} or above; run this where the sweep ran, or set"
                " MLFLOW_TRACKING_URI"
            )
        uri = f"sqlite:///{database}"
    client = MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI", uri))
    if uri.startswith(_SQLITE):
        _relocate(Path(uri.removeprefix(_SQLITE)).absolute())
    return client


def embedded_folder(client: MlflowClient) -> Path | None:
    uri = client.tracking_uri
    return Path(uri.removeprefix(_SQLITE)).absolute().parent if uri.startswith(_SQLITE) else None


def _relocate(database: Path) -> None:
    """MLflow stores its artifacts' absolute paths, and has no call to change them after a move."""
    folder = database.parent / ARTIFACTS
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE 'file:%'"
        for (location,) in connection.execute(query).fetchall():
            before, found, name = location.rpartition(f"/{ARTIFACTS}/")
            paths = {"old": before + found, "new": f"{folder.as_uri()}/"}
            moved = found and paths["old"] != paths["new"] and (folder / unquote(name)).exists()
            for table, column in _PATHS if moved else ():
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                    f" WHERE instr({column}, :old) = 1",
                    paths,
                )


class Outbox:
    """Sends records in order, from a thread, so that training never waits for MLflow.

    While a server is down, the record at the front is tried again. So each must be safe to repeat.
    """

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._records = queue.SimpleQueue[Callable[[], object]]()
        self._failure: Exception | None = None
        self._down_since: float | None = None
        threading.Thread(target=self._send, daemon=True).start()

    def post(self, record: Callable[[], object]) -> None:
        self._records.put(record)

    def flush(self, patience: float = PATIENCE) -> None:
        """Wait until all is sent, or the server has been away for `patience` more seconds."""
        done, start = threading.Event(), time.monotonic()
        self.post(done.set)
        while not done.wait(0.2):
            if self._down_since and time.monotonic() - max(start, self._down_since) > patience:
                raise BridgecoreError(
                    "MLflow's server does not answer. The trials are saved, and the same command"
                    " sends their records later"
                )
        if failure := self._failure:
            self._failure = None
            raise BridgecoreError(f"MLflow: {failure}") from failure

    def _send(self) -> None:
        record = self._records.get()
        while True:
            try:
                record()
            except Exception as error:
                away = isinstance(error, OSError) or (
                    isinstance(error, MlflowException) and error.get_http_status_code() >= 500
                )
                if away and self.uri.startswith("http"):
                    self._down_since = self._down_since or time.monotonic()
                    time.sleep(PAUSE)
                    continue
                self._failure = self._failure or error
            self._down_since, record = None, self._records.get()
