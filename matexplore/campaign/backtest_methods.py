"""The methods that a backtest compares, and the columns that tell their runs apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from matexplore.display import label_of
from matexplore.errors import InputError
from matexplore.search.goals import Goal
from matexplore.search.method_options import Strategy

if TYPE_CHECKING:
    from matexplore.search.presets import Method

Methods: TypeAlias = "str | Method | Sequence[str | Method] | Mapping[str, str | Method]"


def is_comparison(methods: Methods) -> bool:
    """Whether `methods` is a list or a mapping, even of one, so that a table keeps its columns."""
    return isinstance(methods, Sequence | Mapping) and not isinstance(methods, str)


def strategies_by_label(
    goal: Goal, methods: Methods, *, sampler: str | None, parts: Sequence[str]
) -> dict[str, Strategy]:
    """Return each method's strategy, in order. `sampler` and `parts` go to `discrete-bo` alone."""
    labelled = _labelled(methods)
    if not labelled:
        raise InputError("a backtest needs at least one method")
    has_discrete_bo = any(method == "discrete-bo" for _, method in labelled)
    strategies = {}
    for label, method in labelled:
        if label in strategies:
            raise InputError(
                f"two methods are called {label!r}; give a mapping with a label for each"
            )
        if has_discrete_bo and method != "discrete-bo":
            strategies[label] = Strategy(goal, method)
        else:  # any other method refuses them, so they are never passed over in silence
            strategies[label] = Strategy(goal, method, sampler=sampler, parts=parts)
    return strategies


def name_run(table: pd.DataFrame, *, method: str | None, seed: int, run: int) -> None:
    """Insert the columns that identify a run's trials. `method` is None outside a comparison."""
    table.insert(0, "run", run)
    if method is not None:
        table.insert(0, "seed", seed)
        table.insert(0, "method", method)


def _labelled(methods: Any) -> list[tuple[str, Any]]:
    if isinstance(methods, Mapping):
        return [(str(label), method) for label, method in methods.items()]
    listed = methods if is_comparison(methods) else [methods]
    return [(label_of(method), method) for method in listed]
