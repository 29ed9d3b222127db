"""The candidates: ids, the features that a search sees, and whatever else the user knows."""

from __future__ import annotations

import copy
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matexplore.crystals.formulas import are_formulas
from matexplore.display import Rows, Tabular
from matexplore.errors import InputError
from matexplore.features.base import (
    ESTIMATES,
    FEATURES,
    Block,
    Datum,
    Featurizer,
    as_datum,
    by_role,
)
from matexplore.files import PathLike
from matexplore.pool.arithmetic import evaluate
from matexplore.pool.from_arrays import as_cells, check_unique, parts_of, plain_values
from matexplore.pool.from_table import MAX_FEATURES, candidates_in, projection_beside
from matexplore.pool.listing import own_columns_of, recipes_of
from matexplore.pool.predictions import predictions_in
from matexplore.schema.columns import MOLECULE, Schema
from matexplore.schema.roles import stated_columns
from matexplore.schema.smiles import canonical
from matexplore.schema.words import word_keys
from matexplore.tables.grammar import MAX_MAGNITUDE, finite
from matexplore.tables.names import find, paired
from matexplore.tables.read import TableSource, read_table

if TYPE_CHECKING:
    import pandas as pd

    from matexplore.crystals.read import Structures
    from matexplore.devices import Device
    from matexplore.expansion import ClusterSpace
    from matexplore.pool.search_space.space import SearchSpace
    from matexplore.schema.labels import Labels

log = logging.getLogger(__name__)

MAX_CANDIDATES = 10_000_000
_STRUCTURE_COLUMNS = ("density", "volume", "n_atoms")  # the columns that every structure gets
OWN_LABEL = "label"  # the key, in `featurizer`, of the label of a user's own featuriser
_DEFAULT_DIM = 12
_SHOWN_ROWS = 8
_SHOWN_COLUMNS = 8
_FIRST_ROWS = 1000  # which mostly show that features vary, and spare a pass over all


