"""The `matexplore` command."""

import io
import logging
import sys
from contextlib import suppress
from typing import Annotated

import typer

from matexplore.cli import (
    backtests,
    campaign_daily,
    campaign_setup,
    ce_fit,
    ce_thermo,
    ce_use,
    demo,
    features,
    loops,
    reports,
    spaces,
)
from matexplore.cli.help_pages import GroupedCommands
from matexplore.cli.repeated_options import StrictTyper
from matexplore.errors import MatexploreError, memory_explained, one_line

app = StrictTyper(
    cls=GroupedCommands,
    help=(
        "Says which recipe, molecule or crystal to measure next, and takes an alloy from DFT "
        "energies to its phase diagram. Try `matexplore demo` first."
    ),
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help"], "max_content_width": 100},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version  # slow to import

        print("matexplore", version("matexplore"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version and exit.", callback=_show_version),
    ] = False,
) -> None:
    pass


app.command()(demo.demo)
app.command()(demo.challenge)
app.command()(campaign_setup.init)
app.command()(campaign_daily.suggest)
# Without this setting a negative value would be read as an option.
app.command(context_settings={"ignore_unknown_options": True})(campaign_daily.record)
app.command(context_settings={"ignore_unknown_options": True})(campaign_daily.retract)
app.command()(campaign_daily.reserve)
app.command()(campaign_daily.withdraw)
app.command()(campaign_daily.status)
app.command()(campaign_daily.export)
app.command()(campaign_setup.add)
app.command()(campaign_setup.columns)
app.command()(campaign_setup.goal)
app.command("filter")(campaign_setup.filter_pool)
app.command()(loops.run)
app.command()(backtests.backtest)
app.command()(reports.report)
app.command()(features.featurize)
app.command()(features.predict)
app.command()(features.pretrain)

pool = StrictTyper(
    cls=GroupedCommands, help="Write candidates that are not yet files.", rich_markup_mode=None
)
for command in (spaces.grid, spaces.mixture, spaces.formulas, spaces.substitute):
    pool.command()(command)
app.add_typer(pool, name="pool")

ce = StrictTyper(
    cls=GroupedCommands, help="Fit and use cluster expansions of alloys.", rich_markup_mode=None
)
ce.command("enumerate")(ce_fit.enumerate_structures)
ce.command()(ce_fit.fit)
ce.command()(ce_fit.predict)
ce.command("features")(ce_fit.correlations)
ce.command()(ce_use.ground_states)
ce.command()(ce_use.design)
ce.command()(ce_use.suggest)
ce.command()(ce_use.export)
ce.command("run")(loops.run_alloy)
ce.command("mc")(ce_thermo.monte_carlo)
ce.command()(ce_thermo.phase_diagram)
ce.command()(ce_thermo.sqs)
app.add_typer(ce, name="ce")


def run(arguments: list[str]) -> int:
    """Run one command and return its exit status. A user's mistake is one line on stderr."""
    log = logging.getLogger("matexplore")
    handler = logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with memory_explained():
            status = app(arguments or ["--help"], prog_name="matexplore", standalone_mode=False)
            sys.stdout.flush()  # since it may be a file on a full disk
            return status or 0
    except MatexploreError as error:
        message = str(error)
        status = 1
    except BrokenPipeError:  # whoever read the output, such as `head`, has seen enough
        return 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or one_line(error)}"
        status = 1
    except typer.TyperException as error:
        message = f"{error.format_message()} (see --help)"
        status = 2
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    print("matexplore:", *message.splitlines(), file=sys.stderr)
    return status


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an id may lie outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    if status:  # Python would try again to write what is left, and print a traceback
        with suppress(OSError):
            sys.stdout.close()
    sys.exit(status)
