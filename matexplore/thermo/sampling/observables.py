"""From the series of a state's two chains to its averages and their error bars.

An array's first axis is by chain: the one that started hot, and the one that started cold.
"""

from typing import Any

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.engine.series import COUNTS, ENERGY
from matexplore.thermo.engine.sites import Labels
from matexplore.thermo.sampling.order import Order
from matexplore.thermo.sampling.replica_exchange import COLD, HOT, Trace
from matexplore.thermo.sampling.statistics import inefficiency, mean_and_sd, settled_from

_FEWEST_INDEPENDENT = 10  # samples of each chain
_JUDGED = 16  # of the cold chain's last snapshots, for whether there is long-range order
_DISAGREEMENT = 4  # standard errors


def observed(
    order: Order, trace: Trace, beta: float, mu: Floats, potentials: Floats | None = None
) -> dict[str, Any]:
    """A state's row of the table, from the `trace` of its two chains.

    potentials: (2, 2) has each chain's grand potential and its error, if they are known. With N
    sites, a share x and the grand energy H = E - mu @ counts, the figures of one site are

        heat capacity = beta^2 var(H) / N        free energy = grand potential + mu @ shares
        susceptibility = beta N var(x)           entropy = beta (H / N - grand potential)
    """
    size = len(order.sites)
    length = trace.series.shape[1]
    grand_energies = trace.series[..., ENERGY] - trace.series[..., COUNTS] @ mu
    shares = trace.series[..., COUNTS] / size
    watched = np.concatenate([grand_energies[..., None] * beta / size, shares], axis=-1)

    start = _first_settled_sample(watched)
    grand_energies = grand_energies[:, start:]
    shares = shares[:, start:]
    first_snapshot = start * trace.snapshots.shape[1] // length
    snapshots = trace.snapshots[:, first_snapshot:]

    varying_species = np.flatnonzero(np.ptp(shares, axis=(0, 1)))
    is_canonical = len(varying_species) == 0
    last_varying = -1 if is_canonical else varying_species[-1]
    samples = {"energy": trace.series[:, start:, ENERGY] / size}
    samples |= {name: shares[..., number] for number, name in enumerate(order.names)}
    samples["heat_capacity"] = _squared_deviations(grand_energies) * beta**2 / size
    samples["susceptibility"] = _squared_deviations(shares[..., last_varying]) * size * beta
    samples |= _order_parameters(order, snapshots)
    if potentials is not None:
        samples["free_energy"] = potentials[:, :1] + shares @ mu
        samples["entropy"] = (grand_energies / size - potentials[:, :1]) * beta

    row: dict[str, Any] = {}
    for name, values in samples.items():
        row[name], row[f"{name}_sd"] = _pooled_mean_and_sd(values)
    if potentials is not None:
        error = np.hypot(potentials[HOT, 1], potentials[COLD, 1]) / 2
        row["free_energy_sd"] = np.hypot(row["free_energy_sd"], error)
        row["entropy_sd"] = np.hypot(row["entropy_sd"], error * beta)
    row["split"] = is_canonical and any(order.is_split(chain) for chain in snapshots)
    row["ordered"] = order.is_ordered(snapshots.reshape(-1, size)[-_JUDGED:])
    row["discarded_sweeps"] = start * trace.sweeps_per_sample
    row["equilibrated"] = start <= length // 2 and _is_well_sampled(watched[:, start:])
    return row


def stable_chain(potentials: Floats) -> int | None:
    """The chain whose grand potential is clearly the lower, if one's is.

    potentials: (2, 2) has each chain's, and its error.
    """
    hot, hot_sd = potentials[HOT]
    cold, cold_sd = potentials[COLD]
    if abs(hot - cold) <= _DISAGREEMENT * np.hypot(hot_sd, cold_sd) + 1e-9 * abs(hot):
        return None
    return COLD if cold < hot else HOT


def _first_settled_sample(watched: Floats) -> int:
    """Where all of watched: (2, samples, quantities) have settled; at least a tenth of the way."""
    starts = [settled_from(series) for chain in watched for series in chain.T]
    return max(watched.shape[1] // 10, max(starts))


def _is_well_sampled(watched: Floats) -> bool:
    """Whether the chains agree on each quantity, and have enough independent samples of it."""
    for quantity in np.moveaxis(watched, -1, 0):
        independent = min(len(series) / inefficiency(series) for series in quantity)
        if _chains_disagree(quantity) or independent < _FEWEST_INDEPENDENT:
            return False
    return True


def _squared_deviations(values: Floats) -> Floats:
    """(2, samples): from each chain's own mean, so that their mean is its variance."""
    return np.asarray(np.square(values - values.mean(1, keepdims=True)))


def _order_parameters(order: Order, snapshots: Labels) -> dict[str, Floats]:
    """The long-range order and the Warren-Cowley parameters, each as (2, snapshots)."""
    labels = snapshots.reshape(-1, len(order.sites))
    parameters = {"order": order.long_range(labels)} | order.warren_cowley(labels)
    return {name: values.reshape(2, -1) for name, values in parameters.items()}


def _pooled_mean_and_sd(values: Floats) -> tuple[float, float]:
    """The mean of two chains. If they disagree, its error is at least half their difference."""
    if not np.isfinite(values).all():
        return np.nan, np.nan
    hot, hot_sd = mean_and_sd(values[HOT])
    cold, cold_sd = mean_and_sd(values[COLD])
    spread = np.hypot(hot_sd, cold_sd)
    if _chains_disagree(values):
        spread = max(spread, abs(hot - cold))
    return (hot + cold) / 2, spread / 2


def _chains_disagree(values: Floats) -> bool:
    if not np.isfinite(values).all():
        return False
    hot, hot_sd = mean_and_sd(values[HOT])
    cold, cold_sd = mean_and_sd(values[COLD])
    allowed = _DISAGREEMENT * np.hypot(hot_sd, cold_sd) + 1e-5 * (1 + abs(hot))
    return bool(abs(hot - cold) > allowed)
