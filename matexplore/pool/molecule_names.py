"""The molecules of a sheet, which may give each by its name or by any spelling of its SMILES."""

from difflib import get_close_matches

from matexplore.errors import InputError
from matexplore.pool.pool import Pool
from matexplore.schema.columns import MOLECULE
from matexplore.schema.sheets import Keys
from matexplore.schema.smiles import canonical, fault_of
from matexplore.tables.table import Table


def as_in_pool(pool: Pool, table: Table, keys: Keys) -> tuple[Table, Keys]:
    """The table and its keys, with each known molecule spelt and named as the pool has it."""
    for setting in pool.schema.named(MOLECULE):
        if setting not in keys.settings:
            continue
        name_column = pool.schema.names_of(setting)
        typed_names = table.find(name_column) if name_column else None
        typed_smiles = None if keys.settings[setting] == typed_names else keys.settings[setting]
        known = _KnownMolecules(pool, setting, name_column)
        names = table.words(typed_names) if typed_names else [""] * len(table)
        cells = table.words(typed_smiles) if typed_smiles else [""] * len(table)
        smiles = []
        for row, (name, cell) in enumerate(zip(names, cells, strict=True)):
            try:
                smiles.append(known.smiles_of(name, cell))
            except ValueError as error:
                raise InputError(f"{table.place(row)}: {error}") from error
        columns = {setting: smiles}
        if name_column:
            pairs = zip(smiles, names, strict=True)
            columns[name_column] = [known.names.get(molecule, typed) for molecule, typed in pairs]
        table = table.without(filter(None, [typed_names, typed_smiles])).with_columns(columns)
        keys = keys._replace(settings=keys.settings | {setting: setting})
    return table, keys


class _KnownMolecules:
    """A column's molecules. `names` is by the pool's spelling of each."""

    def __init__(self, pool: Pool, setting: str, name_column: str | None) -> None:
        self._setting = setting
        self.names = pool.molecule_names(setting) if name_column else {}
        self._by_name = {name.casefold(): smiles for smiles, name in self.names.items()}
        self._as_typed = {str(cell or "") for cell in pool.cells(setting)} | set(self.names)
        self._as_typed.update(pool.options(setting))
        self._by_canonical: dict[str, str] = {}

    def smiles_of(self, name: str, cell: str) -> str:
        """The SMILES that a row means by its `name` and its `cell`. Either may be empty."""
        named = self._by_name.get(name.casefold())
        if not cell and named is not None:
            return named
        if not cell and name and (fault_of(name) or self._spelling(name) not in self._as_typed):
            raise ValueError(
                f"no molecule is called {name!r}{self._hint(name)}; give its SMILES as "
                f"{self._setting!r}"
            )
        cell = cell or name
        if fault := fault_of(cell):
            if cell.casefold() not in self._by_name:
                raise ValueError(f"{fault}{self._hint(cell)}")
            cell = self._by_name[cell.casefold()]
        if named is not None and canonical(named) != canonical(cell):
            raise ValueError(f"{name!r} is {named}, and not {cell}; correct or clear one of them")
        return self._spelling(cell)

    def _spelling(self, smiles: str) -> str:
        """The pool's spelling of a molecule, or for a new molecule the first that was seen."""
        if not self._by_canonical:
            self._by_canonical = {canonical(cell): cell for cell in sorted(self._as_typed)}
        return self._by_canonical.setdefault(canonical(smiles), smiles)

    def _hint(self, name: str) -> str:
        """A clause for a message that gives the most similar name in the pool, if any is close."""
        close = get_close_matches(name.casefold(), sorted(self._by_name), n=1)
        if not close:
            return ""
        smiles = self._by_name[close[0]]
        return f", though the pool has {self.names[smiles]!r}"
