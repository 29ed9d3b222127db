"""From the series of a state's two chains to its averages and their error bars."""

from typing import Any

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.engine.sites import Labels
from matexplore.thermo.sampling.order import Order
from matexplore.thermo.sampling.statistics import inefficiency, mean_and_sd, settled_from

_FEWEST_INDEPENDENT = 10  # samples of each chain
_JUDGED = 16  # of the cold chain's last snapshots, for whether there is long-range order
_DISAGREEMENT = 4  # standard errors


def observed(
    order: Order,
    series: Floats,
    snapshots: Labels,
    beta: float,
    mu: Floats,
    thinning: int,
    potentials: Floats | None = None,
) -> dict[str, Any]:
    """series: (2, samples, 2 + species), from `Chains.run`; snapshots: (2, any, sites), evenly
    spaced. potentials: (2, 2) has each chain's grand potential with its error, if they are known.

    The first chain started hot and the second cold. If they disagree, so much goes into the errors.
    """
    size = len(order.sites)
    length = series.shape[1]
    grand = series[..., 0] - series[..., 2:] @ mu
    shares = series[..., 2:] / size
    watched = np.concatenate([grand[..., None] * beta / size, shares], axis=-1)
    start = max(length // 10, *(settled_from(own) for chain in watched for own in chain.T))
    grand = grand[:, start:]
    shares = shares[:, start:]
    kept = snapshots[:, start * snapshots.shape[1] // length :]

    def variance(values: Floats) -> Floats:
        return np.asarray(np.square(values - values.mean(1, keepdims=True)))

    columns = {"energy": series[:, start:, 0] / size}
    columns |= {name: shares[..., n] for n, name in enumerate(order.names)}
    columns["heat_capacity"] = variance(grand) * beta**2 / size
    varying = np.flatnonzero(np.ptp(shares, axis=(0, 1)))
    last = varying[-1] if len(varying) else -1
    columns["susceptibility"] = variance(shares[..., last]) * size * beta
    flat = kept.reshape(-1, size)
    by_snapshot = {"order": order.long_range(flat), **order.warren_cowley(flat)}
    columns |= {name: values.reshape(2, -1) for name, values in by_snapshot.items()}
    if potentials is not None:
        columns["free_energy"] = potentials[:, :1] + shares @ mu
        columns["entropy"] = (grand / size - potentials[:, :1]) * beta
    figures: dict[str, Any] = {}
    for name, values in columns.items():
        (hot, one), (cold, other) = (
            mean_and_sd(own) if np.isfinite(own).all() else (np.nan, np.nan) for own in values
        )
        figures[name] = (hot + cold) / 2
        figures[f"{name}_sd"] = max(np.hypot(one, other), abs(hot - cold) * _is_apart(values)) / 2
    if potentials is not None:
        error = np.hypot(*potentials[:, 1]) / 2
        figures["free_energy_sd"] = np.hypot(figures["free_energy_sd"], error)
        figures["entropy_sd"] = np.hypot(figures["entropy_sd"], error * beta)
    is_steady = start <= length // 2 and not any(
        map(_is_apart, np.moveaxis(watched[:, start:], -1, 0))
    )
    independent = min(
        len(own) / inefficiency(own) for chain in watched[:, start:] for own in chain.T
    )
    is_settled = bool(is_steady and independent >= _FEWEST_INDEPENDENT)
    figures["split"] = not len(varying) and any(order.is_split(chain) for chain in kept)
    figures["ordered"] = order.is_ordered(flat[-_JUDGED:])
    return figures | {"discarded_sweeps": start * thinning, "equilibrated": is_settled}


def stable_chain(potentials: Floats) -> int | None:
    """The chain whose grand potential is clearly the lower, if one's is. potentials: (2, 2)"""
    (hot, one), (cold, other) = potentials
    if abs(hot - cold) <= _DISAGREEMENT * np.hypot(one, other) + 1e-9 * abs(hot):
        return None
    return int(cold < hot)


def _is_apart(values: Floats) -> bool:
    if not np.isfinite(values).all():
        return False
    (hot, one), (cold, other) = map(mean_and_sd, values)
    return bool(abs(hot - cold) > _DISAGREEMENT * np.hypot(one, other) + 1e-5 * (1 + abs(hot)))
