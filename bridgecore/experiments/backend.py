"""Where MLflow keeps its records: a server, or a database inside the project."""

import logging
import os
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock
from mlflow import MlflowClient, MlflowException
from sqlalchemy.exc import DatabaseError

from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic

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
    registry = os.environ.get("MLFLOW_REGISTRY_URI", uri)
    if not uri.startswith(_SQLITE):
        return MlflowClient(uri, registry)
    database = Path(uri.removeprefix(_SQLITE)).absolute()
    try:
        with _lock(database) if create else nullcontext():
            if create and not (database.exists() and database.stat().st_size):
                _create(database)
            with closing(sqlite3.connect(database, timeout=30)) as connection:
                connection.execute(
                    "SELECT 1 FROM alembic_version"
                )  # MLflow would retry for minutes
            client = MlflowClient(uri, registry)
            _relocate(database)
    except (sqlite3.DatabaseError, DatabaseError, MlflowException) as error:
        raise BridgecoreError(f"{database}: not a readable MLflow database ({error})") from error
    return client


def _create(database: Path) -> None:
    """MLflow's migrations survive neither a second process nor a kill, so they run on a draft."""
    with atomic(database) as draft:
        MlflowClient(f"{_SQLITE}{draft}").search_experiments()


def _lock(database: Path) -> FileLock:
    return FileLock(database.with_name(f"{DATABASE}.lock"), is_singleton=True)


def exclusive(client: MlflowClient) -> AbstractContextManager[object]:
    """Holds a project's own database against other sweeps, between a look and a change."""
    folder = embedded_folder(client)
    return _lock(folder / DATABASE) if folder else nullcontext()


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
