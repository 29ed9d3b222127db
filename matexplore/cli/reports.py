"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import matexplore
from matexplore.cli import options
from matexplore.cli.numeric import count_option
from matexplore.files import is_database
from matexplore.outputs import check_output, write_bytes


def report(
    file: Annotated[Path, Argument(metavar="FILE", help="A campaign, or a model from `ce fit`.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default the file's name, with .html.")
    ] = None,
    seed: Annotated[int, count_option(help="Fixes the folds that test a cluster expansion.")] = 0,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Write one offline HTML page on a campaign, or on a cluster expansion."""
    from matexplore.report.pages import PAGE

    output = output or file.parent / f"{file.stem}.html"
    check_output(output, PAGE, [file], force)
    if is_database(file) or file.suffix.lower() == ".db":
        matexplore.write_report(matexplore.Campaign.open(file, device=device), output, force=force)
    else:
        from matexplore.expansion import ClusterExpansion
        from matexplore.report.expansion_page import expansion_page

        page = expansion_page(ClusterExpansion.load(file), seed=seed, device=device)
        write_bytes(output, page.encode(), PAGE, force)
    print(output)
