"""How far a campaign has come after each trial, and how far random search would have."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata

from matexplore import draws
from matexplore.campaign.backtest_scores import expected_best
from matexplore.campaign.state import State
from matexplore.search.goals import best_so_far
from matexplore.search.models.scales import LOG
from matexplore.search.outcome_models import Models
from matexplore.search.pareto import hypervolume, thinned_front

Array = NDArray[np.float64]

_MOST_SAMPLED = 100_000  # candidates, from which the course of random search is worked out
_MOST_VOLUMES = 60  # each takes up to a few milliseconds


class Progress(NamedTuple):
    """The curves of a progress plot."""

    found: Array  # (trials,): the campaign's own
    random: Array | None  # (trials,): that of random search, if it is known
    label: str  # what the curves hold
    is_log: bool


def progress_of(state: State, models: Models) -> Progress | None:
    """Return the campaign's progress after each trial; None until a trial keeps the limits."""
    suggested = {entry.row for entry in state.suggestions}
    # The results that came before the first suggested one were known at the start.
    first = next((place for place, row in enumerate(state.done) if row in suggested), 0)
    trials = state.done[first:]
    confirmed = set(state.confirmed)
    if confirmed.isdisjoint(trials):
        return None
    if len(state.goals) > 1:
        return _hypervolume_progress(state, first)
    goal = state.goal
    losses = _plausible_losses(state, models)
    typical = np.arange(len(losses))[models.problem.typical]
    available = np.intersect1d(np.flatnonzero(state.available()), typical)
    offered = np.union1d(available, trials)
    losses[trials] = [state.losses[row][0] if row in confirmed else np.inf for row in trials]
    is_hit = np.isin(trials, state.hits if goal.counts_hits else [])
    if is_hit.any():
        expected = (losses[offered] == 0).mean() * np.arange(1.0, len(trials) + 1)
        return Progress(is_hit.cumsum(dtype=float), expected, "found in the window", is_log=False)

    sample = losses[offered]
    worst_finite = sample[np.isfinite(sample)].max()
    stride = len(sample) // _MOST_SAMPLED + 1
    sample = sample.clip(max=worst_finite)[::stride]
    is_log = state.scale() == LOG and goal.aim is not None
    # The mean would follow the model's rarest guesses where those span decades.
    random = _median_best(sample, len(trials)) if is_log else expected_best(sample, len(trials))
    found = best_so_far(goal, losses[trials])
    found = np.where(np.isfinite(found), found, np.nan)
    return Progress(found, goal.score(random), f"{state.name()}: {goal.score_name}", is_log)


def _hypervolume_progress(state: State, first: int) -> Progress:
    """Return the hypervolume after each candidate from the `first`, as a share of today's.

    Each goal counts by its ranks among the results, so that no unit or scale outweighs another.
    """
    confirmed = set(state.confirmed)
    counts = np.cumsum([row in confirmed for row in state.done])[first:]
    losses = np.array([state.losses[row] for row in state.done if row in confirmed])
    ranks = rankdata(-losses, axis=0)
    reference = np.zeros(ranks.shape[1])
    volumes = np.zeros(len(counts))
    # A long campaign's curve is worked out at only some of its trials.
    for place in np.unique(np.linspace(0, len(counts) - 1, _MOST_VOLUMES).astype(int)):
        volumes[place:] = hypervolume(thinned_front(ranks[: counts[place]]), reference)
    rising = np.maximum.accumulate(volumes)  # a large front is thinned, and its volume is rough
    return Progress(rising / rising[-1], None, "share of today's hypervolume", is_log=False)


def _plausible_losses(state: State, models: Models) -> Array:
    """Return a loss drawn from each candidate's forecast; infinite if probably not feasible."""
    prediction = models.predict(torch.arange(len(models.inputs), device=models.inputs.device))
    generator = torch.Generator("cpu").manual_seed(0)
    scores = draws.normal(prediction.chance.shape, prediction.chance, generator)
    losses = state.goal.losses(prediction.forecasts[state.name()].value(scores))
    return losses.masked_fill(prediction.feasibility < 0.5, torch.inf).cpu().numpy()


def _median_best(losses: Array, trials: int) -> Array:
    """Return the median of the least of n = 1, ..., `trials` losses drawn at random.

    It is the losses' quantile q at which (1 - q)^n = 1/2.
    """
    return np.quantile(losses, 1 - 0.5 ** (1 / np.arange(1, trials + 1)))
