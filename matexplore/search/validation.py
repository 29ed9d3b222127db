"""How well a surrogate predicts measurements that it has not seen."""

from dataclasses import replace

import torch
from torch import Tensor

from matexplore.search.outcome_models import fit_outcome
from matexplore.search.problem import Outcome, Problem
from matexplore.search.surrogates import Surrogate

_FOLDS = 10
_MANY_VALUES = 300  # with so many, losing a third changes a model little
_FEWER_FOLDS = 3


def cross_validated(
    problem: Problem, outcome: Outcome, surrogate: Surrogate, generator: torch.Generator
) -> dict[str, Tensor]:
    """A forecast's summary for each of the outcome's readings, of which it needs two or more.

    Each comes from a model that is fitted anew, hyperparameters and all, without the fold of that
    candidate at any fidelity.
    """
    rows = outcome.readings.rows
    folds = min(len(rows), _FOLDS if len(rows) <= _MANY_VALUES else _FEWER_FOLDS)
    columns: dict[str, Tensor] = {}
    for fold in range(folds):
        held_out = rows[fold::folds]
        outcomes = tuple(_without(held_out, other) for other in problem.outcomes)
        training = replace(problem, outcomes=outcomes)
        model = fit_outcome(training, _without(held_out, outcome), surrogate, generator)
        for key, values in model.forecast(held_out).summary().items():
            if key not in columns:
                columns[key] = values.new_empty(len(rows))
            columns[key][fold::folds] = values
    return columns


def _without(rows: Tensor, outcome: Outcome) -> Outcome:
    readings = outcome.readings
    return replace(outcome, readings=readings.take(~torch.isin(readings.rows, rows)))
