"""Ending processes with all that they started, so that nothing outlives a command."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 2  # between SIGTERM and SIGKILL; mpirun and srun end their ranks meanwhile


def end_with_parent(parent: int, clean_up: Callable[[], None] | None = None) -> None:
    """Make this process end, with its offspring, once `parent` has, even by SIGKILL."""

    def watch() -> None:
        # On Windows a virtual environment's launcher stands between the two.
        while parent in [ancestor.pid for ancestor in _ancestors()]:
            time.sleep(2 * _POLL_SECONDS)
        end_family(os.getpid())
        if clean_up is not None:
            clean_up()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end_family(leader: int) -> None:
    """End a process, its descendants, and the orphans in its session. The caller is spared."""
    began = time.monotonic()
    terminated: set[psutil.Process] = set()
    while living := set(filter(_is_alive, terminated | _family(leader))):
        waited = time.monotonic() - began
        if waited > 2 * _GRACE_SECONDS:  # it belongs to another user, or hangs on a disk
            return
        for process in sorted(
            living, key=lambda member: member.pid
        ):  # a script before its children
            with suppress(psutil.Error):
                if waited > _GRACE_SECONDS:
                    process.kill()
                elif process not in terminated:
                    process.terminate()
        terminated |= living
        time.sleep(_POLL_SECONDS)


def _ancestors() -> list[psutil.Process]:
    """This process's parent and grandparent, as far as they exist."""
    ancestors = []
    with suppress(psutil.Error):
        if parent := psutil.Process().parent():
            ancestors.append(parent)
            if grandparent := parent.parent():
                ancestors.append(grandparent)
    return ancestors


def _family(leader: int) -> set[psutil.Process]:
    """A process, its descendants and the rest of its session, but never this process."""
    members = set()
    with suppress(psutil.Error):
        head = psutil.Process(leader)
        members = {head, *head.children(recursive=True)}
    if os.name == "posix":
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == leader:
                    members.add(psutil.Process(pid))
    return {member for member in members if member.pid != os.getpid()}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
