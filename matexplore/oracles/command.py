"""A user's command line: its words, the files among them, and a fingerprint of its code."""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from matexplore.errors import InputError
from matexplore.files import head

_SCRIPT_SUFFIXES = ".awk .bash .bat .cmd .exe .jar .jl .js .m .pl .ps1 .py .r .rb .sh .tcl .zsh"
_KEPT_BACKSLASH = "\0"  # stands in while shlex splits, as no command can hold it


def words_of(command: str | Sequence[str]) -> tuple[str, ...]:
    """The words, with files by their absolute paths, since a program runs in a folder of its own.

    Text is split as by a shell, except that a backslash only escapes a space or a quote. So a
    Windows path stays whole.
    """
    words = _split(command) if isinstance(command, str) else [str(word) for word in command]
    if not words or not shutil.which(words[0]):
        raise InputError(
            f"{command!r} is no program that can be run; give its path, as in ./measure.sh, "
            "and make it executable, or begin with its interpreter"
        )
    program, *arguments = words
    if _has_separator(program):  # a bare name is looked up where it runs
        program = str(Path(program).absolute())
    return (program, *map(_with_absolute_path, arguments))


def fingerprint_of(words: Sequence[str]) -> str:
    """A digest of a command, in which the program and its scripts count by their contents.

    Other files count only by their paths, because a program may well write to them.
    """
    program, *arguments = words
    parts = [_digest(Path(shutil.which(program) or program))]
    for word in arguments:
        option, path = _option_and_path(word)
        is_code = _is_path(path) and _is_code(Path(path))
        parts.append(option + _digest(Path(path)) if is_code else word)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _split(text: str) -> list[str]:
    try:
        words = shlex.split(re.sub(r"\\(?![ \"'])", _KEPT_BACKSLASH, text))
    except ValueError as error:
        raise InputError(f"the command {text!r} has an unclosed quote") from error
    return [word.replace(_KEPT_BACKSLASH, "\\") for word in words]


def _with_absolute_path(word: str) -> str:
    option, path = _option_and_path(word)
    return option + str(Path(path).absolute()) if _is_path(path) else word


def _option_and_path(word: str) -> tuple[str, str]:
    """The two halves of --input=FILE."""
    option = re.match(r"--?[\w-]+=", word)
    if option is None:
        return "", word
    return option[0], word[option.end() :]


def _is_path(word: str) -> bool:
    """Whether a word names a file or a folder.

    A folder counts only with a separator, since its bare name may be a module's or a task's.
    """
    # Unlike pathlib, os.path says False of a word that is too long to be a name.
    is_folder = _has_separator(word) and os.path.isdir(word)  # noqa: PTH112
    return is_folder or os.path.isfile(word)  # noqa: PTH113


def _has_separator(word: str) -> bool:
    return "/" in word or os.sep in word


def _is_code(path: Path) -> bool:
    is_script = path.suffix.lower() in _SCRIPT_SUFFIXES.split()
    return is_script or head(path, 4).startswith((b"#!", b"\x7fELF"))


def _digest(path: Path) -> str:
    try:
        status = path.stat()
        return _digest_when(path, status.st_mtime_ns, status.st_size)
    except OSError:  # a program need not be readable to be run
        return path.name


@lru_cache(maxsize=64)
def _digest_when(path: Path, modified: int, size: int) -> str:
    """The SHA-256 of a file. `modified` and `size` serve only as keys of the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
