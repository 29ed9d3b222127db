"""Writing files: what an output may replace, and replacing it in one step that survives a crash."""

import hashlib
import os
import platform
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from matexplore.errors import InputError

PathLike = str | os.PathLike[str]

_SCRATCH = ".matexplore-"
_ABANDONED = 24 * 3600  # seconds


@dataclass(frozen=True)
class Kind:
    """A kind of output. `is_one` knows an earlier one that holds nothing of the user's.

    A kind that `is_collected` is read from a folder of structures, so there it is an input.
    """

    name: str
    is_one: Callable[[Path], bool] | None = None
    is_collected: bool = False


def check_output(
    path: PathLike, kind: Kind, inputs: Iterable[PathLike | None] = (), force: bool = False
) -> None:
    """The one rule for every output: without `force` it replaces only an earlier one of its kind.

    Call it before any time is spent on computing the result.
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give a file name")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist; create it first")
    if force or not path.is_file():
        return
    sources = [Path(source) for source in inputs if source and Path(source).exists()]
    inside = any(path.resolve().is_relative_to(source.resolve()) for source in sources)
    if any(map(path.samefile, sources)) or (inside and kind.is_collected):
        cause = "is also an input"
    elif is_database(path):
        cause = "already exists, and holds a campaign or another database"
    elif not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        cause = "already exists, and is read-only"
    elif kind.is_one is None:
        cause = "already exists"
    elif path.stat().st_size and not _passes(kind.is_one, path):
        cause = f"already exists, and is not {kind.name} as matexplore wrote it"
    else:
        return
    raise InputError(f"{path}: {cause}; choose another name, or replace it with --force")


def check_outputs(
    outputs: Iterable[tuple[Path | None, Kind]], inputs: Iterable[PathLike | None], force: bool
) -> None:
    """For all that a command writes; None is an output that was not asked for."""
    sources, seen = list(inputs), set()
    for path, kind in outputs:
        if path is not None:
            check_output(path, kind, sources, force)
            if path.resolve() in seen:
                raise InputError(f"{path}: is named for two outputs; give each its own name")
            seen.add(path.resolve())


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


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A place to write to, which replaces `path` in one step if the block succeeds."""
    try:
        if Path(path).exists() and not Path(path).is_file():  # a pipe or a device
            yield Path(path)
            return
        destination = Path(path).resolve()
        _sweep(destination.parent)
        name = f"{_SCRATCH}{_host()}-{os.getpid()}-{uuid.uuid4().hex}{Path(path).suffix}"
        scratch = destination.with_name(name)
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
        raise InputError(f"{path}: cannot be written ({error.strerror})") from error


def write_bytes(path: PathLike, content: bytes, kind: Kind, force: bool = False) -> None:
    check_output(path, kind, force=force)
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_new_files(folder: PathLike, texts: Mapping[str, str], force: bool = False) -> None:
    """Write each text under its name in `folder`, unless that would change any file there."""
    paths = {Path(folder, name): text.encode() for name, text in texts.items()}
    kind = Kind("the same file", lambda path: path.read_bytes() == paths[path])
    try:
        for path in paths:
            if not path.resolve().is_relative_to(Path(folder).resolve()):
                raise InputError(f"{path}: lies outside {folder}; rename that structure")
            if path.exists():
                check_output(path, kind, force=force)
        for path, content in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, content, kind, force)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror})") from error


def _passes(is_one: Callable[[Path], bool], path: Path) -> bool:
    with suppress(OSError, LookupError, RecursionError, TypeError, ValueError):  # a foreign file
        return is_one(path)
    return False


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _host() -> str:
    return hashlib.sha256(platform.node().encode()).hexdigest()[:8]


def _sweep(folder: Path) -> None:
    """Remove what killed commands left: at once if they ran on this machine, else after a day."""
    for scratch in folder.glob(f"{_SCRATCH}????????-*-{'[0-9a-f]' * 32}*"):
        with suppress(OSError, ValueError):
            _, host, process, *_ = scratch.name.split("-")
            is_old = time.time() - scratch.stat().st_mtime > _ABANDONED
            if is_old or (host == _host() and _has_ended(int(process))):
                scratch.unlink()


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":  # on Windows this call would end the process
            os.kill(process, 0)
    except ProcessLookupError:
        return True
    return False
