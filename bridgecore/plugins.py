"""Imports the modules that add parts to the tables: the built-in tasks', and the user's own."""

import os
from functools import cache
from importlib import import_module
from pathlib import Path

from bridgecore.errors import BridgecoreError

PLUGINS = "BRIDGECORE_PLUGINS"
_TASKS = Path(__file__).with_name("tasks")


def load_plugins(module: str) -> None:
    """Import `module` from each task that has it, and all that `BRIDGECORE_PLUGINS` names.

    Tasks keep each family in a module of its own, so that preparing data imports no PyTorch. A
    stored file never says what to import, so opening one runs no code.
    """
    _load_tasks(module)
    for name in os.environ.get(PLUGINS, "").replace(",", " ").split():
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            raise BridgecoreError(f"{PLUGINS}: {error}; is its folder on PYTHONPATH?") from error


@cache
def _load_tasks(module: str) -> None:
    for file in sorted(_TASKS.glob(f"*/{module}.py")):
        import_module(f"bridgecore.tasks.{file.parent.name}.{module}")
