"""A search space's settings as the plain entries of a TOML file, or of a campaign's JSON."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from matexplore.errors import InputError, one_line, unreadable
from matexplore.files import PathLike
from matexplore.pool.search_space.mixture import Mixture
from matexplore.pool.search_space.settings import Choice, Range
from matexplore.tables.names import listed, names_molecules

Setting = Range | Choice | Mixture

_RANGE_KEYS = {"low", "high", "step", "log"}
_MIXTURE_KEYS = {"parts", "at_most", "step", "total"}
_EXAMPLES = (
    '{ low = 80, high = 180 }, ["Ar", "N2"], { parts = ["Cs", "FA"] } or '
    '{ smiles = { DMF = "CN(C)C=O" } }'
)


def read_entries(path: PathLike) -> dict[str, Any]:
    """The arguments of `SearchSpace`."""
    try:
        entries = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not a TOML file in UTF-8 ({one_line(error)})") from error
    settings = entries.get("settings")
    if entries.keys() - {"settings", "where"} or not isinstance(settings, dict):
        raise InputError(
            f"{path}: a space has a table [settings] and above it any list `where`; this has "
            f"{listed(entries) or 'nothing'}"
        )
    if "where" in settings:  # as TOML reads a line below the table's heading
        raise InputError(f"{path}: `where` is no setting; move it above the line [settings]")
    if not isinstance(entries.get("where", []), str | list):
        raise InputError(f'{path}: write the rules as in where = ["T + 10 * hours <= 300"]')
    return entries


def as_setting(name: str, given: Any) -> Setting:
    """The setting that a list, a mapping or an entry of a TOML file describes."""
    try:
        if isinstance(given, Setting):
            return given
        if isinstance(given, Mapping):
            return _from_mapping({str(key).lower(): value for key, value in given.items()})
        if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
            raise InputError(f"write it as one of {_EXAMPLES}")
        if isinstance(given, tuple) and len(given) == 2 and Choice.among(given).is_numeric:
            raise InputError(f"write Range{given} for a range, or {list(given)} for two values")
        return Choice.of_molecules(given) if names_molecules(name) else Choice.among(given)
    except (InputError, TypeError) as error:
        raise InputError(f"the setting {name!r}: {error}") from error


def as_entry(setting: Setting) -> Any:
    """The opposite of `as_setting`."""
    if isinstance(setting, Range):
        return {key: value for key, value in asdict(setting).items() if value is not None}
    if isinstance(setting, Mixture):
        return {
            "parts": dict(zip(setting.parts, map(list, setting.bounds), strict=True)),
            "at_most": setting.at_most,
            "step": setting.total / setting.steps,
            "total": setting.total,
        }
    if setting.smiles:
        return {"smiles": dict(zip(setting.options, setting.smiles, strict=True))}
    return list(setting.options)


def _from_mapping(entry: dict[str, Any]) -> Setting:
    if entry.keys() == {"smiles"}:
        return Choice.of_molecules(entry["smiles"])
    if "parts" in entry and entry.keys() <= _MIXTURE_KEYS:
        return Mixture(**entry)
    if {"low", "high"} <= entry.keys() <= _RANGE_KEYS:
        return Range(**entry)
    raise InputError(
        f"it has the keys {listed(entry)}; a range takes low, high, step and log, a mixture parts, "
        "at_most, step and total, and molecules smiles"
    )
