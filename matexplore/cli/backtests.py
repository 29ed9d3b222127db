"""The `backtest` command."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import matexplore
from matexplore.cli import options
from matexplore.cli.numeric import count_option
from matexplore.cli.printing import emit, print_table, records
from matexplore.errors import InputError
from matexplore.outputs import Kind, check_outputs
from matexplore.parallel import workers
from matexplore.pool.conditions import parse_all
from matexplore.pool.read import incomplete_columns, property_in
from matexplore.search.method_options import METHODS
from matexplore.tables.names import find
from matexplore.tables.read import read_tables, table_among
from matexplore.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_TRIALS = Kind("a backtest's table")


def backtest(
    pool: options.PoolPaths,
    labels: Annotated[
        Path | None, Option(help="A table of every answer; else the pool's own --property.")
    ] = None,
    target: options.TargetValue = None,
    window: options.WindowEnds = None,
    maximize: options.MaximizeFlag = False,
    minimize: options.MinimizeFlag = False,
    goals: options.Goals = None,
    costs: options.Costs = None,
    limits: options.Limits = None,
    exclude: options.Exclude = None,
    require: options.Require = None,
    where: options.Where = None,
    same: options.Same = None,
    measured: options.Measured = None,
    known: Annotated[
        int, count_option(help="Without --measured: random values known at the start.")
    ] = 10,
    trials: Annotated[int, count_option(help="Measurements in each run.")] = 30,
    batch: Annotated[int, count_option(help="Suggestions made at a time.")] = 1,
    runs: Annotated[int, count_option(help="Searches, each from its own start.")] = 10,
    name: options.Property = None,
    scale: options.Scale = "auto",
    cheap: options.CheapLabels = None,
    cheap_table: options.CheapTable = None,
    related: options.Related = None,
    sheets: options.Sheets = None,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            help=f"One of {', '.join(METHODS)}; else auto. Repeat it to compare others with the "
            "first, from the same starts.",
        ),
    ] = None,
    sampler: options.Sampler = None,
    parts: options.Parts = None,
    seed: options.Seed = 0,
    ignore: options.Ignore = None,
    roles: options.Roles = None,
    model: options.Model = None,
    dim: options.Dim = 12,
    device: options.Device = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A table of every trial.")] = None,
    plot: Annotated[Path | None, Option(help="A .png, .pdf or .svg of the curves.")] = None,
    force: options.Force = False,
) -> None:
    """Replay one or more methods on known answers, beside random search."""
    from matexplore.campaign.backtest_methods import strategies_by_label
    from matexplore.report.backtest_plot import PLOT, check_plot_name, plot_backtest

    goal = options.goal(
        target=target, window=window, maximize=maximize, minimize=minimize, named=goals
    )
    prices = options.costs(costs)
    named = options.goal_properties(goal)
    first_goal = options.first_goal(goal)
    methods = list(dict.fromkeys(methods or ["auto"]))
    is_comparison = len(methods) > 1
    strategies = strategies_by_label(first_goal, methods, sampler=sampler, parts=parts or ())
    for strategy in strategies.values():
        strategy.check_cheap_labels(bool(cheap or cheap_table))
    if plot:
        check_plot_name(plot)
    if options.space_among(pool):
        raise InputError("in a search space the truth is a function; call backtest from Python")
    paths = [table_among(pool), labels, measured, cheap_table]
    pool_table, labels_table, measured_table, estimates = read_tables(paths, sheets)
    check_outputs([(output, _TRIALS), (plot, PLOT)], [*pool, *paths, model], force)
    # In a backtest every limited column is known, so it counts as measured, and is no feature.
    limited = [limit.name for limit in parse_all(limits or ())]
    if named:
        name = named[0]
    else:
        name = _goal_property(
            name, labels_table, pool_table, cheaper=list(prices), has_limits=bool(limited)
        )
    measured_goals = _measured_goals([name, *named], labels_table, pool_table)
    hidden = list(dict.fromkeys([*measured_goals, *prices, *limited]))
    with workers(jobs, scheduler):
        candidates = matexplore.Pool.read(
            pool_table or pool,
            measured=hidden,
            ignore=ignore or (),
            roles=options.roles(roles),
            cheap_labels=cheap or (),
            cheap_table=estimates,
            model=model,
            dim=dim,
            device=device,
        )
        if pool_table:
            log.info("%s\n", candidates.schema)
        answers = labels_table or pool_table or _answers_in_files(candidates, hidden, limited)
        table = matexplore.backtest(
            candidates,
            answers,
            goal,
            property_name=None if named else name,
            costs=prices or None,
            limits=limits or (),
            exclude=exclude or (),
            require=require or (),
            where=where or (),
            same=same,
            related=related or (),
            method=methods if is_comparison else methods[0],
            scale=scale or "auto",
            sampler=sampler,
            parts=parts or (),
            known=measured_table or known,
            trials=trials,
            batch=batch,
            runs=runs,
            seed=seed,
            device=device,
        )
    if output:
        # As a number in a workbook, a seed would lose its last digits.
        written = table.astype({"seed": str}) if is_comparison else table
        emit(written, output, _TRIALS, force)
    if plot:
        plot_backtest(
            table,
            goal=None if len(named) > 1 else first_goal,
            method=None if is_comparison else methods[0],
            path=plot,
            scale=scale or "auto",
            force=force,
        )
    _print_summary(table, baseline=methods[0] if is_comparison else None)


def _goal_property(
    name: str | None,
    labels: Table | None,
    pool: Table | None,
    *,
    cheaper: list[str],
    has_limits: bool,
) -> str:
    """Return the property of a single goal: `name`, or else the labels' column of values."""
    # With limits, the labels may hold only those, and the pool the goal's property.
    may_be_in_pool = name and has_limits and pool and pool.find(name)
    if labels and not may_be_in_pool:
        name = property_in(labels, pool, name, cheaper)
    if name is None:
        raise InputError("give the answers with --labels TABLE, or name them with --property")
    return name


def _measured_goals(goals: list[str], labels: Table | None, pool: Table | None) -> list[str]:
    """Return the goals but for any that the pool holds and the labels lack: that one is known."""
    if not labels:
        return goals
    incomplete = incomplete_columns(pool, goals)
    return [name for name in goals if name in incomplete or labels.find(name)]


def _print_summary(table: "pd.DataFrame", baseline: str | None) -> None:
    """Print each trial's means. In a comparison, `baseline` is the label of the first method."""
    from matexplore.report.backtest_plot import summarize_backtest

    # By trial, so that the last lines compare the methods at the end of the search.
    summary = summarize_backtest(table).reset_index().sort_values("trial", kind="stable")
    print_table(records(summary))
    if baseline is not None:
        log.info("\nThe difference is a method's best minus that of %s in the same run.", baseline)


def _answers_in_files(pool: Any, names: list[str], limited: list[str]) -> dict[str, dict[str, Any]]:
    """Return the values that the structures' files hold, by id and property."""
    answers: dict[str, dict[str, Any]] = {}
    for name in names:
        if name not in limited or find(pool.columns, name):
            for key, cell in pool.filled_cells(name).items():
                answers.setdefault(key, {})[name] = cell
    return answers
