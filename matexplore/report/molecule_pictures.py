"""Drawings of the molecules of some candidates."""

import base64
import logging
from collections.abc import Sequence
from typing import NamedTuple

from matexplore.pool.pool import Pool
from matexplore.schema.columns import MOLECULE
from matexplore.schema.smiles import canonical, molecule_of

log = logging.getLogger(__name__)

_MOST_DRAWN = 6  # candidates
_SIZE = 240, 170  # pixels


class Drawing(NamedTuple):
    """`picture` is the address of an SVG image, which a page shows and never runs."""

    caption: str
    picture: str


def drawings(pool: Pool, rows: Sequence[int]) -> dict[int, list[Drawing]]:
    """Return a drawing of each of a candidate's molecules, by row; none if the pool has none."""
    columns = pool.schema.named(MOLECULE)
    if not columns:
        return {}
    try:
        from rdkit.Chem.Draw import rdMolDraw2D
    except ImportError as error:  # on Linux it needs the system's libXrender
        log.warning("the molecules are not drawn, since RDKit cannot draw here (%s)", error)
        return {}
    by_row: dict[int, list[Drawing]] = {row: [] for row in rows[:_MOST_DRAWN]}
    for column in columns:
        cells = pool.cells(column)
        names = pool.molecule_names(column)
        for row in by_row:
            smiles = str(cells[row] or "")
            if canonical(smiles):
                canvas = rdMolDraw2D.MolDraw2DSVG(*_SIZE)
                rdMolDraw2D.PrepareAndDrawMolecule(canvas, molecule_of(smiles))
                canvas.FinishDrawing()
                content = base64.b64encode(canvas.GetDrawingText().encode()).decode()
                picture = f"data:image/svg+xml;base64,{content}"
                by_row[row].append(Drawing(names.get(smiles, smiles), picture))
    return by_row
