"""The `backtest` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import matexplore
from matexplore.cli import options
from matexplore.cli.pools import read_pool
from matexplore.cli.printing import emit, print_table, records
from matexplore.errors import InputError
from matexplore.files import check_output
from matexplore.parallel import workers
from matexplore.search.strategy import Strategy
from matexplore.tables.results import read_answers, read_sheet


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
    batch: Annotated[int, Option(help="Suggestions made at a time.")] = 1,
    runs: int = 10,
    name: options.Property = None,
    scale: options.Scale = "auto",
    cheap: options.CheapLabels = None,
    cheap_table: options.CheapTable = None,
    method: options.Method = "auto",
    sampler: options.Sampler = None,
    parts: options.Parts = None,
    seed: options.Seed = 0,
    ignore: options.Ignore = None,
    model: options.Model = None,
    dim: options.Dim = 12,
    device: options.Device = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A table of every trial.")] = None,
    plot: Annotated[Path | None, Option(help="A .png, .pdf or .svg of the curves.")] = None,
) -> None:
    """Replay a search on known answers, beside random search."""
    from matexplore.report.backtests import plot_backtest, summarize_backtest
    from matexplore.report.curves import check_plot

    goal = options.goal(target, window, maximize, minimize)
    Strategy(goal, method, sampler, parts or ())
    if output:
        check_output(output, inputs=[*pool, labels, measured, cheap_table, model])
    if plot:
        check_plot(plot)
    name, given = read_answers(labels, name) if labels else (name, {})
    if name is None:
        raise InputError("give the answers with --labels TABLE, or name them with --property")
    rows = read_sheet(measured, name).measurements if measured else []
    start = {row.id: None for row in rows if row.value is not None} if measured else known
    with workers(jobs, scheduler):
        candidates = read_pool(pool, [name], ignore, method, cheap, cheap_table, model, dim, device)
        answers = {key: f"{row.bound}{row.value!r}" for key, row in given.items()}
        table = matexplore.backtest(
            candidates,
            answers or candidates.filled_cells(name),
            goal,
            method=method,
            scale=scale or "auto",
            sampler=sampler,
            parts=parts or (),
            known=start,
            trials=trials,
            batch=batch,
            runs=runs,
            seed=seed,
            device=device,
        )
    if output:
        emit(table, output)
    if plot:
        plot_backtest(table, goal, method, plot, scale=scale or "auto")
    print_table(records(summarize_backtest(table).reset_index()))
