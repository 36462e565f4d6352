"""MLflow's model registry. A version is a model file and the code to serve it; never a pickle."""

import hashlib
import platform
import re
import tempfile
from importlib.metadata import version
from pathlib import Path

from mlflow import MlflowClient, MlflowException
from mlflow.artifacts import download_artifacts

from bridgecore.errors import BridgecoreError
from bridgecore.experiments.tracking import connect
from bridgecore.model import model
from bridgecore.model.model import Model
from bridgecore.settings import flatten

_SERVING_NEEDS = ("mlflow", "numpy", "pillow", "safetensors", "torch")
_DIGEST = "bridgecore.model_digest"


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
    key = hashlib.sha256(file.read_bytes()).hexdigest()
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    known = client.search_model_versions(f"name = '{name}' and tags.`{_DIGEST}` = '{key}'")
    if not known:
        trained = Model.open(file)
        _log_model(client, file, run, trained.translator.blueprint.codecs.frozen)
        tags = {key: str(value) for key, value in flatten(trained.lineage).items()}
        source = f"{client.get_run(run).info.artifact_uri}/model"
        known = [client.create_model_version(name, source, run, tags | {_DIGEST: key})]  # type: ignore[assignment]
    for alias in aliases:
        client.set_registered_model_alias(name, alias, known[0].version)
    return int(known[0].version)


def fetch(uri: str) -> Model:
    """Load `models:/name@alias` or `models:/name/version`. No logged code is run."""
    if not (parts := re.fullmatch(r"models:/([^/@]+)(?:@([\w-]+)|/(\d+))", uri)):
        raise BridgecoreError(f"{uri}: expected models:/NAME@ALIAS or models:/NAME/VERSION")
    name, alias, number = parts.groups()
    client = connect(create=False)
    try:
        number = number or client.get_model_version_by_alias(name, alias).version
        source = f"{client.get_model_version_download_uri(name, number)}/data/{model.FILE}"
        with tempfile.TemporaryDirectory() as folder:
            file = download_artifacts(source, dst_path=folder, tracking_uri=client.tracking_uri)
            return Model.open(Path(file))
    except MlflowException as error:
        raise BridgecoreError(f"{uri}: {error.message}") from error


def _log_model(client: MlflowClient, file: Path, run: str, frozen: bool) -> None:
    import mlflow.pyfunc  # slow, and loading never needs it

    needs = [*_SERVING_NEEDS, *["diffusers"] * frozen]
    pins = [f"{name}=={version(name).split('+')[0]}" for name in needs]
    with tempfile.TemporaryDirectory() as folder:
        mlflow.pyfunc.save_model(
            f"{folder}/model",
            loader_module="bridgecore.model.serving",
            data_path=str(file),
            code_paths=[str(Path(__file__).parents[1])],
            conda_env={
                "dependencies": [f"python={platform.python_version()}", "pip", {"pip": pins}]
            },
        )
        client.log_artifacts(run, f"{folder}/model", "model")
