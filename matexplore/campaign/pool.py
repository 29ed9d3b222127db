"""The candidates: ids, the features that a search sees, and whatever else the user knows."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from matexplore.campaign.cheap_labels import filled
from matexplore.errors import InputError, one_line
from matexplore.files import PathLike
from matexplore.measurements import MAX_MAGNITUDE, finite, read_labels
from matexplore.tables import TABLE_SUFFIXES, Table, column_key, read_table

if TYPE_CHECKING:
    from matexplore.crystals.labels import Labels
    from matexplore.crystals.reading import Structures
    from matexplore.devices import Device
    from matexplore.expansion import ClusterSpace
    from matexplore.features.cache import Crystal

log = logging.getLogger(__name__)

MAX_CANDIDATES = 10_000_000
MAX_FEATURES = 4096
ESTIMATES, DESCRIPTORS = "estimates", "descriptors"  # blocks that only `auto` reads

Cell = str | float | None


@dataclass(frozen=True)
class Block:
    """Features of one origin. values: (candidates, len(names))"""

    names: Sequence[str]
    values: NDArray[np.float64]


class Pool:
    """Candidates with unique ids and a row of finite `features` each: (candidates, d).

    `formulas` and `columns` hold one entry for each candidate, and no search reads them.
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
        self.ids = [str(name) for name in ids]
        is_blocks = isinstance(features, Mapping)
        self.blocks: dict[str, Block] = (
            dict(features) if is_blocks else {"features": _block(features)}  # type: ignore[arg-type]
        )
        self.formulas = [None] * len(self) if formulas is None else list(formulas)
        self.columns = {name: list(cells) for name, cells in (columns or {}).items()}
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
        if len(paths) == 1 and Path(paths[0]).suffix.lower() in TABLE_SUFFIXES:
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
        from matexplore.crystals.entries import ID_KEYS
        from matexplore.crystals.reading import listed, roots
        from matexplore.features import descriptors
        from matexplore.features.describing import iter_crystals
        from matexplore.features.extractor import Extractor
        from matexplore.features.featurizing import Embedding, projection_bytes
        from matexplore.features.pca import Projection, check_dim

        check_dim(dim)
        structures = listed(structures)
        extractor = Extractor.load(model, roots(structures))
        formulas: list[str] = []
        rows: list[dict[str, Cell]] = []

        def noted() -> Iterator[tuple[str, Crystal]]:
            for name, crystal in iter_crystals(structures, extractor.network.graph):
                formulas.append(crystal.formula)
                rows.append({key: _cell(value) for key, value in crystal.properties.items()})
                yield name, crystal

        embedding = Embedding.of(noted(), extractor, device)
        projection = Projection.fit(embedding.hidden, dim)
        keys = dict.fromkeys(k for row in rows for k in row if row[k] is not None)
        predicted = [f"predicted_{extractor.label.name}"]
        return cls(
            embedding.ids,
            {
                "features": _block(embedding.table(projection)),
                ESTIMATES: Block(predicted, _block(embedding.predictions[:, None]).values),
                DESCRIPTORS: Block(descriptors.NAMES, embedding.descriptors.numpy()),
            },
            formulas=formulas,
            columns={key: [row.get(key) for row in rows] for key in keys if key not in ID_KEYS},
            featurizer={
                "model": extractor.to_bytes(),
                "projection": projection_bytes(projection, extractor),
            },
        )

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
        return cls(named, {"features": Block(names, values.round(12))}, formulas=formulas)

    @classmethod
    def from_table(cls, path: PathLike, *, ignore: str | Iterable[str] = ()) -> Self:
        """Every column of numbers is a feature, unless it is named in `ignore`."""
        table = read_table(path)
        _check_unique(table.ids, table)
        ignored = set(map(column_key, [ignore] if isinstance(ignore, str) else ignore))
        numeric = [column for column in table.columns if table.is_numeric(column)]
        names = [column for column in numeric if column_key(column) not in ignored]
        if not names:
            raise InputError(f"{path}: has no feature columns; add numbers beside the ids")
        values = np.array([table.numbers(name) for name in names], dtype=np.float64).T
        for row, column in np.argwhere(np.isnan(values))[:1]:
            raise InputError(
                f"{table.place(row, names[column])}: is empty; fill it in, or if this is "
                "the property that you measure, name the column with --property"
            )
        columns: dict[str, Sequence[Cell]] = {
            name: table.numbers(name) if name in numeric else [cell or None for cell in cells]
            for name, cells in table.columns.items()
            if name not in names
        }
        if columns:
            log.info("%s: not used as features: %s", path, ", ".join(map(repr, columns)))
        formula = table.find("formula", "composition")
        return cls(
            table.ids,
            {"features": Block(names, values)},
            formulas=table.columns[formula] if formula else None,
            columns=columns,
        )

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

    def column(self, name: str, cure: str = "give a table with --labels") -> dict[str, float]:
        """The numbers in one of `columns`, by id, without its empty cells."""
        for key, cells in self.columns.items():
            if column_key(key) == column_key(name):
                held = ((i, c) for i, c in zip(self.ids, cells, strict=True) if c is not None)
                return {i: finite(cell, f"the {key} of {i!r}") for i, cell in held}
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

    def __repr__(self) -> str:
        return f"Pool({len(self):,} candidates, {len(self.feature_names)} features)"

    def _feature_blocks(self) -> list[Block]:
        return [block for key, block in self.blocks.items() if key not in (ESTIMATES, DESCRIPTORS)]

    def _check(self) -> None:
        width = len(self.feature_names)
        if not (0 < len(self) <= MAX_CANDIDATES and 0 < width <= MAX_FEATURES):
            raise InputError(
                f"a pool holds 1 to {MAX_CANDIDATES:,} candidates with 1 to {MAX_FEATURES:,} "
                f"features, not {len(self):,} with {width:,}"
            )
        _check_unique(self.ids)
        parts = {name: block.values for name, block in self.blocks.items()}
        for name, part in [*parts.items(), ("formulas", self.formulas), *self.columns.items()]:
            if len(part) != len(self):
                raise InputError(f"the pool has {len(self)} ids but {len(part)} rows of {name}")
        for block in self.blocks.values():
            for row, column in np.argwhere(~(abs(block.values) < MAX_MAGNITUDE))[:1]:
                raise InputError(
                    f"the feature {block.names[column]!r} of {self.ids[row]!r} is "
                    f"{block.values[row, column]}; give a finite number of ordinary size"
                )


def _block(features: object) -> Block:
    if hasattr(features, "detach"):  # a tensor, on any device
        features = features.detach().cpu().numpy()
    try:
        values = np.array(features, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the features must all be numbers ({one_line(error)})") from error
    if values.ndim != 2:
        raise InputError(f"the features must be (candidates, features), not {values.shape}")
    default = [f"x{number}" for number in range(1, values.shape[1] + 1)]
    return Block([str(name) for name in getattr(features, "columns", default)], values)


def _check_unique(ids: list[str], table: Table | None = None) -> None:
    if len(set(ids)) < len(ids):
        name = next(name for name, count in Counter(ids).items() if count > 1)
        place = f"{table.place(ids.index(name, ids.index(name) + 1))}: " if table else ""
        raise InputError(f"{place}the id {name!r} occurs twice in the pool; rename or remove one")


def _cell(value: object) -> Cell:
    if isinstance(value, Real):
        return float(value) if math.isfinite(value) else None
    return value if isinstance(value, str) else None
