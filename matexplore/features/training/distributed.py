"""The processes of one training run: those that `torchrun` started, or just this one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from matexplore.errors import InputError


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Join the other processes, if there are any, and yield the device that is this one's."""
    if device.type == "cuda" and "LOCAL_RANK" in os.environ:
        # All ranks run the same command, and no two can share a GPU.
        local_rank = int(os.environ["LOCAL_RANK"])
        named_index = device.index or 0
        device = torch.device("cuda", named_index or local_rank)
        if max(local_rank, named_index) >= torch.cuda.device_count():
            raise InputError("there are more processes than GPUs; lower --nproc-per-node")
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield device
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        with torch.cuda.device(device if device.type == "cuda" else -1):
            yield device
            # A process that exits straight after a sum can abort, and torchrun then kills the first
            # before it has saved the model.
            dist.barrier()
    finally:
        dist.destroy_process_group()


def world_size() -> int:
    """The number of processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    """This process's rank, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def share(rows: Tensor) -> Tensor:
    """This process's part of rows: (n,)."""
    return rows[rank() :: world_size()]


def total(value: Tensor) -> Tensor:
    """The sum of `value` over all processes, written into it."""
    if world_size() > 1:
        dist.all_reduce(value)
    return value


def from_first(content: bytes, device: torch.device) -> bytes:
    """The first process's `content`, in every process: machines need not share a disk."""
    if world_size() == 1:
        return content
    size = torch.tensor(len(content), device=device)
    dist.broadcast(size, src=0)
    length = int(size)
    padded = bytearray(content[:length].ljust(length + 1))  # a buffer may not be empty
    buffer = torch.frombuffer(padded, dtype=torch.uint8).to(device)
    dist.broadcast(buffer, src=0)
    return buffer[:-1].cpu().numpy().tobytes()
