"""Spreading independent jobs over this machine's cores with joblib, or over a Dask cluster."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from matexplore.errors import InputError, WorkerError, one_line

T = TypeVar("T")
R = TypeVar("R")

_START_SECONDS = 4  # about what a worker takes to import torch
_JOBS_PER_WORKER = 16  # handed out at once, which bounds the memory that results take
_CONNECT_SECONDS = 15


class _Workers(NamedTuple):
    jobs: int | None = None
    client: Any = None


_WORKERS: ContextVar[_Workers | None] = ContextVar("workers", default=None)


@contextmanager
def workers(jobs: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Within this block, featurising and backtests use `jobs` processes, or the Dask cluster whose
    scheduler has this address. By default, work that is long enough uses every core.
    """
    if jobs is not None and (jobs < 1 or scheduler):
        raise InputError("give either --jobs, of at least 1, or --scheduler")
    with ExitStack() as stack:
        client = stack.enter_context(_connect(scheduler)) if scheduler else None
        token = _WORKERS.set(_Workers(jobs, client))
        stack.callback(_WORKERS.reset, token)
        yield


def _chosen() -> _Workers:
    """What the enclosing `workers` block asked for, if there is one."""
    return _WORKERS.get() or _Workers()


def is_spread_by_choice() -> bool:
    """Whether the user has asked for a number of jobs, or for a cluster."""
    chosen = _chosen()
    return bool(chosen.jobs or chosen.client)


def spread(function: Callable[[T], R], items: Iterable[T], *, is_long: bool = False) -> Iterator[R]:
    """`function` of each item, in order.

    Unless the work `is_long` or workers were asked for, it stays in this process until it has
    taken as long as starting workers would.
    """
    asked = _chosen()
    items = iter(items)
    count = thread_count()
    starts_in_this_process = count == 1 or not (is_long or asked.jobs)
    if starts_in_this_process and not asked.client:
        spent = 0.0
        for item in items:
            began = time.monotonic()
            result = function(item)
            spent += time.monotonic() - began
            yield result
            if count > 1 and spent > _START_SECONDS:
                break
    job = partial(_on_one_core, function)
    if asked.client:
        yield from _on_dask(job, items, asked.client)
    else:
        yield from _on_processes(job, items, count)


def on_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `spread`, but on threads, for a `function` that spends its time in compiled loops."""
    pool = ThreadPoolExecutor(thread_count())
    try:
        yield from pool.map(partial(_on_one_core, function), items)
    finally:
        pool.shutdown(cancel_futures=True)


def thread_count() -> int:
    """The cores that compiled loops may use: as many as `workers` says, or else all."""
    return _chosen().jobs or _cores()


def _cores() -> int:
    from joblib import cpu_count

    # Under torchrun, the processes of one machine share its cores.
    return max(int(cpu_count()) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def threads_each(jobs: int) -> int:
    """The threads for each of so many jobs: OMP_NUM_THREADS, or else a share of the cores."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    if chosen.isdecimal() and int(chosen):
        return int(chosen)
    return max(thread_count() // jobs, 1)


def cluster() -> Any:
    """The client of the Dask cluster that `workers` names, or None."""
    return _chosen().client


def cluster_threads() -> int:
    """The number of threads that the Dask cluster has at this moment."""
    with cluster_explained():
        return int(sum(cluster().nthreads().values()))


@contextmanager
def cluster_explained() -> Iterator[None]:
    """Turns whatever a call to the cluster raises into one line."""
    try:
        yield
    except Exception as error:  # a lost connection shows as errors of many kinds
        raise cluster_failure(error) from error


def cluster_failure(error: BaseException) -> WorkerError:
    return WorkerError(
        f"the cluster failed ({one_line(error)}); check that its scheduler runs, and repeat "
        "the command, which goes on from there"
    )


def _on_one_core(function: Callable[[T], R], item: T) -> R:
    """Call `function` so that it starts no workers of its own."""
    with workers(jobs=1):
        return function(item)


def _on_processes(function: Callable[[T], R], items: Iterator[T], count: int) -> Iterator[R]:
    from joblib import Parallel, delayed

    from matexplore.processes import end_with_parent

    # Lists, because joblib would pull from an iterator in a thread of its own.
    while wave := list(islice(items, _JOBS_PER_WORKER * count)):
        try:
            run = Parallel(
                n_jobs=count,
                return_as="generator",
                batch_size=1,
                max_nbytes=None,
                initializer=end_with_parent,
                initargs=(os.getpid(),),
            )
            yield from run(map(delayed(function), wave))
        except BrokenExecutor as error:
            raise WorkerError(
                "a worker process died, perhaps short of memory; repeat the command with fewer "
                "--jobs, and it goes on from there"
            ) from error


def _on_dask(function: Callable[[T], R], items: Iterator[T], client: Any) -> Iterator[R]:
    from distributed import CancelledError, KilledWorker
    from distributed.comm import CommClosedError

    try:
        while wave := list(islice(items, _JOBS_PER_WORKER * max(len(client.nthreads()), 4))):
            # Inputs travel inside the tasks, so that the scheduler can repeat a lost worker's.
            futures = [client.submit(partial(function, item), pure=False) for item in wave]
            yield from (future.result() for future in futures)
    except (CancelledError, CommClosedError, KilledWorker) as error:
        raise cluster_failure(error) from error


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`.

    Dask's own log of a lost scheduler is switched off, as our error says the same.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'matexplore[cluster]'") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{address}: no Dask scheduler answers ({one_line(error)}); check the address"
        ) from error
    log = logging.getLogger("distributed.client")
    was_disabled = log.disabled
    log.disabled = True
    try:
        with client:
            yield client
    finally:
        log.disabled = was_disabled
