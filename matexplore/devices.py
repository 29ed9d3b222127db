"""Choosing where tensors live and on how many threads, and keeping a GPU busy without waiting."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from matexplore.errors import InputError, one_line

log = logging.getLogger(__name__)

Device = str | torch.device | None

_START_SECONDS = 1.0  # CUDA and its libraries take 0.8 to 1.2 s to start on an H100
_CACHE_ENTRIES = 1 << 21
_FEWEST_GPU_ENTRIES = 1 << 16
_MOST_GPU_ENTRIES = 1 << 28
_ASSUMED_SPARE_BYTES = 1 << 32  # on a device that cannot say
# The steps of a loop at which `all_done` waits for a GPU's answer: 8, 11, 16, 22 and so on.
_STEPS_TO_ASK = frozenset(round(8 * 1.4**n) for n in range(17))
# About a millisecond of one core, beside which it costs little to wake a thread and wait for it.
_PRODUCTS_A_THREAD = 1 << 24
_FEWEST_THREADS = 2  # the one count on which all small jobs have been timed


def resolve_device(device: Device, work: float = math.inf) -> torch.device:
    """The named device. For `None`, a GPU if there is one that works, and else the CPU.

    `work` is about how many seconds the job takes on one CPU core. A job that would be over before
    CUDA has started stays on the CPU. Under `torchrun`, "cuda" is this process's own GPU.
    """
    if device is None:
        return _default_device(work)
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *gpus]
    is_any_gpu = str(device) == "cuda"
    needed = "cuda:0" if is_any_gpu else str(device)
    if needed not in available:
        cure = "" if torch.version.cuda or gpus else ", or install a CUDA build of torch"
        raise InputError(
            f"the device {str(device)!r} is not available; use {' or '.join(available)}{cure}"
        )
    named = _own_gpu() if is_any_gpu else torch.device(device)
    if named.type == "cuda" and (fault := _fault(named)):
        raise InputError(f"{fault}, or use --device cpu")
    return named


def _default_device(work: float) -> torch.device:
    is_long = work > _START_SECONDS * math.sqrt(torch.get_num_threads())
    if not (is_long and torch.cuda.is_available()):
        return torch.device("cpu")
    gpu = _own_gpu()
    return torch.device("cpu") if _warned(gpu) else gpu


def _own_gpu() -> torch.device:
    if "LOCAL_RANK" not in os.environ:
        return torch.device("cuda")
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())


@cache
def _fault(gpu: torch.device) -> str:
    """Why the GPU cannot be used, or an empty text if it can.

    `is_available` is true even of a GPU for which torch has no kernels, so a kernel is tried.
    """
    try:
        torch.ones(1, device=gpu).add_(1).item()
    except RuntimeError as error:
        if "out of memory" in str(error):
            return f"{gpu} has no free memory; stop the other programs on it"
        return (
            f"torch {torch.__version__} cannot drive {gpu} ({one_line(error)[:100]}); install a "
            "build of torch for this card and driver from pytorch.org"
        )
    return ""


@cache
def _warned(gpu: torch.device) -> bool:
    """Whether the GPU has a fault. The first call for such a GPU logs a warning."""
    if fault := _fault(gpu):
        log.warning("%s. Until then the CPU is used", fault)
    return bool(fault)


@contextmanager
def threads_for(products: int) -> Iterator[None]:
    """Within this block, torch uses only the threads that a step of so many products can occupy.

    It would share even the smallest step among all cores, and then spend its time waiting for them.
    `torch.set_num_threads` is avoided: after it, MKL fails to invert a batch of large matrices.
    """
    present = torch.get_num_threads()
    wanted = max(products // _PRODUCTS_A_THREAD, _FEWEST_THREADS)
    with ExitStack() as limit:
        if wanted < present:
            limit.enter_context(_openmp().limit(limits=wanted))
            # MKL keeps a number that the user has set, and two numbers would take turns at a loss.
            if f"mkl_get_max_threads() : {present}\n" in torch.__config__.parallel_info():
                limit.close()
        yield


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def spare_bytes(device: torch.device) -> int:
    """The free memory of a GPU, including what torch has reserved there and does not use."""
    try:
        free = torch.cuda.mem_get_info(device)[0]
        return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    except (AttributeError, RuntimeError):
        return _ASSUMED_SPARE_BYTES


def chunk_entries(device: torch.device, on_cpu: int = _CACHE_ENTRIES) -> int:
    """How many numbers a temporary tensor may hold: on a GPU, 1/32 of its free memory in float64.

    That is rounded down to a power of two, so that sums seldom change with other programs' use.
    """
    if device.type == "cpu":
        return on_cpu
    entries = max(spare_bytes(device) // (32 * 8), _FEWEST_GPU_ENTRIES)
    power_of_two = 1 << (entries.bit_length() - 1)
    return min(power_of_two, _MOST_GPU_ENTRIES)


def upload(array: Any, device: torch.device) -> Tensor:
    """An array or tensor on `device`. The host does not wait for a GPU to take it."""
    tensor = array if isinstance(array, Tensor) else torch.from_numpy(array)
    return tensor.to(device, non_blocking=device.type == "cuda")


def all_done(done: Tensor, step: int) -> bool:
    """Whether a loop may end. A GPU is asked only at ever longer intervals, 17 times at most."""
    return (not done.is_cuda or step in _STEPS_TO_ASK) and bool(done.all())
