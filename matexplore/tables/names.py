"""What the names of columns mean, and when two spellings are one name."""

import re
from collections.abc import Iterable

ID_NAMES = ("id", "materialid", "tag", "candidate", "crystalname")
# These give the ids of a table only if each stands for one recipe.
MATERIAL_NAMES = ("name", "material", "formula")
FORMULA_NAMES = ("formula", "composition", "prettyformula", "formulapretty", "chemicalformula")
NOTES = ("note", "notes", "comment", "comments", "remark", "remarks")
INDEX = ""  # a first column without a name, as pandas and R write their row index

_THING = "sample|specimen|run|experiment|exp|trial|test|entry|row|serial|recipe|candidate"
_NUMBERED = re.compile(
    rf"(?:(?:{_THING}|s|sr|sl) ?)?(?:no|nr|num|number|#|index|idx|code|name)|{_THING}|(?:.* )?id"
    rf"|(?:{_THING})id"
)
_DATE = re.compile(r"\b(?:date|datum|datetime|timestamp)\b|ed on$")
_REMARKS = ("sd", "status", "replicate", "rep", "repeat", "operator", "priority", *NOTES)


def column_key(name: str) -> str:
    """A name without letter case, spaces or underscores, by which spellings are compared."""
    return re.sub(r"[\s_]", "", name).casefold()


def paired(wanted: Iterable[str], available: Iterable[str]) -> dict[str, str]:
    """For each of `wanted` that is among `available`, its spelling there.

    An exact match comes first, and no name is used twice: `T` never stands in for `t` beside it.
    """
    wanted = list(wanted)
    spellings = dict.fromkeys(available)
    exact = set(wanted)
    unclaimed: dict[str, str] = {}
    for spelling in spellings:
        if spelling not in exact:
            unclaimed.setdefault(column_key(spelling), spelling)
    pairs = {}
    for name in wanted:
        if name in spellings:
            pairs[name] = name
        elif (key := column_key(name)) in unclaimed:
            pairs[name] = unclaimed.pop(key)
    return pairs


def find(available: Iterable[str], *wanted: str) -> str | None:
    """How `available` spells the first of `wanted` that it has."""
    return next(iter(paired(wanted, available).values()), None)


def names_an_id(name: str) -> bool:
    """Whether a column is named like one of ids.

    `Sample ID`, `run` and `No.` are, and `run time`, `wave number` and the gas `NO` are not.
    """
    is_listed = column_key(name) in ID_NAMES + MATERIAL_NAMES
    return is_listed or (name != "NO" and bool(_NUMBERED.fullmatch(_as_words(name))))


def names_molecules(name: str) -> bool:
    return column_key(name).endswith("smiles")


def names_a_date(name: str) -> bool:
    return bool(_DATE.search(_as_words(name)))


def is_remark(name: str) -> bool:
    """Whether such a column is about a measurement, and so is neither a value nor a setting."""
    return column_key(name) in _REMARKS or names_a_date(name)


def error_bar_keys(*names: str | None) -> list[str]:
    """The keys of the columns that may hold the error bars of `names`."""
    keys = [column_key(name) for name in names if name]
    return [spelling for key in keys for spelling in (f"{key}sd", f"sd{key}")]


def error_bars_among(names: Iterable[str]) -> dict[str, str]:
    """For each of the names that has one, the other that holds its error bars, as NAME_sd does."""
    available = list(names)
    return {name: bars for name in available if (bars := find(available, *error_bar_keys(name)))}


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _as_words(name: str) -> str:
    """A name as words in lower case: `SampleID` and `sample_id` both give `sample id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", words)).casefold()
