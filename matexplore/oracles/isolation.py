"""Calling a function in a worker process, which may crash or be stopped without harm.

Each worker is a pool of its own, so that a crash or a time-out touches no other job. It leads a
session, by which all that it started can be found and ended.
"""

import multiprocessing
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from matexplore.errors import InputError, OracleError, cause_of

R = TypeVar("R")

_POLL_SECONDS = 0.05
_TAIL_BYTES = 1 << 20  # of a program's output, which may be far longer
_PID_FILE = "pid"
_ERRORS_FILE = "errors.txt"


@dataclass(frozen=True)
class Slot:
    """Where a job runs: beside how many others, and whether its result is still wanted."""

    jobs: int = 1
    is_cancelled: Callable[[], bool] = lambda: False


SLOT: ContextVar[Slot] = ContextVar("slot", default=Slot())  # noqa: B039, as it is frozen

_IDLE: dict[int | None, list["_Worker"]] = defaultdict(list)  # by their threads
_STARTING = threading.Lock()


def check_timeout(seconds: float | None) -> None:
    if seconds is not None and not 0 < seconds < threading.TIMEOUT_MAX:
        raise InputError("the timeout is a positive number of seconds")


def isolated(
    call: Callable[[], R],
    *,
    timeout: float | None,
    threads: int | None = None,
    prepare: Callable[[], None] | None = None,
) -> R:
    """The result of `call`, or an `OracleError` with the cause of its error, crash or time-out.

    The time that it takes to start the worker and to `prepare` it does not count.
    """
    worker = _idle_worker(threads)
    try:
        if prepare is not None:
            worker.call(prepare, timeout=None)
        return worker.call(call, timeout=timeout)
    finally:
        if worker.is_sound:
            _IDLE[threads].append(worker)


def last_lines(path: Path) -> list[str]:
    """The end of a text file, without empty lines."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        text = file.read().decode("utf-8-sig", errors="replace")
    return [line.strip() for line in text.splitlines() if line.strip()]


def _idle_worker(threads: int | None) -> "_Worker":
    """A worker that has just answered. The system may have killed others while they were idle."""
    while True:
        try:
            worker = _IDLE[threads].pop()
        except IndexError:
            break
        with suppress(OracleError):
            return worker.pinged()
    return _Worker(threads).pinged()


class _Worker:
    def __init__(self, threads: int | None) -> None:
        from joblib.externals.loky import ProcessPoolExecutor

        self.is_sound = True
        self._folder = Path(tempfile.mkdtemp(prefix="matexplore-"))
        self._remove_folder = weakref.finalize(
            self, shutil.rmtree, self._folder, ignore_errors=True
        )
        (self._folder / _ERRORS_FILE).touch()
        # This keeps the user's folder off the path, where a file could pass for a module.
        environment = {"PYTHONSAFEPATH": "1"}
        if threads is not None:
            environment["OMP_NUM_THREADS"] = str(threads)
        with _hang_up_blocked():
            self._pool = ProcessPoolExecutor(
                max_workers=1,
                initializer=_set_up_worker,
                initargs=(os.getpid(), self._folder),
                env=environment,
            )

    def pinged(self) -> "_Worker":
        self.call(os.getpid, timeout=None)
        return self

    def call(self, function: Callable[[], R], timeout: float | None) -> R:
        (self._folder / _ERRORS_FILE).write_bytes(b"")
        try:
            future = self._submit(partial(_result_or_error, function))
            _wait(future, timeout)
            result: R | OracleError = future.result()
        except BrokenExecutor as error:
            cause = self._cause_of_crash(error)
            self._end()
            raise OracleError(cause) from None
        except BaseException:
            self._end()
            raise
        if isinstance(result, OracleError):
            raise result
        return result

    def _submit(self, function: Callable[[], Any]) -> "Future[Any]":
        """Hand a function to the pool, even from a daemon process such as a Dask worker.

        A daemon may have no children, lest they be left behind. Ours end with their parent, so that
        rule is lifted while one may start.
        """
        process = multiprocessing.current_process()
        with _STARTING:
            is_daemon = process.daemon
            process.daemon = False
            try:
                future: Future[Any] = self._pool.submit(function)
            finally:
                process.daemon = is_daemon
        return future

    def _cause_of_crash(self, error: BrokenExecutor) -> str:
        ending = re.search(r"\{(\w+\(-?\d+\))", str(error))  # as in {SIGSEGV(-11)}
        cause = f"its process crashed with {ending[1]}" if ending else "its process crashed"
        if "SIGKILL" in cause:
            return f"{cause}, as happens when memory runs out"
        # After a fatal signal, Python adds its stack to what the library itself had to say.
        text = "\n".join(last_lines(self._folder / _ERRORS_FILE))
        messages = re.split(r"(?m)^(?:Current thread|Thread) 0x", text)[0].splitlines()
        if not messages:
            return cause
        last_words = "; ".join(messages[-3:])
        return f"{cause}: {last_words[-300:]}"

    def _end(self) -> None:
        from matexplore.processes import end_family

        self.is_sound = False
        with suppress(OSError, ValueError):  # it may not have begun
            end_family(int((self._folder / _PID_FILE).read_text()))
        self._pool.shutdown(kill_workers=True)
        self._remove_folder()


@contextmanager
def _hang_up_blocked() -> Iterator[None]:
    """Block SIGHUP, so that the process which tidies up after a pool outlasts a closed terminal."""
    if os.name != "posix":
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _wait(future: "Future[Any]", timeout: float | None) -> None:
    """Wait for the future, and raise if the job is cancelled or runs out of time."""
    began = time.monotonic()
    interval = min(_POLL_SECONDS, timeout) if timeout else _POLL_SECONDS
    while not wait([future], timeout=interval).done:
        if SLOT.get().is_cancelled():
            raise CancelledError
        if timeout is not None and time.monotonic() - began >= timeout:
            raise OracleError(f"it was stopped after the time-out of {timeout:g} s")


def _set_up_worker(parent: int, folder: Path) -> None:
    """Give a new worker a session of its own, tie it to its parent, and redirect its output."""
    from joblib.externals.loky import process_executor

    from matexplore.processes import end_with_parent

    # loky would take a large crystal's memory for a leak, and start anew without the calculator.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    if os.name == "posix":
        os.setsid()
    end_with_parent(parent, clean_up=partial(shutil.rmtree, folder, ignore_errors=True))
    (folder / _PID_FILE).write_text(str(os.getpid()))
    with Path(os.devnull).open("wb") as nowhere, (folder / _ERRORS_FILE).open("ab") as errors:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(errors.fileno(), 2)


def _result_or_error(function: Callable[[], R]) -> R | OracleError:
    """The function's result, or its error as an `OracleError`. Other classes may not pickle."""
    try:
        return function()
    except (Exception, SystemExit) as error:  # calculators raise errors of every kind
        return OracleError(cause_of(error))
