"""Reading SMILES. RDKit is loaded only when there is one to read."""

from functools import lru_cache
from typing import Any

from matexplore.errors import InputError
from matexplore.tables.cells import marks_gap
from matexplore.tables.table import Table

MAX_LENGTH = 2000  # characters: several hundred atoms


def molecule_of(smiles: str) -> Any:
    """RDKit's molecule for a SMILES. A ValueError says why there is none."""
    from rdkit import Chem, rdBase

    if len(smiles) > MAX_LENGTH:
        raise ValueError(f"it has more than {MAX_LENGTH:,} characters")
    if not smiles.isascii():  # RDKit would drop the rest in silence
        raise ValueError("it has a character that SMILES does not use")
    options: Any = Chem.SmilesParserParams()
    options.parseName = False  # or else "CC O" would be ethane, with the name O
    with rdBase.BlockLogs():
        if (molecule := Chem.MolFromSmiles(smiles, options)) is not None:
            return molecule
        options.sanitize = False
        unchecked = Chem.MolFromSmiles(smiles, options)
        if unchecked is None:
            raise ValueError("check its symbols, brackets and ring numbers")
        problems = Chem.DetectChemistryProblems(unchecked)
    raise ValueError(" ".join(problems[0].Message().split()) if problems else "check its valences")


@lru_cache(1 << 18)
def canonical(smiles: str) -> str:
    """The canonical SMILES, which all spellings of a molecule share; empty for "none"."""
    from rdkit import Chem

    return "" if marks_gap(smiles) else str(Chem.MolToSmiles(molecule_of(smiles)))


def fault_of(smiles: str) -> str | None:
    """Why a SMILES cannot be read, or None if it can."""
    try:
        canonical(smiles)
    except ValueError as error:
        return f"{smiles[:80]!r} is no SMILES ({error})"
    return None


def unreadable_molecules(table: Table, column: str) -> dict[int, str]:
    """For each row whose SMILES cannot be read, a message that says where and why."""
    cells = table.words(column)
    faults = {cell: fault for cell in set(cells) if (fault := fault_of(cell))}
    rows = (row for row, cell in enumerate(cells) if cell in faults)
    return {row: f"{table.place(row, column)}: {faults[cells[row]]}" for row in rows}


def molecules_in(table: Table, column: str) -> list[str]:
    """Each row's canonical SMILES. All must be readable."""
    if faults := list(unreadable_molecules(table, column).values()):
        more = f" and the {len(faults) - 1} more like it" if len(faults) > 1 else ""
        raise InputError(f"{faults[0]}; correct it{more}")
    return list(map(canonical, table.words(column)))
