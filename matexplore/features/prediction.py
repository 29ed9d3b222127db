"""A network's predictions for structures or for formulas, with their 90% intervals."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

import pandas as pd

from matexplore.crystals.formulas import amounts_in, elements_in
from matexplore.crystals.read import Structures, listed, roots
from matexplore.devices import Device
from matexplore.errors import InputError, one_line
from matexplore.features.cgcnn.extractor import SHIPPED_FORMULAS, Extractor
from matexplore.features.cgcnn.inference import Outputs
from matexplore.features.cgcnn.read_graphs import iter_crystals
from matexplore.features.error_bars import Outcome
from matexplore.features.labels import restored
from matexplore.features.table import formulas_in
from matexplore.files import PathLike
from matexplore.schema.naming import id_columns
from matexplore.tables.read import TableSource, is_table, read_table, table_among

log = logging.getLogger(__name__)

MAIN = "prediction"


@overload
def predict(
    structures: Structures | TableSource,
    *,
    model: PathLike | None = None,
    intervals: Literal[False] = False,
    all: Literal[False] = False,
    device: Device = None,
) -> pd.Series: ...


@overload
def predict(
    structures: Structures | TableSource,
    *,
    model: PathLike | None = None,
    intervals: bool = False,
    all: bool = False,
    device: Device = None,
) -> pd.DataFrame: ...


def predict(
    structures: Structures | TableSource,
    *,
    model: PathLike | None = None,
    intervals: bool = False,
    all: bool = False,
    device: Device = None,
) -> pd.Series | pd.DataFrame:
    """The model's main label, as a Series by id; by default a DFT band gap in eV.

    In place of structures you may give formulas, or a table with a column of them.

    With `intervals` or `all` the result is a DataFrame, whose first column is `prediction`.
    `intervals` adds `low` and `high`, the ends of the 90% interval, if the model has error bars.
    `all` adds every other label under its own name, and with `intervals` its `NAME_low` and
    `NAME_high`. Unusually wide intervals are named in a warning.
    """
    given: Any = structures
    if not (is_table(given) or isinstance(given, str | os.PathLike | Mapping)):
        given = list(given)
    if formulas := _formulas(given):
        extractor = Extractor.load(model or SHIPPED_FORMULAS)
        outputs = Outputs.of_formulas(*formulas, extractor, device)
    else:
        extractor = Extractor.load(model, roots(given := listed(given)))
        outputs = Outputs.of(iter_crystals(given, extractor.crystal_graphs), extractor, device)

    standard = outputs.standard
    count = len(extractor.labels) if all else 1
    ends = {"": standard[:, :count]}
    labels = extractor.labels[:count]
    if bars := extractor.error_bars:
        outcome = Outcome(outputs.hidden, standard, outputs.elements)
        widths = bars.half_widths(outcome, count if intervals else 1)
        ends |= {"low": ends[""] - widths, "high": ends[""] + widths}
    values = {end: restored(labels, x).numpy() for end, x in ends.items()}
    if bars and (unsure := int((doubts := bars.is_unsure(outcome, widths[:, 0])).sum())):
        row = int((widths[:, 0] * doubts).argmax())
        log.warning(
            "the model is unsure of %s%r, whose %s may be anywhere from %.2g to %.2g",
            f"{unsure:,} predictions, most of all of " * (unsure > 1),
            outputs.ids[row],
            labels[0].name,
            *(values[end][row, 0] for end in ("low", "high")),
        )
    columns = {
        "_".join(filter(None, [label.name * (number > 0), end])) or MAIN: values[end][:, number]
        for number, label in enumerate(labels)
        for end in (values if intervals else [""])
    }
    table = pd.DataFrame(columns, index=pd.Index(outputs.ids, name="id"))
    return table if intervals or all else table[MAIN]


def _formulas(given: Any) -> tuple[Sequence[str], list[dict[int, float]]] | None:
    """The ids and compositions, unless these are structures. A file outranks a formula."""
    if (source := table_among(given)) is not None:
        table = read_table(source)
        column, amounts = formulas_in(table)
        named = next((name for name in id_columns(table) if name != column), column)
        return table.words(named), amounts
    if isinstance(given, Mapping):
        return None
    names = [str(name) for name in (given if isinstance(given, list) else [given])]
    if any(map(os.path.exists, names)) or not any(map(elements_in, names)):
        return None
    amounts = []
    for name in names:
        try:
            amounts.append(amounts_in(name))
        except ValueError as error:
            raise InputError(f"{name!r} is no file and no formula ({one_line(error)})") from error
    return names, amounts
