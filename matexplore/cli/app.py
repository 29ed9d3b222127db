"""The `matexplore` command."""

import io
import logging
import sys

import typer

from matexplore.cli import (
    alloys,
    backtests,
    campaigns,
    demo,
    expansions,
    features,
    reports,
    results,
)
from matexplore.errors import MatexploreError

app = typer.Typer(
    help="Says which crystal to measure next. Try `matexplore demo` first.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help"], "max_content_width": 100},
)
app.command()(demo.demo)
app.command()(demo.challenge)
app.command()(campaigns.init)
app.command()(results.suggest)
# Without this setting a negative value would be read as an option.
app.command(context_settings={"ignore_unknown_options": True})(results.record)
app.command(context_settings={"ignore_unknown_options": True})(results.retract)
app.command()(results.reserve)
app.command()(results.withdraw)
app.command()(results.status)
app.command()(results.export)
app.command()(campaigns.add)
app.command()(campaigns.goal)
app.command("filter")(campaigns.filter_pool)
app.command()(backtests.backtest)
app.command()(reports.report)
app.command()(features.featurize)
app.command()(features.predict)
app.command()(features.pretrain)

ce = typer.Typer(help="Cluster expansions of alloys.", rich_markup_mode=None)
ce.command("enumerate")(expansions.enumerate_structures)
ce.command()(expansions.fit)
ce.command()(expansions.predict)
ce.command("features")(expansions.correlations)
ce.command()(alloys.ground_states)
ce.command()(alloys.design)
ce.command()(alloys.suggest)
ce.command()(alloys.export)
app.add_typer(ce, name="ce")


def run(arguments: list[str]) -> int:
    """Run one command and return its exit status. A user's mistake is one line on stderr."""
    log, handler = logging.getLogger("matexplore"), logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        return app(arguments or ["--help"], prog_name="matexplore", standalone_mode=False) or 0
    except MatexploreError as error:
        message, status = str(error), 1
    except typer.TyperException as error:
        message, status = f"{error.format_message()} (see --help)", 2
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    print("matexplore:", *message.splitlines(), file=sys.stderr)
    return status


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an id may lie outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
