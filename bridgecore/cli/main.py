"""Runs a command, and turns whatever the user can fix into one line and a non-zero exit."""

import io
import re
import signal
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
EXTRAS |= dict.fromkeys(("openpyxl", "pandas", "pyarrow"), "tables")
#: The options that name what a command works on.
SUBJECTS = ("input", "data", "source", "outputs", "folder", "model")
#: PyTorch and its libraries say this only in their messages.
NO_MEMORY = (
    r"(?i)allocate memory|out of memory|bad_alloc|could not create a primitive$|start new thread"
    r"|map segment"
)


def main(arguments: list[str] | None = None) -> None:
    options = create_parser().parse_args(arguments)
    for stream in (sys.stdout, sys.stderr):  # a name or a symbol must not fail a finished job
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    subject = next((each for key in SUBJECTS if (each := getattr(options, key, None))), "")
    with plain_errors(subject):
        import_module(f"bridgecore.cli.{options.command}").run(options)


@contextmanager
def plain_errors(subject: object = "") -> Iterator[None]:
    """`subject` is the file that a lack of memory is laid to. Drafts are deleted on SIGTERM too."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except BridgecoreError as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        extra = EXTRAS[error.name]
        _fail(f'this needs {error.name}, of the `{extra}` extra: pip install "bridgecore[{extra}]"')
    except (ImportError, MemoryError, OSError, RuntimeError) as error:
        if isinstance(error, MemoryError) or re.search(NO_MEMORY, str(error)):
            cause = f"not enough memory ({error})".removesuffix(" ()")
            _fail(f"{subject}: {cause}" if subject else cause)
        if not isinstance(error, OSError):
            raise
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        _fail("interrupted", 130)
    finally:
        signal.signal(signal.SIGTERM, before)


def _fail(message: str, status: int = 1) -> None:
    print("error:", *message.splitlines(), file=sys.stderr)
    raise SystemExit(status)
