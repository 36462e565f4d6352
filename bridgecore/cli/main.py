"""Runs a command, and turns whatever the user can fix into one line and a non-zero exit."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from bridgecore.cli.parser import create_parser
from bridgecore.errors import BridgecoreError

EXTRAS = dict.fromkeys(
    ("dvc", "mlflow", "open3d", "optuna", "prefect", "ray", "skimage"), "pipeline"
)
EXTRAS |= {"diffusers": "pretrained"} | dict.fromkeys(
    ("onnx", "onnxruntime", "onnxscript"), "export"
)


def main(arguments: list[str] | None = None) -> None:
    options = create_parser().parse_args(arguments)
    with plain_errors():
        import_module(f"bridgecore.cli.{options.command}").run(options)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except BridgecoreError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        _fail(f"this needs {error.name}; install bridgecore with its `{EXTRAS[error.name]}` extra")
    except KeyboardInterrupt:
        _fail("interrupted", 130)


def _fail(message: str, status: int = 1) -> None:
    print("error:", *message.splitlines(), file=sys.stderr)
    raise SystemExit(status)
