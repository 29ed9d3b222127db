"""The daily commands on a campaign: suggestions out, results in."""

import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from matexplore.campaign.campaign import Campaign
from matexplore.campaign.sheets import Treatment
from matexplore.campaign.status import with_recipes
from matexplore.campaign.store.ledger import Ledger, Observation
from matexplore.cli import options
from matexplore.cli.printing import emit, held_back, print_json, print_table, records
from matexplore.display import text
from matexplore.errors import InputError
from matexplore.files import Kind, check_output
from matexplore.tables.numbers import split_bound, with_bound
from matexplore.tables.results import BOUND_STATUSES, spelled
from matexplore.tables.write import table_kind

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

Ids = Annotated[list[str], Argument(metavar="ID...")]


def suggest(
    file: options.File,
    count: options.Count = 1,
    json: options.Json = False,
    device: options.Device = None,
) -> None:
    """Name the next candidates to measure, which then count as pending."""
    campaign = Campaign.open(file, device=device)
    table, pool, state = campaign.suggest(count), campaign.pool, campaign.snapshot()
    rows = {entry.id: entry.row for entry in state.suggestions}
    chosen = pool.take([rows[name] for name in table["id"]])
    recipes = state.recipes(chosen)
    predicted = records(table.iloc[:, : table.shape[1] - len(recipes)])
    if not json:
        print_table(with_recipes(predicted, recipes))
        return
    own = chosen.own_columns(list(map(state.name, state.properties)))
    settings = [{name: cells[n] for name, cells in own.items()} for n in range(len(chosen))]
    print_json([row | {"settings": cells} for row, cells in zip(predicted, settings, strict=True)])


def record(
    file: options.File,
    candidate: Annotated[
        str | None,
        Argument(metavar="[ID]", help="Or a formula, or a recipe in quotes such as 'T=455, t=2'."),
    ] = None,
    value: Annotated[
        str | None,
        Argument(
            metavar="[VALUE]",
            help="A number; a bound, in quotes, such as '<1e-10'; 'failed', to allow a retry; or "
            "'impossible', if it cannot be made.",
        ),
    ] = None,
    table: Annotated[Path | None, Option("--from", help="A results table to import.")] = None,
    sheet: options.Sheet = None,
    skip_unknown: options.SkipUnknown = False,
    names: Annotated[
        list[str] | None,
        Option("--property", help="Whose value it is, if not the goal's; or a column to read too."),
    ] = None,
    sd: Annotated[float | None, Option(help="The value's standard deviation.")] = None,
    note: Annotated[str, Option(help="Text to keep with the value.")] = "",
    correct: Annotated[
        bool, Option("--correct", help="Supersede the id's latest value; it stays in the history.")
    ] = False,
    treat_as: Annotated[
        Treatment | None,
        Option(
            "--as",
            help="What a table's changed rows are. As 'replicates' (or 'new'), rows that equal "
            "those of other tables count too.",
        ),
    ] = None,
) -> None:
    """Record one result, or a table of them."""
    campaign, names = Campaign.open(file), names or []
    before = campaign.snapshot().current
    is_single = (table, treat_as, sheet) == (None, None, None) and len(names) < 2
    if table and candidate is None and sd is None and not note and not correct:
        with held_back("pool", "campaign"):
            added, skipped = campaign.record_table(
                table, properties=names, treat_as=treat_as, sheet=sheet, skip_unknown=skip_unknown
            )
        print(f"recorded {added} rows; skipped {skipped} already recorded")
    elif is_single and candidate is not None and value is not None:
        result = {names[0]: value} if names else value
        with held_back("pool", "campaign"):
            campaign.record({candidate: result}, sd=sd, note=note, correct=correct)
        print(f"recorded {text(candidate)} = {text(value)}")
    else:
        raise InputError("record takes either ID VALUE with its options, or --from TABLE with --as")
    state = campaign.snapshot()
    superseded = {entry.supersedes for entry in state.current}
    for entry in before:
        if entry.number in superseded and (correct or treat_as):
            print(f"superseded {_result(entry)}")
    for entry in state.far_out():
        if entry not in before:
            message = "%r is worth repeating: its %s of %g lies far from the other values; "
            message += "if it is a slip, mend it with --correct"
            log.warning(message, entry.id, state.name(entry.property), entry.value)


