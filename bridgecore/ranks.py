"""The processes of a data-parallel run. Alone, every function here does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


@contextmanager
def joined() -> Iterator[None]:
    """Join the other ranks, if torchrun started this process."""
    if distributed.is_initialized() or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if gpu := torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if gpu else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def average(tensors: list[Tensor]) -> None:
    """Replace each by its mean over the ranks."""
    if count() > 1 and tensors:
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / count()
        distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def gathered(batch: Tensor) -> Tensor:
    """Every rank's equal part of a batch, in order. Gradients flow back to each."""
    from torch.distributed.nn.functional import all_gather

    return torch.cat(all_gather(batch.contiguous()))


def agreed(*values: float) -> list[float]:
    """The largest of each value, so that all ranks follow one clock."""
    if count() == 1:
        return list(values)
    shared = torch.tensor(values, dtype=torch.float64)
    distributed.all_reduce(shared, distributed.ReduceOp.MAX)
    return shared.tolist()


def from_leader(data: bytes) -> bytes:
    """Rank 0's bytes, on every rank. torch's own broadcast of objects would use a pickle."""
    (length,) = agreed(len(data) * (rank() == 0))
    if count() == 1 or not length:
        return data if rank() == 0 else b""
    buffer = bytearray(data if rank() == 0 else int(length))
    distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0)
    return bytes(buffer)
