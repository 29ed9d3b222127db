"""Writing files so that an interrupted write never costs the previous contents."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from matexplore.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse a path that cannot take a result, before any time is spent on computing one."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give a file name")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist; create it first")
    if path.is_file():
        if any(other and other.exists() and path.samefile(other) for other in inputs):
            raise InputError(f"{path}: is also an input; choose another name for the output")
        if is_database(path):
            raise InputError(
                f"{path}: holds a campaign or another database, "
                "which is never overwritten; choose another name"
            )


def is_database(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(15) == b"SQLite format 3"
    return False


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
def scratch_beside(path: Path) -> Iterator[Path]:
    """An unused name in the folder of `path`; whatever is left there is removed afterwards."""
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A place to write to, which replaces `path` in one step if the block succeeds."""
    check_output(path)
    try:
        if Path(path).exists() and not Path(path).is_file():  # a pipe or a device
            yield Path(path)
            return
        destination = Path(path).resolve()
        with scratch_beside(destination) as scratch:
            yield scratch
            scratch.replace(destination)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from error


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_new_files(folder: PathLike, texts: Mapping[str, str]) -> None:
    """Write each text under its name in `folder`, unless that would change any file there."""
    paths = {Path(folder, name): text.encode() for name, text in texts.items()}
    try:
        for path, content in paths.items():
            if not path.resolve().is_relative_to(Path(folder).resolve()):
                raise InputError(f"{path}: lies outside {folder}; rename that structure")
            if path.exists() and path.read_bytes() != content:
                raise InputError(f"{path}: exists, and is never overwritten; use a new folder")
        for path, content in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, content)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror})") from error
