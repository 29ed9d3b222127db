"""A pool as the models read it, with what related campaigns predict of its candidates."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from matexplore.campaign.model_input import SIDES, input_names, space_of, views_of
from matexplore.campaign.related import joined_with, settings_of
from matexplore.campaign.store.related_tables import RelatedResult
from matexplore.features.base import CATEGORY, MOLECULE
from matexplore.pool.pool import Pool
from matexplore.pool.search_space.candidates import Describer
from matexplore.pool.search_space.settings import Choice, Range
from matexplore.pool.search_space.space import SearchSpace
from matexplore.search.frame import Frame
from matexplore.search.models.readings import Readings
from matexplore.search.models.scales import choose_scale, spans_decades
from matexplore.search.related import Hint, RelatedModel
from matexplore.search.space import Space

_SAMPLE = 2048  # points that give the centre and spread of a search space's ranges

Related = Mapping[str, Sequence[RelatedResult]]


class ModelInputs(NamedTuple):
    """The candidates as the models read them, and what related campaigns predict of them."""

    space: Space
    hints: tuple[Hint, ...]


class Inputs(Protocol):
    """Turns a pool into `ModelInputs`. The columns of the `measured` properties are no inputs."""

    def __call__(
        self, pool: Pool, measured: Collection[str], device: torch.device
    ) -> ModelInputs: ...


class ListedInputs:
    """The inputs of a pool that lists all its candidates, which are scaled by those."""

    def __init__(self, related: Related) -> None:
        self._related = _with_values(related)

    def __call__(self, pool: Pool, measured: Collection[str], device: torch.device) -> ModelInputs:
        if not self._related:
            return ModelInputs(space_of(pool, measured, device), ())
        together, rows = joined_with(pool, [result.candidate for _, result in self._related])
        space = space_of(together, measured, device)
        models = _fit_related(self._related, rows, space)
        hints = tuple(model.hint(space.x[: len(pool)]) for model in models)
        return ModelInputs(space_of(pool, measured, device, _scores(hints)), hints)


class DrawnInputs:
    """The inputs of points of a search space, which are scaled by its ranges. Fits are cached."""

    def __init__(self, stored: Pool, related: Related) -> None:
        assert stored.space is not None
        self._space: SearchSpace = stored.space
        self._related = _with_values(related)
        settings = [result.candidate.get("settings", {}) for _, result in self._related]
        self._related_cells = settings_of(stored, settings)
        self.describer = Describer(
            stored.space, stored.columns, self._related_cells, featurizer=stored.featurizer
        )
        self._fitted: dict[object, Callable[[Pool], ModelInputs]] = {}

    def __call__(self, pool: Pool, measured: Collection[str], device: torch.device) -> ModelInputs:
        key = frozenset(measured), device
        if key not in self._fitted:
            self._fitted = {key: self._fit(measured, device)}
        return self._fitted[key](pool)

    def _fit(
        self, measured: Collection[str], device: torch.device
    ) -> Callable[[Pool], ModelInputs]:
        """Fit the scaling and the related models. Return the function that applies them."""
        points = self._space.sampler.unruled(_SAMPLE, np.random.default_rng(0))
        sample = self._pool(self._space.columns(points))
        names = input_names(sample, measured)
        places = [sample.feature_names.index(name) for name in names]

        def features(pool: Pool) -> Tensor:
            return torch.from_numpy(pool.features[:, places]).to(device)

        ends, is_log, units = _scales(sample, self._space)
        frame_with = partial(
            Frame.of,
            features(sample),
            ends=torch.from_numpy(ends[..., places]).to(device),
            is_log=torch.from_numpy(is_log[places]).to(device),
            units=torch.from_numpy(units[places]).to(device),
            views=views_of(sample, names),
        )
        plain = frame_with(estimates=None)
        if not self._related:
            return lambda pool: ModelInputs(plain.space(features(pool)), ())
        related_space = plain.space(features(self._pool(self._related_cells)))
        models = _fit_related(self._related, range(len(self._related)), related_space)

        def hints(pool: Pool) -> tuple[Hint, ...]:
            x = plain.space(features(pool)).x
            return tuple(model.hint(x) for model in models)

        frame = frame_with(estimates=_scores(hints(sample)))

        def with_hints(pool: Pool) -> ModelInputs:
            pool_hints = hints(pool)
            return ModelInputs(frame.space(features(pool), _scores(pool_hints)), pool_hints)

        return with_hints

    def _pool(self, cells: Mapping[str, Any]) -> Pool:
        count = len(next(iter(cells.values())))
        return self.describer.pool(list(map(str, range(count))), cells)


def _scales(sample: Pool, space: SearchSpace) -> tuple[Any, Any, Any]:
    """Return each feature's ends (2, features), whether it is logarithmic, and any fixed unit."""
    values = sample.features
    places = {name: n for n, name in enumerate(sample.feature_names)}
    ends = np.stack([values.min(0), values.max(0)])
    is_log = np.zeros(len(places), dtype=bool)
    units = np.full(len(places), np.nan)
    for key, block in sample.blocks.items():
        columns = [places[name] for name in block.names]
        if key.startswith(CATEGORY):
            units[columns] = 0.5  # a step of 2, as in a pool
            ends[:, columns] = [[0], [1]]
        elif key.startswith(MOLECULE):
            units[columns] = 1
    for name, setting in space.settings.items():
        if isinstance(setting, Range):
            ends[:, places[name]] = setting.low, setting.high
            is_log[places[name]] = setting.log
        elif not isinstance(setting, Choice):
            ends[:, [places[part] for part in setting.parts]] = np.transpose(setting.bounds)
        elif setting.is_numeric:
            is_log[places[name]] = setting.options[0] > 0 and spans_decades(list(setting.options))
    return ends, is_log, units


def _with_values(related: Related) -> list[tuple[str, RelatedResult]]:
    """Return the related results that have a value, each after the name of its source."""
    results = []
    for source, of_source in related.items():
        results += [(source, result) for result in of_source if result.value is not None]
    return results


def _fit_related(
    results: Sequence[tuple[str, RelatedResult]], rows: Sequence[int], space: Space
) -> list[RelatedModel]:
    """Fit a model for each related campaign and property. The results lie at `rows` of `space`."""
    groups: dict[tuple[str, str], list[tuple[int, RelatedResult]]] = {}
    for row, (source, result) in zip(rows, results, strict=True):
        groups.setdefault((source, result.property), []).append((row, result))
    models = []
    for (source, outcome), group in groups.items():
        values = [result.value or 0.0 for _, result in group]
        if len(set(values)) < 2:
            continue
        group_rows = torch.tensor([row for row, _ in group], device=space.x.device)
        readings = replace(
            Readings.plain(group_rows, space.x.new_tensor(values)),
            sds=space.x.new_tensor([result.sd or 0.0 for _, result in group]),
            sides=space.x.new_tensor([SIDES[result.bound] for _, result in group]),
            scale=choose_scale(values, ()),
        )
        models.append(RelatedModel.fit(source, outcome, space, readings))
    return models


def _scores(hints: Sequence[Hint]) -> Tensor | None:
    """Return the hints' scores as (candidates, hints), or None if there are no hints."""
    return torch.column_stack([hint.scores for hint in hints]) if hints else None
