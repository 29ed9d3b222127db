"""Any BoTorch acquisition function, evaluated on the pool."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from matexplore.errors import InputError
from matexplore.search.acquisition.base import Acquisition, Scorer
from matexplore.search.belief import Belief
from matexplore.search.surrogates import seeded

_SUPPLIED = ("best_f", "X_baseline", "X_pending")
_CHUNK = 512


class FromBoTorch(Acquisition):
    """`make` is the class, or any function that takes the model first and returns an instance.

    It is also given those of `best_f`, `X_baseline` and `X_pending` that it has parameters for.
    """

    batch = "greedy"

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make
        parameters = list(inspect.signature(make).parameters.values())[1:]
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        for parameter in (p for p in named if p.default is p.empty and p.name not in _SUPPLIED):
            raise InputError(
                f"the acquisition function needs {parameter.name!r}; fix its value with "
                f"functools.partial, since only {', '.join(_SUPPLIED)} and the model are supplied"
            )
        self._takes = [p.name for p in named if p.name in _SUPPLIED]
        self._fixed = getattr(make, "keywords", {})  # by functools.partial

    def scorer(self, belief: Belief, count: int, generator: torch.Generator) -> Scorer:
        fitted, rivals = belief.fitted, belief.rivals()
        rivals = rivals if rivals.any() else ~rivals
        known = {
            "best_f": fitted.own[rivals].max().to(fitted.x),
            "X_baseline": fitted.x[fitted.readings.rows[rivals]],
        }

        @torch.no_grad()
        def scores(rows: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
            given = known | {"X_pending": fitted.x[pending] if len(pending) else None}
            given |= self._fixed
            with seeded(generator, fitted.x.device):
                function = self._make(fitted.model, **{name: given[name] for name in self._takes})
                if len(pending) and "X_pending" not in self._takes and hasattr(function, "sampler"):
                    function.set_X_pending(
                        given["X_pending"]
                    )  # a Monte Carlo function can take them
                parts = [function(fitted.x[part][:, None]) for part in rows.split(_CHUNK)]
            if (values := torch.cat(parts)).isnan().all():
                raise InputError("the acquisition function gives only NaN; check the model's fit")
            return rows, values

        return scores
