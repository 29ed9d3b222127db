"""The candidates: ids, the features that a search sees, and whatever else the user knows."""

from __future__ import annotations

import copy
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from contextlib import suppress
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
from matexplore.outputs import PROJECTION_SUFFIX
from matexplore.pool.arithmetic import evaluate
from matexplore.pool.from_table import MAX_FEATURES, candidates_in
from matexplore.pool.listing import own_columns_of, recipes_of
from matexplore.pool.predictions import predictions_in
from matexplore.schema.columns import COMPUTED, MOLECULE, Schema
from matexplore.schema.roles import stated_columns
from matexplore.schema.smiles import canonical
from matexplore.schema.words import word_keys
from matexplore.tables.grammar import MAX_MAGNITUDE, finite
from matexplore.tables.names import find, paired
from matexplore.tables.read import TableSource, read_table
from matexplore.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

    from matexplore.crystals.read import Structures
    from matexplore.devices import Device
    from matexplore.expansion import ClusterSpace
    from matexplore.pool.search_space.space import SearchSpace
    from matexplore.schema.labels import Labels

log = logging.getLogger(__name__)

MAX_CANDIDATES = 10_000_000
_FROM_THE_CELL = ("density", "volume", "n_atoms")  # the columns that every structure gets
OWN_LABEL = "label"  # in `featurizer`: that of a user's own
_SHOWN_ROWS = 8
_SHOWN_COLUMNS = 8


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
        self.ids = list(map(str, _listed(ids)))
        parts = _parts(self.ids, features)
        self.blocks: dict[str, Block] = by_role(parts["features"])
        self.schema: Schema = schema or parts.get("schema", Schema())
        self.formulas: list[str | None] = parts.get("formulas") or [None] * len(self)
        if formulas is not None:
            self.formulas = [formula if isinstance(formula, str) else None for formula in formulas]
        self.columns: dict[str, list[Datum]] = parts.get("columns", {}) | {
            str(name): _data(cells) for name, cells in ({} if columns is None else columns).items()
        }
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
        used = featurizer or NetworkFeaturizer(model, 12 if dim is None else dim, device)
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
        cells = [Cell.of(o.to_structure()).to_json() for o in named.values()]
        return cls(
            named, {FEATURES: Block(names, values.round(12))}, formulas=formulas, structures=cells
        )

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
        return _as_array(self.cells(name))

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
        given = paired(names, [*self.columns, *self.feature_names, *predictions_in(self)])
        complete = [name for name in given if all(map(_is_number, self.cells(name)))]
        computed = [*self.feature_names, *predictions_in(self)]
        computed += _FROM_THE_CELL if self.is_from_structures else ()
        for held in (complete, [name for name in complete if given[name] in computed]):
            if len(held) < len(names):
                return [name for name in goals if name in held]
        return []

    @property
    def is_from_structures(self) -> bool:
        return "model" in self.featurizer or OWN_LABEL in self.featurizer

    @property
    def cheap_labels(self) -> list[str]:
        """Those that the user gave: a network's own prediction comes first, and is none."""
        names = self.blocks[ESTIMATES].names if ESTIMATES in self.blocks else []
        return list(names["model" in self.featurizer :])

    @property
    def names(self) -> list[str]:
        """Of all columns and features."""
        return [*self.columns, *(name for block in self.blocks.values() for name in block.names)]

    def own_columns(self, measured: Collection[str] = ()) -> dict[str, list[Datum]]:
        """What the user's files say of each candidate, but for remarks and what is `measured`."""
        return own_columns_of(self, measured)

    def recipes(self, measured: Collection[str] = ()) -> dict[str, list[Datum]]:
        """What to make: the formula, where that is not the id, and the settings."""
        return recipes_of(self, measured)

    def molecule_names(self, column: str) -> dict[str, str]:
        """By their SMILES, for those in a column of molecules that have one."""
        if (names := self.schema.names_of(column)) is None:
            return {}
        pairs = [*zip(self.cells(column), self.cells(names), strict=True)]
        if self.space is not None:
            pairs += zip(
                getattr(self.space.settings[names], "smiles", ()), self.options(names), strict=True
            )
        return {str(smiles or ""): str(name) for smiles, name in pairs if name}

    def word_keys(self, column: str, cells: Iterable[str]) -> dict[str, str]:
        """One text for all spellings of a word or molecule, for matexplore's own modules."""
        if column in self.schema.named(MOLECULE):
            return {cell: canonical(cell) for cell in set(cells)}
        return word_keys(column, cells)

    def column(self, name: str, cure: str = "give a table with --labels") -> dict[str, float]:
        """The numbers in one of `columns`, by id, without its empty cells."""
        held = self.filled_cells(name, cure)
        return {i: finite(cell, f"the {name} of {i!r}") for i, cell in held.items()}

    def filled_cells(self, name: str, cure: str = "give a table with --labels") -> dict[str, Datum]:
        """As `column`, but text stays text, as a bound does."""
        if (key := find(self.columns, name)) is not None:
            return {i: c for i, c in zip(self.ids, self.columns[key], strict=True) if c is not None}
        raise InputError(f"the pool has no column {name!r}, only {list(self.columns)}; {cure}")

    def take(self, rows: Sequence[int]) -> Self:
        """The pool of these rows alone."""
        return self.changed(
            ids=[self.ids[row] for row in rows],
            blocks={key: replace(b, values=b.values[list(rows)]) for key, b in self.blocks.items()},
            formulas=[self.formulas[row] for row in rows],
            structures=[self.structures[row] for row in rows if self.structures],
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
        parts = (block.values[:n] for n in (1000, None) for block in self.blocks.values())
        if all((values == values[0]).all() for values in parts):
            raise InputError(
                f"{origin}: every candidate has the same features, so no model can tell them "
                "apart; add a column that varies"
            )

    def to_frame(self) -> pd.DataFrame:
        """Formulas, other columns and features, indexed by id."""
        import pandas as pd

        formulas = {"formula": self.formulas} if any(self.formulas) else {}
        described = pd.DataFrame({**formulas, **self.columns}, index=pd.Index(self.ids, name="id"))
        features = pd.DataFrame(self.features, described.index, self.feature_names)
        return pd.concat([described, features], axis=1)

    def __len__(self) -> int:
        return len(self.ids)

    def _tables(self) -> list[Rows]:
        head = self.take(range(min(len(self), _SHOWN_ROWS))).to_frame()
        head = head.iloc[:, :_SHOWN_COLUMNS].reset_index(allow_duplicates=True)
        size = f"{len(self):,} candidates, {len(self.feature_names)} features"
        more = [["..."] * head.shape[1]] * (len(self) > len(head))
        return [[[size]], [list(head.columns), *head.itertuples(index=False), *more]]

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
        _check_unique(self.ids)
        parts: dict[str, Sized] = {name: block.values for name, block in self.blocks.items()}
        for name, part in [*parts.items(), ("formulas", self.formulas), *self.columns.items()]:
            if len(part) != len(self):
                raise InputError(f"the pool has {len(self)} ids but {len(part)} rows of {name}")
        for block in self.blocks.values():
            if max(block.values.max(initial=0), -block.values.min(initial=0)) < MAX_MAGNITUDE:
                continue
            for row, column in np.argwhere(~(abs(block.values) < MAX_MAGNITUDE))[:1]:
                raise InputError(
                    f"the feature {block.names[column]!r} of {self.ids[row]!r} is "
                    f"{block.values[row, column]}; give a finite number of ordinary size"
                )


def projection_beside(table: Table) -> dict[str, bytes]:
    """The `featurizer` of a table from `featurize`, which saves its projection beside it."""
    if table.path and any(map(COMPUTED.fullmatch, table.columns)):
        from safetensors import SafetensorError
        from safetensors.numpy import load, save

        with suppress(OSError, KeyError, SafetensorError):
            tensors = load(table.path.with_suffix(PROJECTION_SUFFIX).read_bytes())
            return {"projection": save({name: tensors[name] for name in ("mean", "axes")})}
    return {}


def _is_number(cell: Datum) -> bool:
    return isinstance(cell, float)


def _listed(values: Iterable[object]) -> Iterable[object]:
    """The elements of arrays and tensors as plain Python values."""
    return values.tolist() if hasattr(values, "tolist") else values


def _as_array(cells: list[Datum]) -> NDArray[Any]:
    return np.array(cells, dtype=object if any(isinstance(c, str) for c in cells) else float)


def _data(cells: Iterable[object]) -> list[Datum]:
    held: list[Any] = list(_listed(cells))
    return held if set(map(type, held)) <= {str, type(None)} else list(map(as_datum, held))


def _parts(ids: list[str], features: Any) -> dict[str, Any]:
    """The arguments of `Pool` that follow from these features."""
    if isinstance(features, Mapping):
        if all(isinstance(block, Block) for block in features.values()):
            return {"features": dict(features)}
        import pandas as pd

        features = pd.DataFrame(dict(features))
    if not hasattr(features, "dtypes"):
        return {"features": {FEATURES: Block.of(features)}}
    if all(dtype.kind in "biuf" for dtype in features.dtypes):
        schema = Schema.of_numbers(name for name in features.columns if isinstance(name, str))
        return {"features": {FEATURES: Block.of(features)}, "schema": schema}
    if len(features) != len(ids):
        raise InputError(f"the pool has {len(ids)} ids but {len(features)} rows of features")
    _check_unique(ids)
    table = read_table(features.reset_index(drop=True).assign(id=ids))
    parts = candidates_in(table, stated={}, model=None)
    if len(parts["ids"]) < len(ids):
        raise InputError("correct the formulas that cannot be read, or use Pool.from_table")
    return parts


def _check_unique(ids: list[str]) -> None:
    if len(set(ids)) < len(ids):
        name = next(name for name, count in Counter(ids).items() if count > 1)
        raise InputError(f"the id {name!r} occurs twice in the pool; rename or remove one")
