"""The local stack's servers: their commands, and the variables that reach them. All on loopback."""

import json
import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from bridgecore.errors import BridgecoreError
from bridgecore.experiments import QUIET
from bridgecore.experiments.sweeps.cluster import kept_caches, quiet_home

HOST = "127.0.0.1"
#: Offsets from the first port. SeaweedFS also takes its ports plus 10,000.
PORTS = {"postgres": 0, "s3": 1, "mlflow": 2, "prefect": 3, "ray": 4, "worker": 5}
SECRETS = ("postgres", "s3_key", "s3_secret", "prefect", "ray")


@dataclass(frozen=True)
class Service:
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)


def program(name: str, package: str) -> str:
    """Debian keeps PostgreSQL's servers off PATH."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    folders = [str(Path(sys.executable).parent), os.environ["PATH"], *debian]
    if not (found := shutil.which(name, path=os.pathsep.join(folders))):
        raise BridgecoreError(f"{name}: not on PATH; install {package}")
    return found


def unprivileged() -> list[str]:
    """PostgreSQL refuses to run as root, which is all that some containers have."""
    return ["unshare", "--user", "--map-user=1000", "--map-group=1000"] * (os.geteuid() == 0)


@dataclass(frozen=True)
class Layout:
    folder: Path
    first_port: int
    secrets: dict[str, str]

    def port(self, name: str) -> int:
        return self.first_port + PORTS[name]

    def url(self, name: str) -> str:
        return f"http://{HOST}:{self.port(name)}"

    def database(self, name: str, driver: str = "") -> str:
        address = f"{HOST}:{self.port('postgres')}"
        return f"postgresql{driver}://bridgecore:{self.secrets['postgres']}@{address}/{name}"

    def client(self) -> dict[str, str]:
        """What points bridgecore, and each tool's own commands, at the stack."""
        return QUIET | {
            "MLFLOW_TRACKING_URI": self.url("mlflow"),
            "PREFECT_API_URL": f"{self.url('prefect')}/api",
            "PREFECT_API_AUTH_STRING": f"bridgecore:{self.secrets['prefect']}",
            "RAY_ADDRESS": f"{HOST}:{self.port('ray')}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.secrets["ray"],
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def storage(self) -> dict[str, str]:
        return {
            "AWS_ACCESS_KEY_ID": self.secrets["s3_key"],
            "AWS_SECRET_ACCESS_KEY": self.secrets["s3_secret"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "MLFLOW_S3_ENDPOINT_URL": self.url("s3"),
        }

    def service(self, name: str) -> Service:
        python, port, home = [sys.executable, "-m"], self.port(name), self.folder / name
        home.mkdir(0o700, exist_ok=True)
        listen = ["--host", HOST, "--port", str(port)]
        prefect = {"PREFECT_HOME": str(self.folder / "prefect")}
        match name:
            case "postgres":
                server = program("postgres", "Debian's or conda-forge's postgresql")
                options = f"-h {HOST} -p {port} -c unix_socket_directories="
                return Service([*unprivileged(), server, "-D", str(home), *options.split()])
            case "s3":
                return self._seaweed(home, port)
            case "mlflow":
                stores = [
                    "--backend-store-uri",
                    self.database("mlflow", "+psycopg2").replace(
                        f":{self.secrets['postgres']}", ""
                    ),
                ]
                return Service(
                    [
                        *python,
                        "mlflow",
                        "server",
                        *listen,
                        *stores,
                        "--workers=1",
                        "--artifacts-destination=s3://mlflow",
                    ],
                    # On a command line, any user of the machine could read the password.
                    self.storage()
                    | {
                        "PGPASSWORD": self.secrets["postgres"],
                        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
                    },
                )
            case "prefect":
                return Service(
                    [*python, "prefect", "server", "start", *listen],
                    prefect
                    | {
                        "PREFECT_SERVER_DATABASE_CONNECTION_URL": self.database(
                            "prefect", "+asyncpg"
                        ),
                        "PREFECT_SERVER_API_AUTH_STRING": self.client()["PREFECT_API_AUTH_STRING"],
                        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
                        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
                    },
                )
            case "ray":
                options = f"--head --block --port={port} --node-ip-address={HOST}"
                # Its usual range of workers' ports holds the stack's own.
                options += (
                    " --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0"
                )
                return Service(
                    [
                        program("ray", "the `team` extra"),
                        "start",
                        *options.split(),
                        "--include-dashboard=false",
                        "--disable-usage-stats",
                        f"--object-store-memory={2**29}",
                    ],
                    kept_caches() | quiet_home(home),
                )
        return Service(
            [
                *python,
                "prefect",
                "worker",
                "start",
                "--pool=bridgecore",
                "--type=process",
                "--with-healthcheck",
            ],
            prefect
            | {"PREFECT_WORKER_WEBSERVER_HOST": HOST, "PREFECT_WORKER_WEBSERVER_PORT": str(port)},
        )

    def _seaweed(self, home: Path, port: int) -> Service:
        keys = {"accessKey": self.secrets["s3_key"], "secretKey": self.secrets["s3_secret"]}
        actions = ["Admin", "Read", "Write", "List", "Tagging"]
        identity = {"name": "bridgecore", "credentials": [keys], "actions": actions}
        (config := self.folder / "s3.json").write_text(
            json.dumps({"identities": [identity]}), "utf-8"
        )
        options = {"dir": home, "ip": HOST, "ip.bind": HOST, "s3": "true", "s3.config": config}
        parts = ("master", "volume", "filer")
        options |= {f"{part}.port": self.first_port + 10 + at for at, part in enumerate(parts)}
        options |= {"s3.port": port, "s3.port.iceberg": 0, "master.telemetry": "false"}
        options |= {
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 1000,
            "volume.preStopSeconds": 0,
        }
        server = program("weed", "conda-forge's seaweedfs")
        return Service([server, "server", *(f"-{key}={value}" for key, value in options.items())])
