"""The `demo` and `challenge` commands."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument

from matexplore.cli import options
from matexplore.cli.printing import print_table, records


def demo(
    folder: Annotated[
        Path | None,
        Argument(metavar="[DIR]", help="Where to leave the files; else a new matexplore-demo."),
    ] = None,
    device: options.Device = None,
) -> None:
    """Search textbook semiconductors for a band gap of 2.534 eV, offline."""
    from matexplore.demo.walkthrough import KNOWN, RUNS, TARGET, run_demo

    result = run_demo(folder, device)
    print(f"Looking for a gap of {TARGET} eV among {result.candidates} crystals, {KNOWN} known:\n")
    print_table(records(result.trials))
    last = result.summary.iloc[-1]
    print(
        f"\nOver {RUNS} starts, {len(result.summary)} trials come within {last['best']:.3f} eV "
        f"on average; random search comes within {last['random']:.3f} eV.\n\n"
        f"Plot:      {result.plot}\n"
        f"Campaign:  {result.campaign}\n"
        f"Go on with: matexplore suggest {shlex.quote(str(result.campaign))}\n\n"
        f"For the toy alloy's phase diagram, run these in {result.campaign.parent}:\n"
        "  matexplore ce fit atat --property energy --per-cell --mixing --cutoffs 4,3 -o ce.json\n"
        "  matexplore ce phase-diagram ce.json --temperatures 300:550:50 -o diagram"
    )


def challenge(device: options.Device = None) -> None:
    """Play Adachi's experiment, and be ranked against ten people and the algorithms."""
    from matexplore.demo import adachi
    from matexplore.demo.challenge import TRIALS, Challenge

    game = Challenge(adachi.load(), device)
    print(game.introduction())
    with suppress(EOFError, KeyboardInterrupt):
        while not game.is_over:
            print(game.answer(input(f"\n{TRIALS - len(game.picks)} trials left> ")))
    if game.picks:
        print("\nThe least distance to the target in eV, after so many trials:\n")
        print_table(records(game.ranking()))
