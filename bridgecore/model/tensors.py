"""Safetensors files with a versioned JSON header. Nothing here can run code on loading."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from bridgecore.errors import BridgecoreError
from bridgecore.files import atomic
from bridgecore.stamps import SEAL, Format, seal, verify


def write_tensors(
    path: Path, kind: Format, header: dict[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    plain, seen = {}, set()
    for name, tensor in tensors.items():
        plain[name] = tensor.detach().cpu().contiguous()
        if (memory := plain[name].untyped_storage().data_ptr()) in seen:
            plain[name] = plain[name].clone()  # safetensors refuses tensors that share memory
        seen.add(memory)
    with atomic(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode
        header = {"checksum": SEAL} | kind.stamp | header
        try:
            save_file(plain, draft, {"bridgecore": json.dumps(header)})
        except SafetensorError as error:
            raise BridgecoreError(f"{path}: could not be written ({error})") from error
        seal(draft)
        draft.chmod(mode)  # safetensors makes its files private, whatever the umask


def read_tensors(path: Path, kind: Format) -> tuple[dict[str, Any], dict[str, Tensor]]:
    sealed = verify(path)
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("bridgecore", "{}"))
            kind.check(header, path, sealed)
            # Copies, since the file may be replaced while its tensors are in use.
            return header, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, ValueError) as error:
        raise BridgecoreError(f"{path}: not a readable {kind.kind} file ({error})") from error


def under(name: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors `name.*`, by the rest of their names."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
