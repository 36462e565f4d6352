"""MLflow's model registry: versions, and the line of champions."""

import hashlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient, MlflowException
from mlflow.artifacts import download_artifacts

from bridgecore.errors import BridgecoreError
from bridgecore.experiments.backend import connect
from bridgecore.model import model
from bridgecore.model.model import Model
from bridgecore.settings import flatten

CHAMPION, CHALLENGER = "champion", "challenger"
_DIGEST, _LINE = "bridgecore.model_digest", "bridgecore.champions"


def check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,199}", name):
        raise BridgecoreError(
            f"model name '{name}': use letters, digits, '_', '.' and '-' (--name)"
        )
    return name


def alias_for(rho: float) -> str:
    """Aliases may not hold a dot."""
    return f"rho-{rho:g}".replace(".", "_")


def register(client: MlflowClient, name: str, folder: Path, run: str, aliases: list[str]) -> int:
    """Make a run folder's model a version of `name`, unless it is one, and point aliases at it."""
    file = folder / model.FILE
    with file.open("rb") as handle:
        key = hashlib.file_digest(handle, "sha256").hexdigest()
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    known = client.search_model_versions(f"name = '{name}' and tags.`{_DIGEST}` = '{key}'")
    if not known:
        from bridgecore.experiments.registry.packaging import (
            package,  # slow, and loading never needs it
        )

        with tempfile.TemporaryDirectory() as scratch:
            package(file, Path(scratch) / "model")
            client.log_artifacts(run, f"{scratch}/model", "model")
        logged = client.get_run(run)
        tags = {key: str(value) for key, value in flatten(Model.open(file).lineage).items()}
        tags |= {k: v for k, v in logged.data.tags.items() if ".git." in k or k.endswith("digest")}
        tags |= {f"recipe.{key}": value for key, value in logged.data.params.items()}
        source = f"{logged.info.artifact_uri}/model"
        known = [client.create_model_version(name, source, run, tags | {_DIGEST: key})]  # type: ignore[assignment]
    for alias in aliases:
        client.set_registered_model_alias(name, alias, known[0].version)
    return int(known[0].version)


def champion(client: MlflowClient, name: str) -> int | None:
    version = client.get_registered_model(name).aliases.get(CHAMPION)
    return int(version) if version else None


def crown(client: MlflowClient, name: str, version: int) -> None:
    _set_line(client, name, [*_line(client, name), version])


def rollback(name: str, version: int | None = None) -> tuple[int | None, int]:
    """Restore the champion before this one, or crown `version`. Returns the old and the new."""
    client = connect(create=False)
    with _plainly(name):
        old, line = champion(client, name), _line(client, name)
        if version is None and len(line) < 2:
            raise BridgecoreError(f"{name}: has had no earlier champion; name a version with --to")
        line = line[:-1] if version is None else [*line, version]
        _set_line(client, name, line)
    return old, line[-1]


def _line(client: MlflowClient, name: str) -> list[int]:
    """The champions so far. The alias may also have been moved by hand."""
    line = list(map(int, client.get_registered_model(name).tags.get(_LINE, "").split()))
    current = champion(client, name)
    return [*line, current] if current and line[-1:] != [current] else line


def _set_line(client: MlflowClient, name: str, line: list[int]) -> None:
    client.set_registered_model_alias(name, CHAMPION, str(line[-1]))
    client.set_registered_model_tag(name, _LINE, " ".join(map(str, line[-500:])))


def fetch(uri: str) -> Model:
    """Load `models:/name@alias` or `models:/name/version`. No logged code is run."""
    if not (parts := re.fullmatch(r"models:/([^/@]+)(?:@([\w-]+)|/(\d+))", uri)):
        raise BridgecoreError(f"{uri}: expected models:/NAME@ALIAS or models:/NAME/VERSION")
    name, alias, number = parts.groups()
    client = connect(create=False)
    with _plainly(uri), tempfile.TemporaryDirectory() as folder:
        number = number or client.get_model_version_by_alias(name, alias).version
        source = client.get_model_version_download_uri(name, number)
        file = download_artifacts(
            f"{source}/data/{model.FILE}", dst_path=folder, tracking_uri=client.tracking_uri
        )
        return Model.open(Path(file))


@contextmanager
def _plainly(what: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise BridgecoreError(f"{what}: {error.message}") from error
