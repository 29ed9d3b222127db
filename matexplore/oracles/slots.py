"""The places in which a loop's jobs run at once: threads here, or a Dask cluster's."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from importlib import import_module
from typing import Any

from matexplore.errors import OracleError
from matexplore.oracles.isolation import SLOT, Slot
from matexplore.parallel import cluster, cluster_explained, cluster_failure, cluster_threads

_POLL_SECONDS = 1  # between looks for workers that have joined a cluster
_CLOSING_SECONDS = 5  # for cancelled jobs to end their programs

_FOR_CRYSTALS = (
    "matexplore.crystals.read",
    "matexplore.crystals.write",
    "matexplore.oracles.relaxation",
    "pymatgen.entries.compatibility",
    "pymatgen.io.cif",
    "pymatgen.io.vasp",
)
_IMPORTING = threading.Lock()


class Slots:
    """Room for so many `jobs` at once. None means a cluster's threads, or 1 without a cluster.

    A user's function that has one slot `may_stay` in the caller's thread. Jobs `with_crystals` read
    or write structures.
    """

    def __init__(self, jobs: int | None, *, may_stay: bool, with_crystals: bool) -> None:
        self._jobs = jobs
        self._client = None if may_stay and jobs == 1 else cluster()
        self._cancelled = threading.Event()
        self._with_crystals = with_crystals
        self.running: set[Future[Any]] = set()

    @property
    def is_in_this_thread(self) -> bool:
        return self._client is None and self._jobs in (None, 1)

    def has_room(self) -> bool:
        if self._jobs is None and self._client is not None:
            return len(self.running) < max(cluster_threads(), 1)
        return len(self.running) < (self._jobs or 1)

    def start(self, call: Callable[[], Any]) -> "Future[Any]":
        """Start a job. The future's result is that of `call`, or the exception that it raised."""
        future: Future[Any] = Future()
        if self._client is not None:
            with cluster_explained():
                executor = self._client.get_executor(pure=False)
                future = executor.submit(_on_cluster, call, self._with_crystals)
        elif self.is_in_this_thread:
            future.set_result(_result_or_error(call, Slot()))
        else:
            _import_ahead(self._with_crystals)
            slot = Slot(jobs=self._jobs or 1, is_cancelled=self._cancelled.is_set)
            # A daemon, unlike an executor's, so that Ctrl-C need not wait for a user's function.
            threading.Thread(
                target=_run_into_future, args=(future, call, slot), daemon=True
            ).start()
        self.running.add(future)
        return future

    def finished(self) -> Iterator[tuple["Future[Any]", Any]]:
        """Wait a moment, and yield each job that has ended with its result or exception."""
        for future in wait(self.running, _POLL_SECONDS, return_when=FIRST_COMPLETED).done:
            self.running.remove(future)
            yield future, self._result(future)
        if self._client is not None and self._client.status != "running":
            raise cluster_failure(ConnectionError("its scheduler is gone"))

    def close(self) -> None:
        """End what is still running."""
        self._cancelled.set()
        if self._client is None:
            wait(self.running, timeout=_CLOSING_SECONDS)
            return
        for future in self.running:
            future.cancel()

    def _result(self, future: "Future[Any]") -> Any:
        if self._client is None:
            return future.result()
        from distributed import KilledWorker

        with cluster_explained():
            try:
                return future.result()
            except KilledWorker:
                return OracleError("every Dask worker that took it up died")


def _import_ahead(with_crystals: bool) -> None:
    """Import what jobs need under a lock, since two threads may else get a library half made."""
    names = ["joblib", *_FOR_CRYSTALS] if with_crystals else ["joblib"]
    with _IMPORTING:
        for name in names:
            import_module(name)


def _result_or_error(call: Callable[[], Any], slot: Slot) -> Any:
    token = SLOT.set(slot)
    try:
        return call()
    except Exception as error:  # whatever the user's code raises
        return error
    finally:
        SLOT.reset(token)


def _run_into_future(future: "Future[Any]", call: Callable[[], Any], slot: Slot) -> None:
    try:
        future.set_result(_result_or_error(call, slot))
    except BaseException as error:
        future.set_exception(error)


def _on_cluster(call: Callable[[], Any], with_crystals: bool) -> Any:
    """Run a job on a Dask worker, in a slot that can tell when the job is cancelled.

    Dask cannot stop a running task. It marks it as cancelled, also when its client dies.
    """
    from distributed import get_worker

    _import_ahead(with_crystals)
    worker = get_worker()
    key = worker.get_current_task()

    def is_cancelled() -> bool:
        task = worker.state.tasks.get(key)
        is_closing = worker.status.name in ("closing", "closed")
        return is_closing or task is None or task.state == "cancelled"

    return _result_or_error(call, Slot(jobs=worker.state.nthreads, is_cancelled=is_cancelled))
