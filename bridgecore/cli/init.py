"""`bridgecore init`"""

import os
import re
import shlex
import subprocess
from argparse import Namespace
from pathlib import Path
from typing import Any

import yaml

from bridgecore.cli.prepare import preparation
from bridgecore.data.groups import is_rule
from bridgecore.data.options import Preparation
from bridgecore.data.pairing import KINDS
from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic, existing, relative
from bridgecore.settings import seconds

IGNORED = ["/mlflow.db*", "/mlruns/", "/data.h5.*"]
TRAINING = "--method ${train.method} --rho ${train.rho} --seeds ${train.seeds} --time ${train.time}"


def run(options: Namespace) -> None:
    root, asked = options.folder, preparation(options)
    asked.arranged()
    seconds(options.time)
    for name in ("dvc.yaml", "params.yaml", "sweep"):
        if (root / name).exists():
            raise BridgecoreError(f"{root / name}: exists already; pick another folder")
    words, inputs = _prepare_command(asked, root)
    name = re.sub(r"[^\w.-]+", "-", root.resolve().name).lstrip(".-") or "model"
    quote = subprocess.list2cmdline if os.name == "nt" else shlex.join
    stages = {
        "prepare": {"cmd": quote(words), "deps": inputs, "outs": ["data.h5"]},
        "train": {
            "cmd": f"bridgecore sweep data.h5 --out sweep --name {name} {TRAINING}",
            "deps": ["data.h5"],
            # Kept between runs, so that an interrupted training resumes.
            "outs": [{"sweep": {"persist": True}}],
        },
        "report": {
            "cmd": "bridgecore report sweep --out report",
            "deps": ["data.h5", "sweep"],
            "outs": ["report"],
        },
    }
    params = {"train": {"method": "auto", "rho": 1, "seeds": 1, "time": options.time}}
    in_git = any((folder / ".git").exists() for folder in (root, *root.resolve().parents))
    files = {
        "dvc.yaml": yaml.safe_dump(
            {"stages": stages}, sort_keys=False, allow_unicode=True, width=999
        ),
        "params.yaml": yaml.safe_dump(params, sort_keys=False),
        ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n"
        + "    no_scm = true\n" * (not in_git),
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
        ".dvcignore": ".DS_Store\nThumbs.db\n.lock\n.partial-*\n",
        ".gitignore": "\n".join([*IGNORED, ""]),
    }
    for file, text in files.items():
        if not (root / file).exists():
            with atomic(root / file) as draft:
                draft.write_text(text, encoding="utf-8")
    print(f"wrote a DVC project in {root}. There, run:\n  dvc repro")
    print("  bridgecore translate sweep INPUT --out OUTPUT")


def _prepare_command(asked: Preparation, root: Path) -> tuple[list[str], list[str]]:
    """The command, and the paths that it reads, as seen from the project."""
    words, inputs, usual = ["bridgecore", "prepare"], [], Preparation(Path(), None, "")
    values: dict[str, Any] = vars(asked) | {"sensor": None}
    values |= asked.sensor.options if asked.sensor else {}
    for key, value in values.items():
        if value == getattr(usual, key, None) and key != "source":
            continue
        listed = key.endswith("pairs") and value not in KINDS
        if isinstance(value, Path) or listed or (key == "group" and not is_rule(value)):
            path = existing(Path(value)).resolve()
            if root.resolve().is_relative_to(path):
                raise BridgecoreError(f"{value}: would hold the project; pick a folder outside it")
            value = relative(path, root)
            if "${" in value:
                raise BridgecoreError(f"{path}: DVC would expand '${{' in this name; rename it")
            inputs.append(value)
        words.append(f"--{key.replace('_', '-')}" + f"={value}" * (value is not True))
    return [*words, "--out=data.h5"], list(dict.fromkeys(inputs))