class Pool(Tabular):
    """Candidates with unique ids and a row of finite `features` each: (candidates, d).

    Most pools come from `from_structures` or `from_table`. Here `features` may be an array, a
    tensor, a DataFrame or a mapping of named `Block`s.

    `formulas` and `columns` hold one entry for each candidate, and only filters read them.
    `featurizer` holds the stored state of what made the features, and `structures` each crystal as
    JSON. A pool that is read back from a campaign leaves those crystals in the file.
    `schema` holds the role of each column of its table, and prints as a table.
    A campaign's pool has the `space` that its candidates were drawn from, if they were.
    In a DataFrame of features, words are categories and a column `formula` is described.
    """

    own_featurizer: Featurizer | None = None

    def __init__(
        self,
        ids: Iterable[object],
        features: ArrayLike | pd.DataFrame | Mapping[str, Block],
        *,
        formulas: Sequence[str | None] | None = None,
        columns: Mapping[str, Sequence[Datum]] | None = None,
        featurizer: Mapping[str, bytes] | None = None,
        schema: Schema | None = None,
        structures: Sequence[str | None] = (),
        space: SearchSpace | None = None,
    ) -> None:
        self.ids = list(map(str, plain_values(ids)))
        parts = parts_of(self.ids, features)
        self.blocks: dict[str, Block] = by_role(parts["features"])
        self.schema: Schema = schema or parts.get("schema", Schema())
        self.formulas: list[str | None] = parts.get("formulas") or [None] * len(self)
        if formulas is not None:
            self.formulas = [formula if isinstance(formula, str) else None for formula in formulas]
        self.columns: dict[str, list[Datum]] = dict(parts.get("columns", {}))
        if columns is not None:
            self.columns |= {str(name): as_cells(cells) for name, cells in columns.items()}
        self.featurizer = dict(featurizer or {}) | parts.get("featurizer", {})
        self.structures = list(structures)
        self.space = space
        self._check()

    @classmethod
    def from_structures(
        cls,
        structures: Structures,
        *,
        featurizer: Featurizer | None = None,
        model: PathLike | None = None,
        dim: int | None = None,
        device: Device = None,
    ) -> Self:
        """From structure files, folders or archives, or a mapping from id to Structure.

        The features are `dim` (12) principal components of the CGCNN in the file `model`, by
        default the shipped one; or else those of your own `featurizer`, such as an `Embedding`.
        Values that the files hold become `columns`, never features.
        """
        from matexplore.features.cgcnn.featurizer import NetworkFeaturizer
        from matexplore.pool.from_structures import first_candidates

        if featurizer is not None and (model or dim is not None):
            raise InputError(
                "model and dim belong to the CGCNN; give a dim to the Embedding instead"
            )
        dim = _DEFAULT_DIM if dim is None else dim
        used = featurizer or NetworkFeaturizer(model, dim, device)
        pool = cls(**first_candidates(structures, used))
        pool.own_featurizer = featurizer
        return pool

    @classmethod
    def read(
        cls,
        source: Sequence[PathLike] | TableSource,
        *,
        measured: Sequence[str] = (),
        ignore: Sequence[str] = (),
        roles: Mapping[str, str] | None = None,
        cheap_labels: Sequence[str] = (),
        cheap_table: TableSource | None = None,
        model: PathLike | None = None,
        dim: int = 12,
        device: Device = None,
    ) -> Pool:
        """From a table or from structures, as the command line reads `--pool` and its options."""
        from matexplore.pool.read import read_pool

        return read_pool(
            source,
            measured=measured,
            ignore=ignore,
            roles=roles or {},
            labels=cheap_labels,
            cheap_table=cheap_table,
            model=model,
            dim=dim,
            device=device,
        )

    @classmethod
    def from_correlations(
        cls, space: ClusterSpace, structures: Structures, *, device: Device = None
    ) -> Self:
        """Orderings of an alloy, described by their correlations but for the constant."""
        from matexplore.crystals.cell import Cell
        from matexplore.expansion import read_orderings

        named = read_orderings(space.lattice, structures)
        values = space.correlations(named.values(), device=device)[:, 1:].cpu().numpy()
        names = [f"cluster{number}" for number in range(1, len(space))]
        formulas = [ordering.formula() for ordering in named.values()]
        cells = [Cell.of(ordering.to_structure()).to_json() for ordering in named.values()]
        blocks = {FEATURES: Block(names, values.round(12))}
        return cls(named, blocks, formulas=formulas, structures=cells)

    @classmethod
    def from_table(
        cls,
        table: TableSource,
        *,
        measured: str | Iterable[str] = (),
        ignore: str | Iterable[str] = (),
        roles: Mapping[str, str] | None = None,
        sheet: str | None = None,
        model: PathLike | None = None,
    ) -> Self:
        """From a file or a DataFrame. Numbers, categories and formulas are the features.

        The `measured` properties are not, if the table has them, and nor are the columns in
        `ignore`. `roles` sets the role of any column, as in {"batch": "category"}: id, number,
        category, formula, molecule, outcome or note. `schema` then shows them all.

        Rows with equal settings are one candidate, and a table needs no ids. `sheet` names a
        worksheet. Formulas also get the predictions of `model`, or of the shipped one.
        """
        table = read_table(table, sheet)
        stated = stated_columns(
            table,
            roles or {},
            measured=[measured] if isinstance(measured, str) else list(measured),
            ignore=[ignore] if isinstance(ignore, str) else list(ignore),
        )
        parts = candidates_in(table, stated, model)
        parts["featurizer"] |= projection_beside(table)
        pool = cls(**parts)
        if len(table) > 1:
            pool.check_varies(table.origin)
        return pool

    def with_cheap_label(self, name: str, labels: Labels | pd.Series = None) -> Self:
        """This pool, with an estimate of the property that `auto` learns to correct.

        The values are in the pool's column `name`, or in `labels`: a table, or a mapping by id.
        Where one is missing, it is estimated from the rest of the pool.
        """
        from matexplore.pool.cheap_labels import with_cheap_label

        return with_cheap_label(self, name, labels)

    @property
    def features(self) -> NDArray[np.float64]:
        """(candidates, d): the blocks of the role "features", side by side."""
        return np.hstack([block.values for block in self._feature_blocks()])

    @property
    def feature_names(self) -> list[str]:
        return [name for block in self._feature_blocks() for name in block.names]

    @property
    def compositions(self) -> list[str | None]:
        """Each formula, or else the id, in a pool whose ids are formulas."""
        if all(self.formulas) or not are_formulas(self.ids):
            return self.formulas
        return [formula or name for formula, name in zip(self.formulas, self.ids, strict=True)]

    def cells(self, name: str) -> list[Datum]:
        """One of `columns`, a feature, or arithmetic on those, such as "Fe + Co"."""
        if (key := find(self.names, name)) is None:
            values = evaluate(name, self._likeliest_names, self.array)
            return list(map(as_datum, np.broadcast_to(values, len(self)).tolist()))
        if key in self.columns:
            return self.columns[key]
        block = next(block for block in self.blocks.values() if key in block.names)
        return list(block.values[:, list(block.names).index(key)].tolist())

    def array(self, name: str) -> NDArray[Any]:
        """`cells` as floats with NaN, or else as objects, for matexplore's own modules."""
        cells = self.cells(name)
        has_text = any(isinstance(cell, str) for cell in cells)
        return np.array(cells, dtype=object if has_text else float)

    def options(self, name: str) -> tuple[str, ...]:
        """The words that its search space offers for a setting, for matexplore's own modules."""
        setting = self.space.settings.get(name) if self.space is not None else None
        return tuple(getattr(setting, "options", ()))

    def known_in_advance(self, goals: Collection[str], beside: Collection[str] = ()) -> list[str]:
        """The goals that the pool gives for every candidate, for matexplore's own modules.

        `beside` names the other properties that matter. If the pool holds them all, its columns are
        the answers, and only what it computed or reads as a feature is known.
        """
        names = dict.fromkeys([*goals, *beside])
        computed = [*self.feature_names, *predictions_in(self)]
        column_of = paired(names, [*self.columns, *computed])
        if self.is_from_structures:
            computed += _STRUCTURE_COLUMNS
        known = [name for name in column_of if all(map(_is_number, self.cells(name)))]
        if len(known) == len(names):
            known = [name for name in known if column_of[name] in computed]
        if len(known) == len(names):  # nothing would be left to measure
            return []
        return [name for name in goals if name in known]

    @property
    def is_from_structures(self) -> bool:
        return "model" in self.featurizer or OWN_LABEL in self.featurizer

    @property
    def cheap_labels(self) -> list[str]:
        """The names of the cheap labels that the user gave, without a network's own prediction."""
        names = self.blocks[ESTIMATES].names if ESTIMATES in self.blocks else []
        starts_with_prediction = "model" in self.featurizer
        return list(names[1:] if starts_with_prediction else names)

    @property
    def names(self) -> list[str]:
        """The names of all columns and features."""
        return [*self.columns, *(name for block in self.blocks.values() for name in block.names)]

    def own_columns(self, measured: Collection[str] = ()) -> dict[str, list[Datum]]:
        """What the user's files say of each candidate, but for remarks and what is `measured`."""
        return own_columns_of(self, measured)

    def recipes(self, measured: Collection[str] = ()) -> dict[str, list[Datum]]:
        """What to make: the formula, where that is not the id, and the settings."""
        return recipes_of(self, measured)

    def molecule_names(self, column: str) -> dict[str, str]:
        """The name of each molecule in a column of SMILES, by its SMILES, if it has one."""
        if (names := self.schema.names_of(column)) is None:
            return {}
        pairs = [*zip(self.cells(column), self.cells(names), strict=True)]
        if self.space is not None:
            offered = getattr(self.space.settings[names], "smiles", ())
            pairs += zip(offered, self.options(names), strict=True)
        return {str(smiles or ""): str(name) for smiles, name in pairs if name}

    def word_keys(self, column: str, cells: Iterable[str]) -> dict[str, str]:
        """One text for all spellings of a word or molecule, for matexplore's own modules."""
        if column in self.schema.named(MOLECULE):
            return {cell: canonical(cell) for cell in set(cells)}
        return word_keys(column, cells)

    def column(self, name: str, cure: str = "give a table with --labels") -> dict[str, float]:
        """The numbers in one of `columns`, by id, without its empty cells."""
        cells = self.filled_cells(name, cure)
        return {key: finite(cell, f"the {name} of {key!r}") for key, cell in cells.items()}

    def filled_cells(self, name: str, cure: str = "give a table with --labels") -> dict[str, Datum]:
        """As `column`, but text stays text, as a bound does."""
        column = find(self.columns, name)
        if column is None:
            raise InputError(f"the pool has no column {name!r}, only {list(self.columns)}; {cure}")
        pairs = zip(self.ids, self.columns[column], strict=True)
        return {candidate: cell for candidate, cell in pairs if cell is not None}

    def take(self, rows: Sequence[int]) -> Self:
        """The pool of these rows alone."""
        blocks = {
            key: replace(block, values=block.values[list(rows)])
            for key, block in self.blocks.items()
        }
        return self.changed(
            ids=[self.ids[row] for row in rows],
            blocks=blocks,
            formulas=[self.formulas[row] for row in rows],
            structures=[self.structures[row] for row in rows] if self.structures else [],
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
        )

    def changed(self, **attributes: Any) -> Self:
        """A copy with other values of these attributes."""
        pool = copy.copy(self)
        vars(pool).update(attributes)
        pool.blocks = by_role(pool.blocks)
        pool._check()
        return pool

    def check_varies(self, origin: str = "the pool") -> None:
        """Refuse a pool whose candidates are all alike, for matexplore's own modules."""
        for end in (_FIRST_ROWS, None):
            for block in self.blocks.values():
                if not (block.values[:end] == block.values[0]).all():
                    return
        raise InputError(
            f"{origin}: every candidate has the same features, so no model can tell them "
            "apart; add a column that varies"
        )

    def to_frame(self) -> pd.DataFrame:
        """Formulas, other columns and features, indexed by id."""
        import pandas as pd

        formulas = {"formula": self.formulas} if any(self.formulas) else {}
        described = pd.DataFrame({**formulas, **self.columns}, index=pd.Index(self.ids, name="id"))
        features = pd.DataFrame(self.features, index=described.index, columns=self.feature_names)
        return pd.concat([described, features], axis=1)

    def __len__(self) -> int:
        return len(self.ids)

    def _tables(self) -> list[Rows]:
        head = self.take(range(min(len(self), _SHOWN_ROWS))).to_frame()
        head = head.iloc[:, :_SHOWN_COLUMNS].reset_index(allow_duplicates=True)
        size = f"{len(self):,} candidates, {len(self.feature_names)} features"
        rows: list[Sequence[object]] = [list(head.columns), *head.itertuples(index=False)]
        if len(self) > len(head):
            rows.append(["..."] * head.shape[1])
        return [[[size]], rows]

    @property
    def _likeliest_names(self) -> list[str]:
        """`names`, in the order in which a message lists them."""
        return list(dict.fromkeys([*self.columns, *predictions_in(self), *self.names]))

    def _feature_blocks(self) -> list[Block]:
        return [block for block in self.blocks.values() if block.role == FEATURES]

    def _check(self) -> None:
        width = len(self.feature_names)
        fewest = 1 if self.space is None else 0
        if not (fewest <= len(self) <= MAX_CANDIDATES and 0 < width <= MAX_FEATURES):
            raise InputError(
                f"a pool holds 1 to {MAX_CANDIDATES:,} candidates with 1 to {MAX_FEATURES:,} "
                f"features, not {len(self):,} with {width:,}"
            )
        check_unique(self.ids)
        parts: dict[str, Sized] = {name: block.values for name, block in self.blocks.items()}
        for name, part in [*parts.items(), ("formulas", self.formulas), *self.columns.items()]:
            if len(part) != len(self):
                raise InputError(f"the pool has {len(self)} ids but {len(part)} rows of {name}")
        for block in self.blocks.values():
            _check_magnitudes(block, self.ids)


def _check_magnitudes(block: Block, ids: list[str]) -> None:
    values = block.values
    if max(values.max(initial=0), -values.min(initial=0)) < MAX_MAGNITUDE:
        return
    row, column = np.argwhere(~(abs(values) < MAX_MAGNITUDE))[0]  # NaN is found this way too
    raise InputError(
        f"the feature {block.names[column]!r} of {ids[row]!r} is "
        f"{values[row, column]}; give a finite number of ordinary size"
    )


def _is_number(cell: Datum) -> bool:
    return isinstance(cell, float)
