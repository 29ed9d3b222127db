"""Replacing a file in one step that survives a crash, and the cache's folder."""

import hashlib
import os
import platform
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from matexplore.errors import unwritable

PathLike = str | os.PathLike[str]

_SCRATCH_PREFIX = ".matexplore-"
_ABANDONED_SECONDS = 24 * 3600
_UUID_GLOB = 32 * "[0-9a-f]"


def head(path: Path, size: int) -> bytes:
    """A file's first bytes; none if it cannot be read."""
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(size)
    return b""


def is_database(path: Path) -> bool:
    return head(path, 15) == b"SQLite format 3"


def cache_folder(name: str) -> Path | None:
    """A private folder under MATEXPLORE_CACHE or the user's cache; None if that is "off"."""
    from platformdirs import user_cache_path

    home = os.environ.get("MATEXPLORE_CACHE") or str(user_cache_path("matexplore"))
    if home.lower() == "off":
        return None
    with suppress(OSError):
        Path(home, name).mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(home, name)


@cache
def source_digest(folder: str = "") -> str:
    """A hash of the package's source code, or of that in one of its folders."""
    digest = hashlib.sha256()
    for source in sorted((Path(__file__).parent / folder).rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A place to write to, which replaces `path` in one step if the block succeeds."""
    try:
        if Path(path).exists() and not Path(path).is_file():  # a pipe or a device
            yield Path(path)
            return
        destination = Path(path).resolve()
        _remove_abandoned(destination.parent)
        stem = f"{_SCRATCH_PREFIX}{_host()}-{os.getpid()}-{uuid.uuid4().hex}"
        scratch = destination.with_name(stem + Path(path).suffix)
        try:
            yield scratch
            _sync(scratch, os.O_RDWR)
            with suppress(OSError):  # there may be no earlier file
                shutil.copymode(destination, scratch)
            scratch.replace(destination)
            with suppress(OSError):  # Windows cannot open a folder
                _sync(destination.parent, os.O_RDONLY)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _host() -> str:
    return hashlib.sha256(platform.node().encode()).hexdigest()[:8]


def _remove_abandoned(folder: Path) -> None:
    """Remove what killed commands left: at once if they ran on this machine, else after a day."""
    for scratch in folder.glob(f"{_SCRATCH_PREFIX}????????-*-{_UUID_GLOB}*"):
        with suppress(OSError, ValueError):
            _, host, process, *_ = scratch.name.split("-")
            is_old = time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS
            if is_old or (host == _host() and _has_ended(int(process))):
                scratch.unlink()


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":  # on Windows this call would end the process
            os.kill(process, 0)
    except ProcessLookupError:
        return True
    return False
