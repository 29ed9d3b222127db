"""The grammar of a program's answer, and the results that any oracle's answer stands for.

    answer   a result, or a JSON object of results by property
    result   a number such as -1.5e3, a bound such as <0.01, "failed" or "impossible"

An object may also hold NAME_sd, a status, and anything else that is worth a note.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from matexplore.errors import InputError, OracleError
from matexplore.tables.cells import FAILED, SOUND_STATUSES, outcome
from matexplore.tables.names import column_key, error_bars_among, find
from matexplore.tables.results import Measurement

# No comma and no space, since "3,7" and "12 345.6" may each be two numbers. D is Fortran's E.
_NUMBER = re.compile(
    r"(?P<bound>[<>]?) ?(?P<digits>[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEdD][-+]?[0-9]+)?)"
)
_ENDING = re.compile(r"(?:failed|impossible)\s*(?:[:,.;(].*)?", re.IGNORECASE)  # with any reason


def read_answer(line: str, asked: str, wanted: tuple[str, ...]) -> dict[str, Any]:
    """The last line that a program printed, by property. It has a result for the one `asked`."""
    values: dict[str, Any] = _json_object(line) if line.startswith("{") else {asked: line}
    if verdict(values):
        return values
    if find(values, asked) is None:
        raise OracleError(f"its answer has no value for {asked!r}: {line[:200]}")
    for name in {asked, *wanted}:
        if key := find(values, name):
            values[key] = _result(values[key], key)
    if sd_key := find(values, "sd"):
        values.setdefault(f"{asked}_sd", values.pop(sd_key))
    return values


def verdict(values: Mapping[str, Any]) -> str | None:
    """Return "failed" or "impossible" if the status says so. An unknown status is an error.

    An `error` in words counts as a failure too, as does a flag such as `converged` that is false.
    """
    for name, value in values.items():
        is_denied = value is False and column_key(name) in SOUND_STATUSES
        is_error = column_key(name) == "error" and isinstance(value, str) and value.strip()
        if is_denied or is_error:
            return FAILED
    key = find(values, "status")
    if key is None or values[key] is None:
        return None
    status = str(values[key]).strip()
    if not outcome(status) and column_key(status) not in SOUND_STATUSES:
        raise OracleError(f"its status is {status[:200]!r}, and not ok, failed or impossible")
    return outcome(status)


def measurements(name: str, asked: str, answer: Any) -> list[Measurement]:
    """The results in an oracle's answer about the candidate `name`, the one `asked` for first.

    That one has no `property`. A further value that is no result, such as a path or NaN, goes into
    the note, as does every value beside a status of "failed" or "impossible".
    """
    given = answer if isinstance(answer, Mapping) else {asked: answer}
    values = {str(key): _plain(value) for key, value in given.items()}
    ending = verdict(values)
    values.pop(find(values, "status") or "", None)
    if ending:
        return [Measurement.of(name, ending, note=_note(values))]
    main = find(values, asked)
    if main is None:
        raise OracleError(f"its answer has no value for {asked!r}: {answer!r:.200}")
    if values[main] is None or (isinstance(values[main], Real) and math.isnan(values[main])):
        return [Measurement.of(name, FAILED, note=f"the oracle gave {answer!r:.200}")]
    return _measured(name, main, values)


def _measured(name: str, main: str, values: dict[str, Any]) -> list[Measurement]:
    """A row for each of the values that is a result, first that of the key `main`."""
    error_bars = error_bars_among(values)
    if main not in error_bars and (sd_key := find(values, "sd")):
        error_bars[main] = sd_key
    main_first = [main] + [key for key in values if key != main]
    rows = []
    remarks = {}
    for key in main_first:
        value = values[key]
        is_status_flag = (
            key != main and isinstance(value, bool) and column_key(key) in SOUND_STATUSES
        )
        if is_status_flag or key in error_bars.values():
            continue
        try:
            row = Measurement.of(name, value, sd=values.get(error_bars.get(key, "")))
        except InputError:
            if key == main:
                raise
            remarks[key] = value
            continue
        gives_reason = row.value is None and value != row.status  # as in "failed: no licence"
        note = value if gives_reason else ""
        rows.append(replace(row, property=None if key == main else key, note=note))
    return [replace(row, note=_joined(row.note, _note(remarks))) for row in rows]


def _joined(*notes: str) -> str:
    return "; ".join(note for note in notes if note)


def _json_object(line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except (ValueError, RecursionError) as error:
        raise OracleError(f"its answer is no JSON ({error}): {line[:200]}") from None


def _result(value: Any, name: str) -> float | str:
    """A number, or the text of a bound or of an ending without a value."""
    if value is None:
        return FAILED
    text = value.strip() if isinstance(value, str) else json.dumps(value)
    if _ENDING.fullmatch(text):
        return text
    match = _NUMBER.fullmatch(text)
    number = float(match["digits"].lower().replace("d", "e")) if match else math.nan
    if match is None or not math.isfinite(number):
        raise OracleError(
            f"it gave {text[:200]!r} for {name!r}, in place of one number such as 1200.5, a bound "
            "such as <0.01, failed, impossible, or a JSON object by property"
        )
    return f"{match['bound']}{number:.17e}" if match["bound"] else number


def _note(values: Mapping[str, Any]) -> str:
    return "; ".join(f"{key}: {value}" for key, value in values.items())


def _plain(value: Any) -> Any:
    """The number in an array or tensor of one element."""
    has_one_element = hasattr(value, "shape") and math.prod(value.shape) == 1
    return value.item() if has_one_element else value
