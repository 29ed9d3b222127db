"""The one runner of `run` and `ce run`: it keeps the slots filled, and notices a broken oracle.

A crash may be due to its candidate, or to the oracle, as when a licence has run out. It is put down
to the candidate once a job that began after it has gone well. After several crashes without that,
a job that went well before is repeated as a control. If that fails too, or there is none, the
oracle is at fault: the crashes are taken back, and the loop stops.
"""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from matexplore.errors import InputError, MatexploreError, OracleError
from matexplore.oracles.isolation import cause_of
from matexplore.oracles.slots import Slots

T = TypeVar("T")

PATIENCE = 5  # crashes in a row; where half of all runs crash, one start in 32 has as many


@dataclass(frozen=True)
class Job(Generic[T]):
    """`call` may run on another machine. What it is `about` stays here."""

    about: T
    call: Callable[[], Any]


class Work(Protocol[T]):
    """What a loop has to do. Its methods are all called in the caller's thread."""

    def next_job(self) -> Job[T] | None:
        """None if nothing can start until another result is in."""

    def store(self, about: T, result: Any) -> None:
        """Keep a job's result, or the exception that it raised."""

    def control_job(self) -> Job[T] | None:
        """One that has gone well before, if any has. Its result is not stored."""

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


def run_jobs(work: Work[T], slots: Slots, patience: float = PATIENCE) -> Generator[T, None, None]:
    """Do all the work, and yield what each job was about once its result is stored.

    After an error, the jobs that are running still end and are stored before it is raised.
    """
    clock = count()
    running: dict[Future[Any], _Started] = {}
    crashes: list[_Crash] = []
    failed_control: Exception | None = None
    stop: MatexploreError | None = None
    must_wait = False  # for a result, before anything more can start
    with closing(slots):
        while True:
            while not (must_wait or stop or failed_control) and slots.has_room():
                is_control = len(crashes) >= patience
                if is_control and any(started.is_control for started in running.values()):
                    break
                try:
                    job = work.control_job() if is_control else work.next_job()
                except MatexploreError as error:
                    job, stop = None, error
                if job is None:
                    must_wait = True
                    break
                running[slots.start(job.call)] = _Started(job, next(clock), is_control)
            if not running:
                break
            for future, result in slots.finished():
                job, began, is_control = running.pop(future)
                must_wait = False
                if not isinstance(result, Exception):
                    crashes = [crash for crash in crashes if crash.ended > began]
                elif is_control:
                    failed_control = result
                else:
                    crashes.append(_Crash(job.about, result, ended=next(clock)))
                if not crashes:  # a later success has outweighed any control
                    failed_control = None
                if not is_control:
                    work.store(job.about, result)
                    yield job.about
    if failed_control is not None or len(crashes) >= patience:
        work.take_back([crash.about for crash in crashes])
        raise _broken(crashes, failed_control) from crashes[-1].error
    if stop is not None:
        raise stop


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


def _broken(crashes: list[_Crash], failed_control: Exception | None) -> OracleError:
    also = "" if failed_control is None else ", as did one that had gone well before"
    return OracleError(
        f"stopped, since {len(crashes)} runs in a row failed{also}. The last: "
        f"{cause_of(crashes[-1].error)}. They say nothing about the candidates, so mend the cause "
        "and repeat the command, which tries them again"
    )
