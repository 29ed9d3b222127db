"""The top of a miscibility gap: where Binder's cumulant of the composition has Ising's value.

Chains from both sides of the gap run at one temperature and field. Their samples are reweighted to
the field at which the composition varies most, and to the temperature at which it then has that
cumulant. The next chains run there.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.diagram.boundaries import Boundary
from matexplore.thermo.engine.vectors import LANES
from matexplore.thermo.free_energies.sampler import Batch, Effort, Run, Sampler

# For a periodic cube and square (Hasenbusch 2010; Kamieniarz and Blöte 1993).
_BINDER = {3: 0.4655, 2: 0.6107}
_MOST_SITES = 500  # in a larger cell the chains do not cross between the sides often enough
_SMALLER = 3  # times fewer sites are in the cell whose result shows the error of size
_MOST_STEPS = 12
_REPEATS = 3  # estimates at the point itself, whose spread is its error
_SAMPLES = 50  # of each chain
_TRUST = 1.5  # reweighting moves a mean by up to so many standard deviations
_LONGEST_STEP = 0.1  # of 1 / kT


@dataclass(frozen=True)
class Estimate:
    """Of a critical point, or of a state on the way to it. `mu` is the field times kT."""

    beta: float
    mu: float
    x: float
    is_critical: bool = False


def critical_point(
    sampler: Sampler, tie: Boundary, beta: float, least_beta: float
) -> tuple[Estimate, float] | None:
    """With the error of its beta. `tie` is the gap's highest tie line, which is at `beta`.

    None if the gap does not close before `least_beta`.
    """
    if sampler.cells.dimensions not in _BINDER or tie.field is None:
        return None
    low, high = tie.states
    # By Clausius and Clapeyron, the field changes with beta as the energy does with x.
    slope = (high.grand_energy - low.grand_energy) / (high.x - low.x)[0]
    first = (beta + least_beta) / 2
    field = (tie.field[0] * first + slope * (first - beta)) / beta
    start = Estimate(beta=first, mu=field / first, x=float(tie.x.mean()))

    survey, longer = sampler.efforts[:2]
    effort = replace(longer, sites=min(survey.sites, _MOST_SITES))
    found = _estimates(sampler, tie, start, effort, limits=(least_beta / 1.05, beta * 1.05))
    if len(found) < _REPEATS:
        return None
    effort = replace(effort, sites=effort.sites // _SMALLER)
    smaller = _estimates(sampler, tie, found[-1], effort, limits=(0, np.inf))
    betas = [estimate.beta for estimate in found]
    from_size = np.mean([own.beta for own in smaller or found[:1]]) - np.mean(betas)
    error = np.hypot(np.std(betas, ddof=1) / np.sqrt(len(betas)), from_size)
    x = np.mean([estimate.x for estimate in found])
    return replace(found[-1], beta=float(np.mean(betas)), x=float(x)), float(error)


def _estimates(
    sampler: Sampler, tie: Boundary, now: Estimate, effort: Effort, limits: tuple[float, float]
) -> list[Estimate]:
    found: list[Estimate] = []
    for _ in range(_MOST_STEPS):
        field = np.array([now.beta * now.mu])
        runs = [Run(side.occupations, now.beta, field, level=0) for side in tie.states]
        batch = sampler.batch(runs * (LANES // 2), effort)
        (samples,) = sampler.done(_samples, [batch])
        size = len(batch.cell.system.sites)
        now = _next(now, np.array(samples), size, goal=_BINDER[sampler.cells.dimensions])
        found += [now] if now.is_critical else []
        if len(found) == _REPEATS or not limits[0] < now.beta < limits[1]:
            break
    return found


def _samples(batch: Batch) -> list[list[float]]:
    """(any, 2): x and the grand energy."""
    chains = batch.started(np.random.default_rng(batch.seed))
    series = batch.sampled(chains, batch.sweeps)[:, batch.sweeps // 3 :]
    return list(series[:, :: max(series.shape[1] // _SAMPLES, 1)].reshape(-1, 2).tolist())


def _next(now: Estimate, samples: Floats, sites: int, goal: float) -> Estimate:
    x, grand_energies = samples.T
    tilt = np.polyfit(x, grand_energies, 1)[0]
    heats = sites * (grand_energies - tilt * x)  # what does not merely follow x
    reach = min(_TRUST / max(heats.std(), 1e-9), _LONGEST_STEP)
    coolings = np.linspace(-reach, reach, 15)
    shifts = np.linspace(-2, 2, 41) * _TRUST / max(sites * x.std(), 1)

    rows = []
    for cooling in coolings:
        weights = softmax(np.outer(shifts, sites * x) - cooling * heats, axis=1)
        means = weights @ x
        squares = np.square(x - means[:, None])
        variances = (weights * squares).sum(1).clip(min=1e-18)
        best = variances.argmax()
        binder = 1 - weights[best] @ squares[best] ** 2 / (3 * variances[best] ** 2)
        rows.append([binder, cooling, shifts[best], means[best]])
    binders, *columns = np.transpose(rows)
    binders = np.maximum.accumulate(binders)
    cooling, shift, mean = (float(np.interp(goal, binders, column)) for column in columns)
    beta = now.beta * (1 + cooling)
    field = beta * now.mu + cooling * tilt + shift
    is_near = abs(cooling) < reach / 2 and abs(shift) < shifts[-1] / 2
    return Estimate(beta=beta, mu=field / beta, x=mean, is_critical=bool(is_near))
