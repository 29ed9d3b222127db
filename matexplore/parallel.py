"""Spreading independent jobs over this machine's cores with joblib, or over a Dask cluster."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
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
        stack.callback(_WORKERS.reset, _WORKERS.set(_Workers(jobs, client)))
        yield


def is_spread_by_choice() -> bool:
    return any(_WORKERS.get() or ())


def spread(function: Callable[[T], R], items: Iterable[T], *, is_long: bool = False) -> Iterator[R]:
    """`function` of each item, in order.

    Unless the work `is_long` or workers were asked for, it stays in this process until it has
    taken as long as starting workers would.
    """
    asked, items, count = _WORKERS.get() or _Workers(), iter(items), thread_count()
    if not asked.client and (count == 1 or not (is_long or asked.jobs)):
        spent = 0.0
        for item in items:
            began = time.monotonic()
            result = function(item)
            spent += time.monotonic() - began
            yield result
            if count > 1 and spent > _START_SECONDS:
                break
    alone = partial(_alone, function)
    yield from _on_dask(alone, items, asked.client) if asked.client else _here(alone, items, count)


def as_finished(
    jobs: Iterable[tuple[T, Callable[[], R]]], count: int
) -> Iterator[tuple[T, R | Exception]]:
    """Keep `count` jobs going, and yield each one's key with its result or error as it ends.

    The next job is asked for only once a result has been taken. Several run in threads, which
    suits jobs that wait for a program, or else on the cluster that `workers` names.
    """
    client, stream = (_WORKERS.get() or _Workers()).client, iter(jobs)
    if count == 1:
        yield from ((key, _outcome(job)) for key, job in stream)
        return
    submit = client.get_executor(pure=False).submit if client else _in_thread
    running: dict[Future[Any], T] = {}
    while True:
        running |= {submit(_outcome, job): key for key, job in islice(stream, count - len(running))}
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            error = future.exception()
            if error is not None and type(error).__name__ != "KilledWorker":
                raise WorkerError(
                    f"the cluster failed ({one_line(error)}); repeat the command, and it goes on"
                ) from error
            yield running.pop(future), error if isinstance(error, Exception) else future.result()


def thread_count() -> int:
    """The cores that compiled loops may use: as many as `workers` says, or else all."""
    return (_WORKERS.get() or _Workers()).jobs or _cores()


def _cores() -> int:
    from joblib import cpu_count

    # Under torchrun, the processes of one machine share its cores.
    return max(int(cpu_count()) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def cluster_size() -> int | None:
    """The threads of the Dask cluster that `workers` names, if it names one."""
    client = (_WORKERS.get() or _Workers()).client
    return client and max(sum(client.nthreads().values()), 2)


def _outcome(job: Callable[[], R]) -> R | Exception:
    try:
        return job()
    except Exception as error:  # whatever the user's code raises
        return error


def _in_thread(function: Callable[[T], R], item: T) -> "Future[R]":
    """A daemon, unlike an executor's, so that Ctrl-C does not wait for a calculation to end."""
    future: Future[R] = Future()

    def work() -> None:
        try:
            future.set_result(function(item))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def _alone(function: Callable[[T], R], item: T) -> R:
    with workers(jobs=1):
        return function(item)


def _here(function: Callable[[T], R], items: Iterator[T], count: int) -> Iterator[R]:
    from joblib import Parallel, delayed

    # Lists, because joblib would pull from an iterator in a thread of its own.
    while wave := list(islice(items, _JOBS_PER_WORKER * count)):
        try:
            run = Parallel(count, return_as="generator", batch_size=1, max_nbytes=None)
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
        raise WorkerError(
            f"the cluster failed ({one_line(error)}); repeat the command, and it goes on from there"
        ) from error


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'matexplore[cluster]'") from error
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{address}: no Dask scheduler answers ({one_line(error)}); check the address"
        ) from error
