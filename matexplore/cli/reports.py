"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from matexplore.cli import lattices, options
from matexplore.files import check_output, write_bytes


def report(
    model: lattices.Model,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default the model's name, with .html.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Write one offline HTML page on how good a cluster expansion is."""
    from matexplore.expansion import ClusterExpansion
    from matexplore.report.expansions import expansion_page

    output = output or model.with_suffix(".html")
    check_output(output, inputs=[model])
    page = expansion_page(ClusterExpansion.load(model), seed=seed, device=device)
    write_bytes(output, page.encode())
    print(output)
