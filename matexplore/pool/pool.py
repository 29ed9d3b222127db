"""The candidates: ids, the features that a search sees, and whatever else the user knows."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from matexplore.crystals.formulas import are_formulas
from matexplore.display import Rows, Tabular
from matexplore.errors import InputError
from matexplore.features.base import ESTIMATES, FEATURES, Block, Cell, as_cell, role_of
from matexplore.features.table import Recipe, stated_formulas
from matexplore.files import PathLike
from matexplore.pool.cheap_labels import filled
from matexplore.tables.read import FORMULA_NAMES, TABLE_SUFFIXES, Table, column_key, read_table
from matexplore.tables.results import MAX_MAGNITUDE, finite, read_labels

if TYPE_CHECKING:
    from matexplore.crystals.labels import Labels
    from matexplore.crystals.reading import Structures
    from matexplore.devices import Device
    from matexplore.expansion import ClusterSpace

log = logging.getLogger(__name__)

MAX_CANDIDATES = 10_000_000
MAX_FEATURES = 4096
_SHOWN_ROWS, _SHOWN_COLUMNS = 8, 8


class Pool(Tabular):
    """Candidates with unique ids and a row of finite `features` each: (candidates, d).

    `formulas` and `columns` hold one entry for each candidate, and only filters read them.
    `featurizer` holds the bytes of the model and projection that made the features.
    """

    def __init__(
        self,
        ids: Iterable[object],
        features: ArrayLike | pd.DataFrame | Mapping[str, Block],
        *,
        formulas: Sequence[str | None] | None = None,
        columns: Mapping[str, Sequence[Cell]] | None = None,
        featurizer: Mapping[str, bytes] | None = None,
    ) -> None:
        self.ids = [str(name) for name in _listed(ids)]
        self.blocks = _blocks(features)
        self.formulas: list[str | None] = [None] * len(self)
        if formulas is not None:
            self.formulas = [formula if isinstance(formula, str) else None for formula in formulas]
        self.columns = {
            str(name): list(map(as_cell, _listed(cells)))
            for name, cells in ({} if columns is None else columns).items()
        }
        self.featurizer = dict(featurizer or {})
        self._check()

    @classmethod
    def read(
        cls,
        paths: Sequence[PathLike],
        *,
        ignore: str | Iterable[str] = (),
        model: PathLike | None = None,
        dim: int = 12,
        device: Device = None,
    ) -> Self:
        """`from_table` for one file that is named like a table, else `from_structures`."""
        if is_table(paths):
            if model:
                raise InputError(f"{paths[0]}: a table has its own features; leave out --model")
            return cls.from_table(paths[0], ignore=ignore)
        return cls.from_structures(paths, model=model, dim=dim, device=device)

    @classmethod
    def from_structures(
        cls,
        structures: Structures,
        *,
        model: PathLike | None = None,
        dim: int = 12,
        device: Device = None,
    ) -> Self:
        """Featurise crystals. Values that their files hold become `columns`, never features."""
        from matexplore.crystals.reading import listed, roots
        from matexplore.features.extractor import Extractor
        from matexplore.features.pca import check_dim
        from matexplore.pool.structures import embedded

        check_dim(dim)
        structures = listed(structures)
        return cls(**embedded(structures, Extractor.load(model, roots(structures)), dim, device))

    @classmethod
    def from_featurizer(
        cls, featurizer: Mapping[str, bytes], structures: Structures, *, device: Device = None
    ) -> Self:
        """Featurise crystals with another pool's `featurizer`, into that pool's space."""
        from matexplore.features import Extractor, tensorfile
        from matexplore.features.pca import Projection
        from matexplore.pool.structures import embedded

        tensors, _ = tensorfile.unpack("projection", featurizer["projection"], "the stored PCA")
        projection = Projection(tensors["mean"], tensors["axes"])
        parts = embedded(structures, Extractor.from_bytes(featurizer["model"]), projection, device)
        parts["featurizer"] = featurizer
        return cls(**parts)

    @classmethod
    def from_correlations(
        cls, space: ClusterSpace, structures: Structures, *, device: Device = None
    ) -> Self:
        """Orderings of an alloy, described by their correlations but for the constant."""
        from matexplore.expansion import read_orderings

        named = read_orderings(space.lattice, structures)
        values = space.correlations(named.values(), device=device)[:, 1:].cpu().numpy()
        names = [f"cluster{number}" for number in range(1, len(space))]
        formulas = [ordering.formula() for ordering in named.values()]
        return cls(named, {FEATURES: Block(names, values.round(12))}, formulas=formulas)

    @classmethod
    def from_table(cls, path: PathLike, *, ignore: str | Iterable[str] = ()) -> Self:
        """Numbers and categories are features, unless named in `ignore`; so may formulas be."""
        table = read_table(path)
        recipe = Recipe.choose(table, [ignore] if isinstance(ignore, str) else ignore)
        pool = cls.from_recipe(table, recipe)
        recipe.announce(table)
        return pool

    @classmethod
    def from_recipe(cls, table: Table, recipe: Recipe) -> Self:
        _check_unique(table.ids, table)
        formulas = stated_formulas(table)
        if not formulas and (recipe.composition or column_key(table.id_name) in FORMULA_NAMES):
            formulas = table.ids
        blocks, columns = recipe.blocks(table), recipe.other_columns(table)
        return cls(table.ids, blocks, formulas=formulas, columns=columns)

    def with_cheap_label(self, name: str, labels: Labels | pd.Series = None) -> Self:
        """This pool, with an estimate of the property that `auto` learns to correct.

        The values are in the pool's column `name`, or by id in `labels`, a table or a mapping.
        Where one is missing, it is estimated from the rest of the pool.
        """
        if labels is None:
            labels = self.column(name, cure="check the name, or give --cheap-table")
        elif not isinstance(labels, Mapping | pd.Series):
            labels = read_labels(labels, name)[1]
        by_id = {str(i): v for i, v in labels.items() if not pd.isna(v)}
        values = np.array(
            [finite(by_id[i], f"the {name} of {i!r}") if i in by_id else np.nan for i in self.ids]
        )
        if (missing := int(np.isnan(values).sum())) == len(self):
            raise InputError(f"no {name} belongs to an id of the pool, such as {self.ids[0]!r}")
        if missing:
            log.warning(
                "%d of %d candidates have no %s; theirs is estimated", missing, len(self), name
            )
        column = filled(values, np.hstack([block.values for block in self.blocks.values()]))
        held = self.blocks.get(ESTIMATES, Block([], np.empty((len(self), 0))))
        estimates = Block([*held.names, name], np.column_stack([held.values, column]))
        return type(self)(
            self.ids,
            {**self.blocks, ESTIMATES: estimates},
            formulas=self.formulas,
            columns=self.columns,
            featurizer=self.featurizer,
        )

    @property
    def features(self) -> NDArray[np.float64]:
        """(candidates, d): the blocks side by side, without estimates and descriptors."""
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

    def cells(self, name: str) -> list[Cell]:
        """One of `columns`, or a feature."""
        for key, cells in self.columns.items():
            if column_key(key) == column_key(name):
                return cells
        for block in self.blocks.values():
            for index, key in enumerate(block.names):
                if column_key(key) == column_key(name):
                    return list(block.values[:, index].tolist())
        listed = ", ".join(map(repr, [*self.columns, *self.feature_names][:20]))
        raise InputError(f"the pool has no column {name!r}; it has {listed}")

    def column(self, name: str, cure: str = "give a table with --labels") -> dict[str, float]:
        """The numbers in one of `columns`, by id, without its empty cells."""
        held = self.filled_cells(name, cure)
        return {i: finite(cell, f"the {name} of {i!r}") for i, cell in held.items()}

    def filled_cells(self, name: str, cure: str = "give a table with --labels") -> dict[str, Cell]:
        """As `column`, but text stays text, as a bound does."""
        for key, cells in self.columns.items():
            if column_key(key) == column_key(name):
                return {i: c for i, c in zip(self.ids, cells, strict=True) if c is not None}
        raise InputError(f"the pool has no column {name!r}, only {list(self.columns)}; {cure}")

    def take(self, rows: Sequence[int]) -> Self:
        """The pool of these rows alone."""
        return type(self)(
            [self.ids[row] for row in rows],
            {key: Block(b.names, b.values[list(rows)]) for key, b in self.blocks.items()},
            formulas=[self.formulas[row] for row in rows],
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
            featurizer=self.featurizer,
        )

    def to_frame(self) -> pd.DataFrame:
        """Formulas, other columns and features, indexed by id."""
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

    def _feature_blocks(self) -> list[Block]:
        return [block for key, block in self.blocks.items() if role_of(key) == FEATURES]

    def _check(self) -> None:
        width = len(self.feature_names)
        if not (0 < len(self) <= MAX_CANDIDATES and 0 < width <= MAX_FEATURES):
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
            for row, column in np.argwhere(~(abs(block.values) < MAX_MAGNITUDE))[:1]:
                raise InputError(
                    f"the feature {block.names[column]!r} of {self.ids[row]!r} is "
                    f"{block.values[row, column]}; give a finite number of ordinary size"
                )


def is_table(paths: Sequence[PathLike]) -> bool:
    return len(paths) == 1 and Path(paths[0]).suffix.lower() in TABLE_SUFFIXES


def _listed(values: Iterable[object]) -> Iterable[object]:
    """The elements of arrays and tensors as plain Python values."""
    return values.tolist() if hasattr(values, "tolist") else values


def _blocks(features: object) -> dict[str, Block]:
    if not isinstance(features, Mapping):
        return {FEATURES: Block.of(features)}
    if all(isinstance(block, Block) for block in features.values()):
        return dict(features)
    return {FEATURES: Block.of(pd.DataFrame(dict(features)))}


def _check_unique(ids: list[str], table: Table | None = None) -> None:
    if len(set(ids)) < len(ids):
        name = next(name for name, count in Counter(ids).items() if count > 1)
        place = f"{table.place(ids.index(name, ids.index(name) + 1))}: " if table else ""
        raise InputError(f"{place}the id {name!r} occurs twice in the pool; rename or remove one")
