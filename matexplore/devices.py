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
_LOOKS = frozenset(round(8 * 1.4**n) for n in range(17))
# About a millisecond of one core, beside which it costs little to wake a thread and wait for it.
_PRODUCTS_A_THREAD = 1 << 24
_FEWEST_THREADS = 2  # the one count on which all small jobs have been timed


def resolve_device(device: Device, work: float = math.inf) -> torch.device:
    """The named device. For `None`, a GPU if there is one that works, and else the CPU.

    `work` is about how many seconds the job takes on one CPU core. A job that would be over before
    CUDA has started stays on the CPU. Under `torchrun`, "cuda" is this process's own card.
    """
    if device is None:
        is_long = work > _START_SECONDS * math.sqrt(torch.get_num_threads())
        if not (is_long and torch.cuda.is_available()):
            return torch.device("cpu")
        return torch.device("cpu") if _warned(card := _own_card()) else card
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if ("cuda:0" if str(device) == "cuda" else str(device)) not in present:
        cure = "" if torch.version.cuda or present[1:] else ", or install a CUDA build of torch"
        raise InputError(
            f"the device {str(device)!r} is not available; use {' or '.join(present)}{cure}"
        )
    named = _own_card() if str(device) == "cuda" else torch.device(device)
    if named.type == "cuda" and (fault := _fault(named)):
        raise InputError(f"{fault}, or use --device cpu")
    return named


def _own_card() -> torch.device:
    if "LOCAL_RANK" not in os.environ:
        return torch.device("cuda")
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())


@cache
def _fault(card: torch.device) -> str:
    """`is_available` is true even of a card for which torch has no kernels, so one is tried."""
    try:
        torch.ones(1, device=card).add_(1).item()
    except RuntimeError as error:
        if "out of memory" in str(error):
            return f"{card} has no free memory; stop the other programs on it"
        return (
            f"torch {torch.__version__} cannot drive {card} ({one_line(error)[:100]}); install a "
            "build of torch for this card and driver from pytorch.org"
        )
    return ""


@cache
def _warned(card: torch.device) -> bool:
    if fault := _fault(card):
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
    """What is free on a card, with what torch holds there and does not use."""
    try:
        free = torch.cuda.mem_get_info(device)[0]
        return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    except (AttributeError, RuntimeError):  # a device that cannot say
        return 1 << 32


def chunk_entries(device: torch.device, on_cpu: int = _CACHE_ENTRIES) -> int:
    """How many numbers a temporary tensor may hold: on a card, 1/32 of its free memory in float64.

    That is rounded down to a power of two, so that sums seldom change with other programs' use.
    """
    if device.type == "cpu":
        return on_cpu
    return 1 << min(max(spare_bytes(device) // 256, 1 << 16).bit_length() - 1, 28)


def upload(array: Any, device: torch.device) -> Tensor:
    """An array or tensor on `device`. The host does not wait for a card to take it."""
    tensor = array if isinstance(array, Tensor) else torch.from_numpy(array)
    return tensor.to(device, non_blocking=device.type == "cuda")


def all_done(done: Tensor, step: int) -> bool:
    """Whether a loop may end. A card is asked only at ever longer intervals, 17 times at most."""
    return (not done.is_cuda or step in _LOOKS) and bool(done.all())
