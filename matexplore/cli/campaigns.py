"""Commands on a campaign file, and backtests."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import matexplore
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.database import check_new
from matexplore.cli import options
from matexplore.cli.printing import emit, print_json, print_rows, print_table, records, text
from matexplore.errors import InputError
from matexplore.files import check_output
from matexplore.measurements import read_labels, read_measurements
from matexplore.search.strategy import Strategy

log = logging.getLogger(__name__)


def init(
    file: options.File,
    pool: options.PoolPaths,
    target: options.TargetValue = None,
    window: options.WindowEnds = None,
    maximize: options.MaximizeFlag = False,
    minimize: options.MinimizeFlag = False,
    measured: options.Measured = None,
    name: options.Property = None,
    cheap: options.CheapLabels = None,
    cheap_table: options.CheapTable = None,
    method: options.Method = "auto",
    sampler: options.Sampler = None,
    seed: options.Seed = 0,
    model: options.Model = None,
    dim: options.Dim = 12,
    device: options.Device = None,
) -> None:
    """Start a campaign in a new file."""
    # Whatever can be refused is refused before the slow step, featurising.
    goal = Strategy(options.goal(target, window, maximize, minimize), method, sampler).goal
    check_new(file)
    column = read_measurements(measured, name)[0] if measured else name
    candidates = _read_pool(pool, column, method, cheap, cheap_table, model, dim, device)
    campaign = Campaign(candidates, goal, method, seed, property_name=name, sampler=sampler)
    if measured:
        campaign.record_table(measured)
    campaign.save(file)
    _print_status(campaign)


def suggest(
    file: options.File,
    count: options.Count = 1,
    json: options.Json = False,
    device: options.Device = None,
) -> None:
    """Name the next candidates to measure, which then count as pending."""
    campaign = Campaign.open(file, device=device)
    rows = records(campaign.suggest(count))
    if json:
        print_json(rows)
        return
    formulas = {entry["id"]: entry["formula"] for entry in campaign.status()["pending"]}
    print_table([{"id": row["id"], "formula": formulas.get(row["id"]), **row} for row in rows])


def record(
    file: options.File,
    candidate: Annotated[str | None, Argument(metavar="[ID]")] = None,
    value: Annotated[str | None, Argument(metavar="[VALUE]")] = None,
    table: Annotated[Path | None, Option("--from", help="A results table to import.")] = None,
    sd: Annotated[float | None, Option(help="The value's standard deviation.")] = None,
    note: Annotated[str, Option(help="Text to keep with the value.")] = "",
    correct: Annotated[
        bool, Option("--correct", help="Supersede the id's latest value; it stays in the history.")
    ] = False,
) -> None:
    """Record one measurement, or a table of them."""
    if table and candidate is None and sd is None and not note and not correct:
        added, skipped = Campaign.open(file).record_table(table)
        print(f"recorded {added} rows; skipped {skipped} already recorded")
    elif table is None and candidate is not None and value is not None:
        Campaign.open(file).record({candidate: value}, sd=sd, note=note, correct=correct)
        print(f"recorded {text(candidate)} = {value}")
    else:
        raise InputError("record takes either ID VALUE with its options, or --from TABLE alone")


def withdraw(file: options.File, ids: Annotated[list[str], Argument(metavar="ID...")]) -> None:
    """Put pending suggestions back into the pool."""
    Campaign.open(file).withdraw(*ids)
    print(f"withdrew {len(ids)}")


def status(file: options.File, json: options.Json = False) -> None:
    """Show the goal, the best result so far and what is pending."""
    if json:
        print_json(Campaign.open(file).status())
    else:
        _print_status(Campaign.open(file))


def export(
    file: options.File,
    output: options.Output = None,
    history: Annotated[bool, Option("--history", help="Include superseded values.")] = False,
) -> None:
    """Write the observations as a table, oldest first."""
    emit(Campaign.open(file).observations(history=history), output)


def backtest(
    pool: options.PoolPaths,
    labels: Annotated[
        Path | None, Option(help="A table of every answer; else the pool's own --property.")
    ] = None,
    target: options.TargetValue = None,
    window: options.WindowEnds = None,
    maximize: options.MaximizeFlag = False,
    minimize: options.MinimizeFlag = False,
    measured: options.Measured = None,
    known: Annotated[
        int, Option(help="Without --measured: random values known at the start.")
    ] = 10,
    trials: Annotated[int, Option(help="Measurements in each run.")] = 30,
    runs: int = 10,
    name: options.Property = None,
    cheap: options.CheapLabels = None,
    cheap_table: options.CheapTable = None,
    method: options.Method = "auto",
    sampler: options.Sampler = None,
    seed: options.Seed = 0,
    model: options.Model = None,
    dim: options.Dim = 12,
    device: options.Device = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A table of every trial.")] = None,
    plot: Annotated[Path | None, Option(help="A .png, .pdf or .svg of the curves.")] = None,
) -> None:
    """Replay a search on known answers, beside random search."""
    from matexplore.campaign.backtesting import check_cheap_labels
    from matexplore.report.backtests import plot_backtest, summarize_backtest
    from matexplore.report.curves import check_plot

    goal = Strategy(options.goal(target, window, maximize, minimize), method, sampler).goal
    if output:
        check_output(output, inputs=[*pool, labels, measured, cheap_table, model])
    if plot:
        check_plot(plot)
    name, answers = read_labels(labels, name) if labels else (name, None)
    if name is None:
        raise InputError("give the answers with --labels TABLE, or name them with --property")
    start = {row.id: None for row in read_measurements(measured, name)[1]} if measured else known
    candidates = _read_pool(pool, name, method, cheap, cheap_table, model, dim, device)
    answers = answers or candidates.column(name)
    if cheap or cheap_table:
        check_cheap_labels(candidates, answers, count=len(set(cheap or [])) or 1)
    table = matexplore.backtest(
        candidates,
        answers,
        goal,
        method=method,
        sampler=sampler,
        known=start,
        trials=trials,
        runs=runs,
        seed=seed,
        device=device,
    )
    if output:
        emit(table, output)
    if plot:
        plot_backtest(table, goal, method, plot)
    print_table(records(summarize_backtest(table).reset_index()))


def _read_pool(
    paths: list[Path],
    own: str | None,
    method: str,
    cheap: list[str] | None,
    table: Path | None,
    model: Path | None,
    dim: int,
    device: str | None,
) -> "matexplore.Pool":
    """The pool, in which neither the property's `own` column nor a cheap label is a feature."""
    if (cheap or table) and method != "auto":
        raise InputError(f"only auto uses a cheap label; leave it out for {method}")
    labels: dict[str, dict[str, float] | None] = dict.fromkeys(cheap or [])
    if table:
        labels = dict([read_labels(table, name) for name in labels] or [read_labels(table, None)])
    pool = matexplore.Pool.read(
        paths, ignore=[own or "", *labels], model=model, dim=dim, device=device
    )
    for name, values in labels.items():
        pool = pool.with_cheap_label(name, values)
    return pool


def _print_status(campaign: Campaign) -> None:
    facts = campaign.status()
    best, sampler = facts["best"], facts["sampler"]
    print_rows(
        [
            ("goal", campaign.goal),
            ("property", facts["property"] or "(not named yet)"),
            ("method", facts["method"] + (f" ({sampler})" if sampler else "")),
            ("candidates", facts["n_candidates"]),
            ("measured", facts["n_measured"]),
            ("pending", facts["n_pending"]),
            ("best", f"{text(best['id'])} = {best['value']:g}" if best else "(none yet)"),
        ]
    )
    if facts["pending"]:
        print()
        print_table(facts["pending"])
