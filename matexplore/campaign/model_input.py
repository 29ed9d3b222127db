"""A campaign's observations of one property, as one reading for each candidate."""

import math
from collections import defaultdict
from statistics import median

import torch

from matexplore.campaign.state import State
from matexplore.campaign.store.ledger import Observation
from matexplore.pool.replicates import Result
from matexplore.search.models.readings import Readings

_SIDES = {"": 0.0, ">": 1.0, "<": -1.0}


def readings_of(state: State, number: int, device: torch.device) -> Readings:
    results, replicates = state.results(number), defaultdict(list)
    for entry in state.measured(number):
        if not entry.bound:
            replicates[entry.row].append(entry)
    table = [_reading(result, replicates[row]) for row, result in results.items()]
    numbers = torch.tensor(table, dtype=torch.float64, device=device)
    values, sds, scatters, sides = numbers.view(-1, 4).T.contiguous()
    doubted = _doubted(state, number)
    return Readings(
        torch.tensor(list(results), dtype=torch.long, device=device),
        values,
        sds,
        scatters,
        sides,
        torch.tensor([row in doubted for row in results], dtype=torch.bool, device=device),
        state.scale(number),
        state.expected(number),
        _direction(state, number) if table and number in state.goals else 0,
    )


def _reading(result: Result, entries: list[Observation]) -> tuple[float, float, float, float]:
    """The value, its known error, the scatter of its replicates and its side."""
    if len(entries) == 1:
        return result.value, entries[0].sd or 0.0, 0.0, 0.0
    if not entries:
        if math.isfinite(width := result.high - result.low):  # bounded on both sides
            return result.low + width / 2, width / math.sqrt(12), 0.0, 0.0
        return result.value, 0.0, 0.0, _SIDES[result.bound]
    values, stated = [entry.value or 0.0 for entry in entries], [e.sd for e in entries if e.sd]
    # A replicate without an error bar is taken to be as good as the usual one.
    sds = [entry.sd or (median(stated) if stated else 1.0) for entry in entries]
    weights = [(min(sds) / sd) ** 2 for sd in sds]
    mean = math.fsum(map(float.__mul__, weights, values)) / sum(weights)
    misfit = math.fsum(w * (value - mean) ** 2 for w, value in zip(weights, values, strict=True))
    scatter = math.sqrt(misfit / (len(values) - 1))
    return mean, max(scatter, min(stated, default=0.0)) / math.sqrt(sum(weights)), scatter, 0.0


def _direction(state: State, number: int) -> int:
    if (goal := state.goals[number]).aim is None:  # its best values may lie on either side
        return 0
    usual = median(result.value for result in state.results(number).values())
    low, high = goal.better_than(goal.loss(usual))
    return 1 if high - usual > usual - low else -1


def _doubted(state: State, number: int) -> set[int]:
    """The rows with a far value, but for any that is closer to the goal than the usual value."""
    far = state.far_out_of(number)
    if far and (goal := state.goals.get(number)):
        usual = median(goal.loss(result.value) for result in state.results(number).values())
        far = [entry for entry in far if goal.loss(entry.value or 0.0) > usual]
    return {entry.row for entry in far}
