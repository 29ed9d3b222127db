"""Which of the other files in a folder of structures the user should hear about."""

from collections.abc import Collection, Iterable
from pathlib import PurePath

# Tables, and what matexplore itself writes. atom_init.json belongs to a CGCNN-style folder.
_EXPECTED_SUFFIXES = (".csv", ".tsv", ".xlsx", ".html", ".safetensors", ".db-journal", ".db-wal")
_EXPECTED_NAMES = ("atom_init.json", "thumbs.db", "desktop.ini")
_RUN_SUFFIXES = ("", ".out", ".in", ".log", ".err", ".sh", ".wrap", ".h5", ".dat", ".lobster")
_VASP_WORDS = ("CAR", "KPOINTS", "IBZKPT", "EIGENVAL", "CHG", "PCDAT", "REPORT", "VASP")
_KINDS_SHOWN = 5
_NAMES_SHOWN = 2


def is_unrelated(path: PurePath) -> bool:
    """Whether a file is hidden, or known to hold no structure whatever its suffix says."""
    return any(part.startswith(".") for part in path.parts) or path.name.lower() in _EXPECTED_NAMES


def passed_over(others: Iterable[PurePath], runs: Collection[PurePath]) -> str:
    """The files that might have held a structure, counted by kind; nothing if there are none.

    `others` are without their compression's suffix. `runs` are the folders of VASP and ATAT runs.
    """
    near_runs = {*runs, *(folder.parent for folder in runs)}
    kinds: dict[str, list[str]] = {}
    for path in sorted(others):
        suffix = path.suffix.lower()
        is_companion = path.parent in near_runs and (
            suffix in _RUN_SUFFIXES or any(word in path.stem for word in _VASP_WORDS)
        )
        if not (is_companion or is_unrelated(path) or suffix in _EXPECTED_SUFFIXES):
            kinds.setdefault(suffix or "without a suffix", []).append(path.as_posix())
    if not kinds:
        return ""
    listed = []
    for kind in sorted(kinds, key=lambda kind: -len(kinds[kind])):
        names = kinds[kind]
        listed.append(f"{len(names):,} {kind} ({_first_few(names, _NAMES_SHOWN)})")
    count = sum(map(len, kinds.values()))
    files = "1 file" if count == 1 else f"{count:,} files"
    return f"passed over {files} of no known structure format: {_first_few(listed, _KINDS_SHOWN)}"


def _first_few(words: list[str], most: int) -> str:
    """The first `most` words on one line, with an ellipsis if there are more."""
    shown = words[:most]
    if len(words) > most:
        shown.append("...")
    text = ", ".join(shown)
    return " ".join(text.split())  # a file's name may hold a line break
