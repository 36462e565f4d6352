"""Where the work runs, and at what precision."""

import platform

import numpy as np
import torch
from torch import Tensor


def pick_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_fast_bf16(device: torch.device) -> bool:
    """Whether bfloat16 is native. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy on the device. From pinned memory, the host need not wait for it."""
    tensor = torch.from_numpy(np.array(array, order="C"))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def room_for_data(device: torch.device) -> int:
    """Bytes of samples that may live on the device. On a CPU they stay mapped from their file."""
    return torch.cuda.mem_get_info(device)[0] // 8 if device.type == "cuda" else 0


def describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{platform.machine()} CPU, {threads} thread{'s' * (threads > 1)}"