def retract(
    file: options.File,
    candidate: Annotated[str, Argument(metavar="ID")],
    value: Annotated[str | None, Argument(metavar="[VALUE]", help="If not the latest.")] = None,
    name: Annotated[str | None, Option("--property", help="Whose value it is.")] = None,
) -> None:
    """Take back a result that never was; it stays in the history."""
    print(f"retracted {_result(Campaign.open(file).retract(candidate, value, property_name=name))}")


def reserve(file: options.File, ids: Ids) -> None:
    """Count candidates of your own choice as pending."""
    campaign = Campaign.open(file)
    campaign.reserve(*ids)
    print(f"{len(campaign.snapshot().pending)} pending")


def withdraw(file: options.File, ids: Ids) -> None:
    """Put pending suggestions back into the pool."""
    Campaign.open(file).withdraw(*ids)
    print(f"withdrew {len(ids)}")


def status(file: options.File, json: options.Json = False) -> None:
    """Show the goal, the best result so far and what is pending."""
    if json:
        print_json(Campaign.open(file).status())
    else:
        print(Campaign.open(file))


def export(
    file: options.File,
    output: options.Output = None,
    history: Annotated[
        bool, Option("--history", help="Include superseded and retracted ones.")
    ] = False,
    predictions: Annotated[
        bool, Option("--predictions", help="Write a prediction for every candidate instead.")
    ] = False,
    name: Annotated[
        str | None, Option("--property", help="What to predict, if not the goal's property.")
    ] = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Write the observations as a table, oldest first, or the predictions."""
    if (history and predictions) or (name and not predictions):
        raise InputError("--history is for observations, and --property for --predictions")
    campaign = Campaign.open(file, device=device)
    with campaign.ledger() as ledger:
        kind = _prediction_table(ledger) if predictions else _results_table(ledger)
        if output:
            check_output(
                output, kind, [file, output if ledger.imported_from(output.name) else None], force
            )
    if predictions:
        emit(campaign.predict(name).reset_index(), output, kind, force)
    else:
        emit(_with_signs(campaign.observations(history=history)), output, kind, force)


def _prediction_table(ledger: Ledger) -> Kind:
    rest = r"low|high|chance|measured|bound|excluded|formula|.+_(?:mean|low|high)"
    measured = {entry.id for entry in ledger.history()}

    def is_unedited(row: dict[str, str]) -> bool:
        return not row.get("measured") or row["id"] in measured

    settings = ledger.layout().settings
    return table_kind("a table of predictions", "id,mean,sd", rest, settings, is_unedited)


def _results_table(ledger: Ledger) -> Kind:
    """A row that the user has added to an export, or changed in it, makes it theirs."""
    held = defaultdict(list)
    for entry in ledger.history():
        held[entry.id, entry.time].append(entry)

    def is_unedited(row: dict[str, str]) -> bool:
        value = float(split_bound(row["value"])[1] or 0)
        entries = held.get((row["id"], row["time"]))
        if entries is None:  # as in the export of another campaign
            return row["time"].endswith("+00:00")
        return any(math.isclose(e.value or 0, value) and e.note == row["note"] for e in entries)

    start, rest = "id,property,value,sd,status,note,time", "number|supersedes|date|formula"
    return table_kind("an export", start, rest, ledger.layout().settings, is_unedited)


def _with_signs(table: "pd.DataFrame") -> "pd.DataFrame":
    """Bounds as they were typed, so that no spreadsheet takes one for a value."""
    import numpy as np

    signs = table["status"].map({label: sign for sign, label in BOUND_STATUSES.items()})
    cells = zip(signs.tolist(), table["value"].tolist(), strict=True)
    typed = [with_bound(sign if isinstance(sign, str) else "", value) for sign, value in cells]
    return table.assign(value=np.array(typed, dtype=object))


def _result(entry: Observation) -> str:
    return f"{text(entry.id)} = {spelled(entry.value, entry.bound, entry.status)}"
