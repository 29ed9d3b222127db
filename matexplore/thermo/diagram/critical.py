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
_LEEWAY = 1.05  # the factor by which a step's beta may lie outside the range that is searched


@dataclass(frozen=True)
class Estimate:
    """A critical point, or a state on the way to it. `mu` is the field times kT."""

    beta: float
    mu: float
    x: float
    is_critical: bool = False


def critical_point(
    sampler: Sampler, tie: Boundary, beta: float, least_beta: float
) -> tuple[Estimate, float] | None:
    """The top of a gap, and the error of its beta; None if the gap stays open to `least_beta`.

    `tie` is the gap's highest tie line, which is at `beta`.
    """
    if sampler.cells.dimensions not in _BINDER or tie.field is None:
        return None
    low, high = tie.states
    # By Clausius and Clapeyron, the field changes with beta as the energy does with x.
    slope = (high.grand_energy - low.grand_energy) / (high.x - low.x)[0]
    start_beta = (beta + least_beta) / 2
    field = (tie.field[0] * start_beta + slope * (start_beta - beta)) / beta
    start = Estimate(beta=start_beta, mu=field / start_beta, x=float(tie.x.mean()))

    survey, longer = sampler.efforts[:2]
    effort = replace(longer, sites=min(survey.sites, _MOST_SITES))
    limits = least_beta / _LEEWAY, beta * _LEEWAY
    estimates = _estimates(sampler, tie, start, effort, limits=limits)
    if len(estimates) < _REPEATS:
        return None
    effort = replace(effort, sites=effort.sites // _SMALLER)
    smaller = _estimates(sampler, tie, estimates[-1], effort, limits=(0, np.inf))
    betas = [estimate.beta for estimate in estimates]
    compared = smaller or estimates[:1]
    from_size = np.mean([estimate.beta for estimate in compared]) - np.mean(betas)
    error = np.hypot(np.std(betas, ddof=1) / np.sqrt(len(betas)), from_size)
    x = np.mean([estimate.x for estimate in estimates])
    return replace(estimates[-1], beta=float(np.mean(betas)), x=float(x)), float(error)


def _estimates(
    sampler: Sampler, tie: Boundary, current: Estimate, effort: Effort, limits: tuple[float, float]
) -> list[Estimate]:
    """Step toward the critical point while beta keeps within `limits`; return the steps at it."""
    least_beta, most_beta = limits
    estimates: list[Estimate] = []
    for _ in range(_MOST_STEPS):
        field = np.array([current.beta * current.mu])
        runs = [Run(side.occupations, current.beta, field, level=0) for side in tie.states]
        batch = sampler.batch(runs * (LANES // 2), effort)
        (samples,) = sampler.done(_samples, [batch])
        size = len(batch.cell.system.sites)
        current = _reweighted(
            current, np.array(samples), size, goal=_BINDER[sampler.cells.dimensions]
        )
        if current.is_critical:
            estimates.append(current)
        if len(estimates) == _REPEATS or not least_beta < current.beta < most_beta:
            break
    return estimates


def _samples(batch: Batch) -> list[list[float]]:
    """(any, 2): x and the grand energy, from all chains once they have settled."""
    chains = batch.started(np.random.default_rng(batch.seed))
    series = batch.sampled(chains, batch.sweeps)[:, batch.sweeps // 3 :]
    stride = max(series.shape[1] // _SAMPLES, 1)
    return list(series[:, ::stride].reshape(-1, 2).tolist())


def _reweighted(current: Estimate, samples: Floats, sites: int, goal: float) -> Estimate:
    """The nearby state at which Binder's cumulant, 1 - <dx^4> / (3 <dx^2>^2), is `goal`."""
    x, grand_energies = samples.T
    tilt = np.polyfit(x, grand_energies, 1)[0]
    heats = sites * (grand_energies - tilt * x)  # what does not merely follow x
    reach = min(_TRUST / max(heats.std(), 1e-9), _LONGEST_STEP)
    coolings = np.linspace(-reach, reach, 15)  # relative changes of beta
    shifts = np.linspace(-2, 2, 41) * _TRUST / max(sites * x.std(), 1)  # of the field

    rows = []
    for cooling in coolings:
        weights = softmax(np.outer(shifts, sites * x) - cooling * heats, axis=1)
        means = weights @ x
        squares = np.square(x - means[:, None])
        variances = (weights * squares).sum(1).clip(min=1e-18)
        best = variances.argmax()
        binder = 1 - weights[best] @ squares[best] ** 2 / (3 * variances[best] ** 2)
        rows.append([binder, cooling, shifts[best], means[best]])
    binders, _, best_shifts, best_means = np.transpose(rows)
    binders = np.maximum.accumulate(binders)
    cooling = float(np.interp(goal, binders, coolings))
    shift = float(np.interp(goal, binders, best_shifts))
    mean = float(np.interp(goal, binders, best_means))
    beta = current.beta * (1 + cooling)
    field = beta * current.mu + cooling * tilt + shift
    is_near = abs(cooling) < reach / 2 and abs(shift) < shifts[-1] / 2
    return Estimate(beta=beta, mu=field / beta, x=mean, is_critical=bool(is_near))
