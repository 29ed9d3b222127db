"""From readings, with their error bars, bounds and slips, to a warp and a mixture of GPs."""

from weakref import WeakKeyDictionary

import torch

from matexplore.devices import threads_for
from matexplore.search.models.censoring import equivalent_values
from matexplore.search.models.fit import MOST_TO_FIT, Optimized, Sample, fit_kernels
from matexplore.search.models.kernels import Measurements
from matexplore.search.models.mixture import Mixture
from matexplore.search.models.prior import Prior
from matexplore.search.models.readings import Readings
from matexplore.search.models.sparse_fit import optimized_kernel
from matexplore.search.models.warps import Warp, candidate_warps

_FEWEST_TO_OPTIMIZE = 40  # values; fewer cannot single out a few inputs among many
_OPTIMIZED_EVERY = 10  # values; it takes thrice as long as all the rest, and changes slowly
# Closing in on an optimum needs sharper hyperparameters than ranking a pool does.
_FEWEST_IF_OPEN = 12
_EVERY_IF_OPEN = 3
_MOST_CACHED_KERNELS = 32  # optimised kernels of one pool, which is enough for every outcome
_MOST_CACHED_MIXTURES = 12  # of one search space, which is enough for every outcome too

_cached_mixtures: WeakKeyDictionary[Prior, dict[object, tuple[Mixture, Warp]]] = WeakKeyDictionary()
_cached_kernels: WeakKeyDictionary[Prior, dict[object, Optimized]] = WeakKeyDictionary()


def fit_mixture(prior: Prior, measured: Measurements, readings: Readings) -> tuple[Mixture, Warp]:
    """Fit a mixture of GPs and its warp. `measured` says where each of the readings was made."""
    if not prior.is_open:
        return _fitted(prior, measured, readings)
    # A search space's candidates are drawn in several rounds, each of which asks for the same fit.
    cache = _cached_mixtures.setdefault(prior, {})
    key = _cache_key(measured, readings)
    if key not in cache:
        if len(cache) >= _MOST_CACHED_MIXTURES:
            cache.clear()
        cache[key] = _fitted(prior, measured, readings)
    return cache[key]


def _fitted(prior: Prior, measured: Measurements, readings: Readings) -> tuple[Mixture, Warp]:
    sample, warps = _sample_of(measured, readings)
    with threads_for(min(len(measured.x), MOST_TO_FIT) ** 3):
        optimized = _optimized(prior, measured, readings)
        fit = fit_kernels(prior, sample, optimized)
    warp = warps[fit.warp]
    values = sample.warped[fit.warp]
    errors = sample.errors.expand_as(sample.warped)[fit.warp]

    if readings.sides.any():
        # The kernels are chosen again, for what the likeliest of them makes of the bounds.
        ends = torch.where(readings.is_bound, warp(readings.values), values)
        equivalents, variances = equivalent_values(
            fit.kernels.covariance(measured), y=ends, errors=errors, sides=readings.sides
        )
        likeliest = fit.probabilities.argmax()[None]
        sample = Sample(
            measured,
            warped=equivalents[likeliest],
            errors=variances[likeliest],
            log_jacobians=values.new_zeros(1),
        )
        fit = fit_kernels(prior, sample, optimized)
        values, errors = equivalent_values(
            fit.kernels.covariance(measured), y=ends, errors=errors, sides=readings.sides
        )
    mixture = Mixture.conditioned(
        fit.kernels, fit.probabilities, measured, values=values, errors=errors
    )
    return mixture, warp


def _sample_of(measured: Measurements, readings: Readings) -> tuple[Sample, list[Warp]]:
    """The readings under each warp that is worth trying, and those warps."""
    guesses, errors = readings.first_guesses()
    warps, log_jacobians = candidate_warps(guesses, readings)
    warped = torch.stack([warp(guesses) for warp in warps])
    errors = errors[None]
    if readings.sds.any():
        errors = errors + torch.stack([warp.variances(guesses, readings.sds) for warp in warps])
    return Sample(measured, warped, errors, log_jacobians), warps


def _cache_key(measured: Measurements, readings: Readings) -> object:
    fidelities = None if measured.fidelities is None else tuple(measured.fidelities.tolist())
    return readings.fingerprint(), fidelities, measured.cheaper_fidelities


def _optimized(prior: Prior, measured: Measurements, readings: Readings) -> Optimized | None:
    """The kernel optimised for all but the last few readings, or None if there are too few.

    A loop can thus use it for several trials. It depends on those readings alone, and is the same
    whether it is cached or not.
    """
    count = len(readings.rows)
    fewest = _FEWEST_IF_OPEN if prior.is_open else _FEWEST_TO_OPTIMIZE
    interval = _EVERY_IF_OPEN if prior.is_open else _OPTIMIZED_EVERY
    if count < fewest:
        return None
    earlier = slice(count - count % interval)
    measured = measured.take(earlier)
    readings = readings.take(earlier)
    key = _cache_key(measured, readings)
    cache = _cached_kernels.setdefault(prior, {})
    if key not in cache:
        if len(cache) >= _MOST_CACHED_KERNELS:
            cache.clear()
        sample, _ = _sample_of(measured, readings)
        cache[key] = optimized_kernel(prior, sample)
    return cache[key]
