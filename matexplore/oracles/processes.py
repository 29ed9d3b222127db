"""Child processes that end when their time is up, or when this process does."""

import atexit
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from matexplore.errors import InputError, OracleError

_LIVE: set["subprocess.Popen[str]"] = set()


def check_timeout(seconds: float | None) -> None:
    if seconds is not None and not 0 < seconds < threading.TIMEOUT_MAX:
        raise InputError("--timeout is a positive number of seconds")


def start(command: Sequence[str], **options: Any) -> "subprocess.Popen[str]":
    """Never through a shell. It leads a process group, so that its own children can be ended."""
    _LIVE.add(process := subprocess.Popen(command, text=True, start_new_session=True, **options))
    return process


def end(process: "subprocess.Popen[str]") -> None:
    _LIVE.discard(process)
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
    process.wait()


@contextmanager
def limited(process: "subprocess.Popen[str]", seconds: float | None) -> Iterator[None]:
    """Ends the process if the block is interrupted or takes longer, and then raises."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        end(process)

    timer = threading.Timer(seconds or threading.TIMEOUT_MAX, expire)
    timer.daemon = True
    timer.start()
    try:
        yield
    except BaseException:
        end(process)
        raise
    finally:
        timer.cancel()
    if expired.is_set():
        raise OracleError(f"it was stopped after the time-out of {seconds:g} s")


@atexit.register
def _end_all() -> None:
    for process in list(_LIVE):
        end(process)
