"""The kinds of output: what each may be called, and which existing file it may replace.

Every output is entered, by its SHA-256 and its kind, in a hidden list in its folder. A file whose
content is on that list holds no one's work, and only such a file is replaced without `force`.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from matexplore.errors import InputError, unwritable
from matexplore.files import PathLike, is_database, replacing

RECORD = ".matexplore-outputs"

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx")
PROJECTION_SUFFIX = ".projection.safetensors"  # beside a table from `featurize`
_WRITE_PERMISSIONS = 0o222  # of the owner, the group and others
XYZ_SUFFIXES = tuple(
    suffix + compression
    for compression in ("", ".gz", ".bz2", ".xz")
    for suffix in (".extxyz", ".xyz")
)
# A folder or a campaign may have any name but one that promises a file of another format.
_FORMATS = (
    *TABLE_SUFFIXES,
    *XYZ_SUFFIXES,
    *(".xls", ".ods", ".parquet", ".json", ".yaml", ".toml", ".html", ".pdf", ".png", ".svg"),
    *(".cif", ".vasp", ".poscar", ".traj", ".zip", ".tar", ".gz", ".pkl", ".pt", ".safetensors"),
)


@dataclass(frozen=True)
class Kind:
    """A kind of output, whose file name must end in one of `suffixes`.

    With no suffixes, any name will do but that of another format. A kind that `is_kept` becomes the
    user's input once it is written, so only `force` replaces it. One that `is_collected` is read
    from a folder of structures, so there it is an input.
    """

    name: str
    suffixes: tuple[str, ...] = TABLE_SUFFIXES
    is_kept: bool = False
    is_collected: bool = False


def check_output(
    path: PathLike, kind: Kind, inputs: Iterable[PathLike | None] = (), force: bool = False
) -> None:
    """Refuse an output that cannot or must not be written. Call it before the slow work."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give a file name")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist; create it first")
    if path.is_file() and not force:
        _check_replaceable(path, kind, inputs)
    _check_suffix(path, kind)
    if path.is_file() or not path.exists():  # and so is no pipe or device
        _check_writable(path.resolve().parent, path)


def check_outputs(
    outputs: Iterable[tuple[Path | None, Kind]], inputs: Iterable[PathLike | None], force: bool
) -> None:
    """`check_output` for all that a command writes. None is an output that was not asked for."""
    sources = list(inputs)
    seen = set()
    for path, kind in outputs:
        if path is None:
            continue
        check_output(path, kind, inputs=sources, force=force)
        if path.resolve() in seen:
            raise InputError(f"{path}: is named for two outputs; give each its own name")
        seen.add(path.resolve())


def check_folder(folder: PathLike, otherwise: str = "") -> None:
    """Refuse a folder that cannot be made or written in. `otherwise` says what else would do."""
    folder = Path(folder)
    cure = f"name a folder, or {otherwise}" if otherwise else "name a folder"
    if not folder.is_dir() and folder.name.lower().endswith(_FORMATS):
        raise InputError(f"{folder}: this output cannot be a {folder.suffix} file; {cure}")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: already exists, and is no folder; {cure}")
    _check_writable(nearest, folder)


@contextmanager
def writing(path: PathLike, kind: Kind, force: bool = False) -> Iterator[Path]:
    """A place to write an output to, which takes the name `path` if the block succeeds."""
    check_output(path, kind, force=force)
    with replacing(path) as scratch:
        yield scratch
        if scratch.is_file() and not kind.is_kept:
            _enter_in_record(scratch, kind)


def write_bytes(path: PathLike, content: bytes, kind: Kind, force: bool = False) -> None:
    with writing(path, kind, force) as scratch:
        scratch.write_bytes(content)


def write_new_files(folder: PathLike, texts: Mapping[str, str], force: bool = False) -> None:
    """Write each text under its name in `folder`, unless that would change any file there.

    These are the inputs of other programs, whose results will lie beside them.
    """
    check_folder(folder)
    contents = {Path(folder, name): text.encode() for name, text in texts.items()}
    try:
        for path, content in contents.items():
            if not path.resolve().is_relative_to(Path(folder).resolve()):
                raise InputError(f"{path}: lies outside {folder}; rename that structure")
            if path.exists() and not force and path.read_bytes() not in (content, b""):
                raise _refusal(path, "already exists, with another content")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as scratch:
                scratch.write_bytes(content)
    except OSError as error:
        raise unwritable(folder, error) from error


def _check_suffix(path: Path, kind: Kind) -> None:
    name = path.name.lower()
    if not kind.suffixes:
        if name.endswith(_FORMATS):
            raise InputError(f"{path}: {kind.name} is no {path.suffix} file; give another suffix")
    elif path.suffix and not name.endswith(kind.suffixes):
        offered = ", ".join(suffix for suffix in kind.suffixes if suffix.count(".") == 1)
        raise InputError(f"{path}: {kind.name} cannot be written as {path.suffix}; use {offered}")


def _check_writable(folder: Path, output: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise InputError(f"{output}: cannot be written, as {folder} is read-only; choose another")


def _check_replaceable(path: Path, kind: Kind, inputs: Iterable[PathLike | None]) -> None:
    sources = [Path(source) for source in inputs if source and Path(source).exists()]
    is_inside = any(path.resolve().is_relative_to(source.resolve()) for source in sources)
    if any(map(path.samefile, sources)) or (is_inside and kind.is_collected):
        raise _refusal(path, "is also an input")
    if is_database(path):
        raise _refusal(path, "already exists, and holds a campaign or another database")
    if not (path.stat().st_mode & _WRITE_PERMISSIONS and os.access(path, os.W_OK)):
        raise _refusal(path, "already exists, and is read-only")
    if kind.is_kept:
        raise _refusal(path, f"already exists, and {kind.name} may be in use")
    if path.stat().st_size and not _is_in_record(path.resolve(), kind):
        raise _refusal(path, f"already exists, and is not {kind.name} as matexplore wrote it")


def _refusal(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: {cause}; choose another name, or replace it with --force")


def _entry(path: Path, kind: Kind) -> bytes:
    """The line that stands for this file's content in its folder's list of outputs."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{digest} {kind.name}\n".encode()


def _is_in_record(path: Path, kind: Kind) -> bool:
    with suppress(OSError):
        return _entry(path, kind) in path.with_name(RECORD).read_bytes()
    return False


def _enter_in_record(path: Path, kind: Kind) -> None:
    """Add a file to its folder's list of outputs.

    Entries are appended, so that commands which share a folder lose none of each other's.
    """
    record = path.with_name(RECORD)
    if record.is_symlink():  # it could lead to a file of the user's
        return
    # Without its entry, the output is only safer from being replaced.
    with suppress(OSError), record.open("ab") as file:
        file.write(_entry(path, kind))
