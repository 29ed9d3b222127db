"""The one runner of `run` and `ce run`: it keeps the slots filled, and notices a broken oracle.

A crash may be due to its candidate, or to the oracle, as when a licence has run out. It is put down
to the candidate once a job that began after it has gone well. After several crashes without that,
a job that went well before is repeated as a control. If that fails too, or there is none, the
oracle is at fault: the crashes are taken back, and the loop stops.
"""

import re
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from matexplore.errors import InputError, MatexploreError, OracleError, cause_of
from matexplore.oracles.slots import Slots

T = TypeVar("T")

_CRASHES_IN_A_ROW = 5  # where half of all runs crash, one start in 32 has as many
_CRASHES_AT_THE_END = 3  # with one cause, since no later run can clear them


@dataclass(frozen=True)
class Job(Generic[T]):
    """A `call`, which may run on another machine, and what it is `about`, which stays here."""

    about: T
    call: Callable[[], Any]


class Work(Protocol[T]):
    """What a loop has to do. Its methods are all called in the caller's thread."""

    def next_job(self) -> Job[T] | None:
        """The next job; None if nothing can start until another result is in."""

    def store(self, about: T, result: Any) -> None:
        """Keep a job's result, or the exception that it raised."""

    def control_job(self) -> Job[T] | None:
        """A job that has gone well before, if any has. Its result is not stored."""

    def take_back(self, crashed: list[T]) -> None:
        """Forget these crashes, so that the same command tries them again."""


class _Crash(NamedTuple):
    about: Any
    error: Exception
    ended: int


class _Started(NamedTuple):
    job: Job[Any]
    began: int
    is_control: bool


class _CrashMonitor:
    """The crashes that no later success has followed, and whether the oracle is to blame."""

    def __init__(self, trusts: bool) -> None:
        self.crashes: list[_Crash] = []
        self.failed_control: Exception | None = None
        self._trusts = trusts
        self._is_over = False

    @property
    def is_in_doubt(self) -> bool:
        """Whether the oracle may be broken, so that nothing but a control may start."""
        if self._trusts:
            return False
        latest = self.crashes[-_CRASHES_AT_THE_END:]
        are_alike = len({_without_details(crash.error) for crash in latest}) == 1
        ends_badly = self._is_over and len(latest) == _CRASHES_AT_THE_END and are_alike
        return ends_badly or len(self.crashes) >= _CRASHES_IN_A_ROW

    @property
    def blames_oracle(self) -> bool:
        return self.is_in_doubt or self.failed_control is not None

    def note(self, started: _Started, result: Any, now: int) -> None:
        """Take in the result of a job. A success clears the crashes that ended before it began."""
        if not isinstance(result, Exception):
            self.crashes = [crash for crash in self.crashes if crash.ended > started.began]
        elif started.is_control:
            self.failed_control = result
        else:
            self.crashes.append(_Crash(started.job.about, result, ended=now))
        if not self.crashes:  # a later success has outweighed any control
            self.failed_control = None

    def note_end_of_work(self) -> None:
        self._is_over = True

    def error(self) -> OracleError:
        also = "" if self.failed_control is None else ", as did one that had gone well before"
        return OracleError(
            f"stopped, since {len(self.crashes)} runs in a row failed{also}. The last: "
            f"{cause_of(self.crashes[-1].error)}. They say nothing about the candidates, so mend "
            "the cause and repeat the command, which tries them again"
        )


def run_jobs(work: Work[T], slots: Slots, trusts: bool = False) -> Generator[T, None, None]:
    """Do all the work, and yield what each job was about once its result is stored.

    An oracle that the caller `trusts` is never found to be broken.
    """
    monitor = _CrashMonitor(trusts)
    clock = count()
    with closing(slots):
        yield from _while_jobs_are_left(work, slots, monitor, clock)
        if not monitor.blames_oracle:
            monitor.note_end_of_work()
            if monitor.is_in_doubt:
                yield from _while_jobs_are_left(work, slots, monitor, clock)
    if monitor.blames_oracle:
        work.take_back([crash.about for crash in monitor.crashes])
        raise monitor.error() from monitor.crashes[-1].error


def _while_jobs_are_left(
    work: Work[T], slots: Slots, monitor: _CrashMonitor, clock: Iterator[int]
) -> Iterator[T]:
    """Keep the slots filled, and yield what each job was about once it is stored.

    After an error, the jobs that are running still end and are stored before it is raised.
    """
    running: dict[Future[Any], _Started] = {}
    pending_error: MatexploreError | None = None
    needs_result = False  # before anything more can start
    while True:
        while not (needs_result or pending_error or monitor.failed_control) and slots.has_room():
            is_control = monitor.is_in_doubt
            job = None
            try:
                if not is_control:
                    job = work.next_job()
                elif not any(started.is_control for started in running.values()):
                    job = work.control_job()
            except MatexploreError as error:
                pending_error = error
            if job is None:
                needs_result = True
            else:
                running[slots.start(job.call)] = _Started(
                    job, began=next(clock), is_control=is_control
                )
        if not running:
            break
        for future, result in slots.finished():
            started = running.pop(future)
            needs_result = False
            monitor.note(started, result, now=next(clock))
            if not started.is_control:
                work.store(started.job.about, result)
                yield started.job.about
    if pending_error is not None:
        raise pending_error


@contextmanager
def only_loop(lock_file: Path, guarded: object) -> Iterator[None]:
    """Refuse a second loop on what is `guarded`. The system frees the lock after any kill."""
    from filelock import FileLock, Timeout

    lock = FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{guarded}: another loop is running on it; wait for that to end, or stop it"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _without_details(error: Exception) -> str:
    """An error's cause without the run's folder, and without numbers such as times and ids."""
    return re.sub(r"; see .*|\d+", "", cause_of(error))
