"""The daily commands on a campaign: suggestions out, results in."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from matexplore.campaign import export as exports
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.reimport import Treatment
from matexplore.campaign.state import State
from matexplore.campaign.status import recipes, with_recipes
from matexplore.campaign.store.ledger import Observation
from matexplore.cli import options
from matexplore.cli.numeric import number_option
from matexplore.cli.printing import print_json, print_table, records
from matexplore.display import text
from matexplore.errors import InputError
from matexplore.messages import held_back
from matexplore.outputs import check_folder, check_output
from matexplore.tables.read import is_table
from matexplore.tables.results import spelled
from matexplore.tables.write import csv_text, write_table

if TYPE_CHECKING:
    import pandas as pd

# Candidates times results. Up to that, `suggest` also works out the chance of a better candidate.
_QUICK_ASSESSMENT = 3_000_000

Ids = Annotated[list[str], Argument(metavar="ID...")]


def suggest(
    file: options.File,
    count: options.Count = 1,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A folder for their structures, or a .csv or .xlsx table."),
    ] = None,
    like: options.Like = None,
    same: options.Same = None,
    json: options.Json = False,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Name the next candidates to measure, which then count as pending."""
    campaign = Campaign.open(file, device=device)
    as_table = bool(is_table(output))
    if output and as_table:
        check_output(output, exports.SUGGESTIONS, [file], force)
    elif output:
        check_folder(output, otherwise="a .csv, .tsv or .xlsx table")
        with campaign.core.ledger() as ledger:
            exports.check_has_structures(ledger)
    table = campaign.suggest(count, like=like, same=same)
    try:
        if output and as_table:
            write_table(table, output, exports.SUGGESTIONS, force)
        elif output:
            campaign.write_structures(table["id"], output, force=force)
    except InputError:
        campaign.withdraw(*table["id"])
        raise
    _print_suggestions(campaign, table, as_json=json)
    state = campaign.core.state()
    if state.candidates * len(state.current) <= _QUICK_ASSESSMENT:
        with held_back("campaign", is_dropped=True):
            campaign.chance_of_better()  # for `status`, while the libraries are loaded


def _print_suggestions(campaign: Campaign, table: "pd.DataFrame", *, as_json: bool) -> None:
    with campaign.core.ledger() as ledger:
        rows = [ledger.row_of(name) for name in table["id"]]
        their_recipes = recipes(ledger, State.of(ledger), rows)
    columns_before_recipes = table.shape[1] - len(their_recipes)
    predicted = records(table.iloc[:, :columns_before_recipes])
    if as_json:
        print_json([row | {"settings": campaign.settings(row["id"])} for row in predicted])
    else:
        print_table(with_recipes(predicted, their_recipes))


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
    sd: Annotated[float | None, number_option(help="The value's standard deviation.")] = None,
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
    campaign = Campaign.open(file)
    names = names or []
    before = campaign.core.state().current
    has_table_options = table is not None or treat_as is not None or sheet is not None
    has_value_options = candidate is not None or sd is not None or bool(note) or correct
    if table and not has_value_options:
        with held_back("pool", "campaign"):
            added, skipped = campaign.record_table(
                table, properties=names, treat_as=treat_as, sheet=sheet, skip_unknown=skip_unknown
            )
        print(f"recorded {added} rows; skipped {skipped} already recorded")
    elif candidate is not None and value is not None and not has_table_options and len(names) < 2:
        result = {names[0]: value} if names else value
        with held_back("pool", "campaign"):
            campaign.record({candidate: result}, sd=sd, note=note, correct=correct)
        of_property = f" for {text(names[0])}" if names else ""
        print(f"recorded {text(candidate)} = {text(value)}{of_property}")
    else:
        raise InputError("record takes either ID VALUE with its options, or --from TABLE with --as")
    state = campaign.core.state()
    superseded = {entry.supersedes for entry in state.current}
    for entry in before:
        if entry.number in superseded and (correct or treat_as):
            print(f"superseded {_result(entry)}")


def retract(
    file: options.File,
    candidate: Annotated[str, Argument(metavar="ID")],
    value: Annotated[str | None, Argument(metavar="[VALUE]", help="If not the latest.")] = None,
    name: Annotated[str | None, Option("--property", help="Whose value it is.")] = None,
) -> None:
    """Take back a result that never was; it stays in the history."""
    retracted = Campaign.open(file).retract(candidate, value, property_name=name)
    print(f"retracted {_result(retracted)}")


def reserve(file: options.File, ids: Ids) -> None:
    """Count candidates of your own choice as pending."""
    campaign = Campaign.open(file)
    campaign.reserve(*ids)
    print(f"{len(campaign.core.state().pending)} pending")


def withdraw(file: options.File, ids: Ids) -> None:
    """Put pending suggestions back into the pool."""
    Campaign.open(file).withdraw(*ids)
    print(f"withdrew {len(ids)}")


def status(
    file: options.File,
    update: Annotated[
        bool,
        Option("--update", help="Work out how likely a better candidate is, which takes a moment."),
    ] = False,
    json: options.Json = False,
    device: options.Device = None,
) -> None:
    """Show the goal, the best result so far and what is pending."""
    campaign = Campaign.open(file, device=device)
    if update:
        campaign.chance_of_better()
    if json:
        print_json(campaign.status())
    else:
        print(campaign)


def export(
    file: options.File,
    output: options.Output = None,
    history: Annotated[
        bool, Option("--history", help="Include superseded and retracted ones.")
    ] = False,
    predictions: Annotated[
        bool, Option("--predictions", help="Write a prediction for every candidate instead.")
    ] = False,
    front: Annotated[bool, Option("--front", help="Write the Pareto front instead.")] = False,
    relaxed: Annotated[
        bool, Option("--relaxed", help="Write the relaxed crystals instead, to an .extxyz file.")
    ] = False,
    name: Annotated[
        str | None, Option("--property", help="What to predict, if not the goal's property.")
    ] = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Write the observations as a table, oldest first, or the predictions."""
    if relaxed:
        if output is None or history or predictions or front or name:
            raise InputError("--relaxed goes with -o FILE.extxyz, and with no other choice")
        count = Campaign.open(file).export_relaxed(output, force=force)
        print(f"Wrote {count:,} relaxed crystals to {output}.")
        return
    table = Campaign.open(file, device=device).export(
        output,
        history=history,
        predictions=predictions,
        front=front,
        property_name=name,
        force=force,
    )
    if not output:
        print(csv_text(table), end="")


def _result(entry: Observation) -> str:
    return f"{text(entry.id)} = {spelled(entry.value, entry.bound, entry.status)}"
