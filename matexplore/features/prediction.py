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
from matexplore.features.error_bars import NetworkOutput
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
        ids, amounts = formulas
        outputs = Outputs.of_formulas(ids, amounts, extractor, device)
    else:
        given = listed(given)
        extractor = Extractor.load(model, roots(given))
        outputs = Outputs.of(iter_crystals(given, extractor.crystal_graphs), extractor, device)

    count = len(extractor.labels) if all else 1
    table = _table(outputs, extractor, count, intervals)
    return table if intervals or all else table[MAIN]


def _table(outputs: Outputs, extractor: Extractor, count: int, intervals: bool) -> pd.DataFrame:
    """The predictions of the first `count` labels by id, and with `intervals` their ends."""
    labels = extractor.labels[:count]
    standard = outputs.standard[:, :count]
    middle = restored(labels, standard).numpy()
    ends = {}
    bars = extractor.error_bars
    if bars is not None:
        network_output = NetworkOutput(outputs.hidden, outputs.standard, outputs.elements)
        # The warning needs the first label's interval, even if none is asked for.
        widths = bars.half_widths(network_output, count if intervals else 1)
        low = restored(labels, standard - widths).numpy()
        high = restored(labels, standard + widths).numpy()
        if intervals:
            ends = {"low": low, "high": high}
        is_unsure = bars.is_unsure(network_output, widths[:, 0])
        if is_unsure.any():
            row = int((widths[:, 0] * is_unsure).argmax())
            _warn_unsure(
                count=int(is_unsure.sum()),
                widest=outputs.ids[row],
                label=labels[0].name,
                low=low[row, 0],
                high=high[row, 0],
            )

    columns = {}
    for number, label in enumerate(labels):
        is_main = number == 0
        columns[MAIN if is_main else label.name] = middle[:, number]
        for end, values in ends.items():
            columns[end if is_main else f"{label.name}_{end}"] = values[:, number]
    return pd.DataFrame(columns, index=pd.Index(outputs.ids, name="id"))


def _warn_unsure(*, count: int, widest: str, label: str, low: float, high: float) -> None:
    """Say how many predictions are unsure, and give the interval of the `widest` one."""
    among = f"{count:,} predictions, most of all of " if count > 1 else ""
    message = "the model is unsure of %s%r, whose %s may be anywhere from %.2g to %.2g"
    log.warning(message, among, widest, label, low, high)


def _formulas(given: Any) -> tuple[Sequence[str], list[dict[int, float]]] | None:
    """The ids and compositions, unless these are structures. A file outranks a formula."""
    if (source := table_among(given)) is not None:
        table = read_table(source)
        column, amounts = formulas_in(table)
        id_column = next((name for name in id_columns(table) if name != column), column)
        return table.words(id_column), amounts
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
