"""Buffers that older model files lack."""

from typing import Any

from torch import Tensor, nn


class Defaulted(nn.Module):
    """A file without one of its added buffers gives that buffer its default, which does nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._defaults: dict[str, Tensor] = {}

    def add_buffer(self, name: str, default: Tensor) -> None:
        self._defaults[name] = default
        self.register_buffer(name, default.clone())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, default in self._defaults.items():
            state.setdefault(prefix + name, default)
        super()._load_from_state_dict(state, prefix, *rest)
