"""Starts and stops the local stack. Its data, logs and random passwords live in one folder."""

import json
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from bridgecore.errors import BridgecoreError, unknown
from infra.services import HOST, PORTS, SECRETS, Layout, program, unprivileged

#: Each wave needs the one before.
WAVES = (("postgres", "s3", "ray"), ("mlflow", "prefect"), ("worker",))
STARTING_SECONDS, STOPPING_SECONDS = 180, 20


class Stack:
    def __init__(self, folder: Path, first_port: int) -> None:
        folder.mkdir(0o700, exist_ok=True)
        if not (file := folder / "stack.json").exists():
            keys = {name: secrets.token_hex(20) for name in SECRETS}
            file.write_text(json.dumps({"first_port": first_port, "secrets": keys}), "utf-8")
        self.folder, self.layout = folder, Layout(folder, **json.loads(file.read_text("utf-8")))

    def up(self, names: list[str]) -> None:
        """Start those that are not running. If one fails, those just started stop again."""
        wanted, started = [name for name in _checked(names) if not self._process(name)], []
        try:
            for wave in WAVES:
                for name in (now := [name for name in wave if name in wanted]):
                    self._start(name)
                    started.append(name)
                for name in now:
                    self._await(name)
        except BaseException:
            if started:
                self.down(started)
            raise
        lines = (f"export {k}={shlex.quote(v)}\n" for k, v in self.layout.client().items())
        (self.folder / "env").write_text("".join(lines), "utf-8")
        print(f"MLflow: {self.layout.url('mlflow')}\nPrefect: {self.layout.url('prefect')}")
        print(f"to use the stack, and for Prefect's password: source {self.folder / 'env'}")

    def down(self, names: list[str]) -> None:
        """Only the processes that `up` started, and their children. The data stays."""
        for wave in reversed(WAVES):
            family = []
            for name in set(wave) & set(_checked(names)):
                if process := self._process(name):
                    family += [process, *process.children(recursive=True)]
                    # PostgreSQL would wait for its clients on SIGTERM.
                    process.send_signal(signal.SIGINT if name == "postgres" else signal.SIGTERM)
                (self.folder / f"{name}.pid").unlink(missing_ok=True)
            deadline = time.monotonic() + STOPPING_SECONDS
            while (family := list(filter(_alive, family))) and time.monotonic() < deadline:
                time.sleep(0.2)
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def _process(self, name: str) -> psutil.Process | None:
        """An id alone could by now be another program's."""
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, born = json.loads((self.folder / f"{name}.pid").read_text("utf-8"))
            if abs((process := psutil.Process(pid)).create_time() - born) < 2 and _alive(process):
                return process
        return None

    def _start(self, name: str) -> None:
        service, port = self.layout.service(name), self.layout.port(name)
        try:
            socket.create_server((HOST, port)).close()
        except OSError:
            raise BridgecoreError(f"port {port}, for {name}, is in use; see --port") from None
        if name == "postgres" and not (self.folder / name / "PG_VERSION").exists():
            (password := self.folder / "password").write_text(
                self.layout.secrets["postgres"], "utf-8"
            )
            options = [
                "-U",
                "bridgecore",
                "-A",
                "scram-sha-256",
                "-E",
                "UTF8",
                f"--pwfile={password}",
            ]
            self._run(
                *unprivileged(), program("initdb", "postgresql"), *options, str(self.folder / name)
            )
        if name == "worker":
            self._run(sys.executable, "-m", "flows.deploy")
        with (self.folder / f"{name}.log").open("ab") as log:
            process = psutil.Popen(
                service.command,
                env=self._environment() | service.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self.folder / f"{name}.pid").write_text(
            json.dumps([process.pid, process.create_time()]), "utf-8"
        )

    def _await(self, name: str) -> None:
        deadline, cause = time.monotonic() + STARTING_SECONDS, "it stopped"
        while self._process(name) and time.monotonic() < deadline:
            try:
                socket.create_connection((HOST, self.layout.port(name)), 1).close()
                {"postgres": self._databases, "s3": self._buckets}.get(name, lambda: None)()
            except BridgecoreError:
                raise
            except Exception as error:  # each client has its own for a server that is starting
                cause = str(error).strip()
                time.sleep(0.5)
            else:
                print(f"{name} is up", flush=True)
                return
        raise BridgecoreError(f"{name} did not start ({cause}); see {self.folder / name}.log")

    def _databases(self) -> None:
        import psycopg2

        with closing(psycopg2.connect(self.layout.database("postgres"))) as connection:
            connection.autocommit = True
            for name in ("mlflow", "prefect"):
                with suppress(psycopg2.errors.DuplicateDatabase):
                    connection.cursor().execute(f"CREATE DATABASE {name}")

    def _buckets(self) -> None:
        import boto3

        url, keys = self.layout.url("s3"), self.layout.secrets
        client = boto3.Session(keys["s3_key"], keys["s3_secret"], region_name="us-east-1").client(
            "s3", endpoint_url=url
        )
        for name in {"mlflow", "dvc"} - {
            each["Name"] for each in client.list_buckets().get("Buckets", ())
        }:
            client.create_bucket(Bucket=name)
        from dvc.config import Config

        # This file is outside git, so its keys stay here.
        settings = Config(str(self.folder.parent / ".dvc"))
        default = settings["core"].get("remote", "team")
        with settings.edit("local") as config:
            config["core"]["remote"] = default
            config["remote"]["team"] = {
                "url": "s3://dvc/store",
                "endpointurl": url,
                "region": "us-east-1",
                "access_key_id": keys["s3_key"],
                "secret_access_key": keys["s3_secret"],
            }
        (self.folder.parent / ".dvc/config.local").chmod(0o600)

    def _environment(self) -> dict[str, str]:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return os.environ | self.layout.client() | {"PATH": path}

    def _run(self, *command: str) -> None:
        done = subprocess.run(command, env=self._environment(), capture_output=True, text=True)
        if done.returncode:
            raise BridgecoreError(f"{' '.join(command[-3:])}: {done.stderr.strip()[-500:]}")


def _checked(names: list[str]) -> list[str]:
    for name in set(names) - PORTS.keys():
        raise unknown("service", name, PORTS)
    return names or list(PORTS)


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
