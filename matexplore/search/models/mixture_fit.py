"""From readings, with their error bars, bounds and slips, to a warp and a mixture of GPs."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from matexplore.devices import threads_for
from matexplore.search.models.censoring import equivalent_values
from matexplore.search.models.fit import MOST_TO_FIT, KernelFit, Optimized, Sample, fit_kernels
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
_MOST_REMEMBERED = 32  # optimised kernels of one pool, which is enough for every outcome
_MOST_MIXTURES = 12  # of one search space, which is enough for every outcome too

_mixtures: WeakKeyDictionary[Prior, dict[object, tuple[Mixture, Warp]]] = WeakKeyDictionary()
_remembered: WeakKeyDictionary[Prior, dict[object, Optimized]] = WeakKeyDictionary()


def fit_mixture(prior: Prior, measured: Measurements, readings: Readings) -> tuple[Mixture, Warp]:
    """`measured` says where each of the readings was made."""
    if not prior.is_open:
        return _fitted(prior, measured, readings)
    # Its candidates are drawn in several rounds, each of which asks for the same fit.
    known = _mixtures.setdefault(prior, {})
    if (key := _key(measured, readings)) not in known:
        if len(known) >= _MOST_MIXTURES:
            known.clear()
        known[key] = _fitted(prior, measured, readings)
    return known[key]


def _fitted(prior: Prior, measured: Measurements, readings: Readings) -> tuple[Mixture, Warp]:
    sample, warps = _sample_of(measured, readings)
    with threads_for(min(len(measured.x), MOST_TO_FIT) ** 3):
        optimized = _optimized(prior, measured, readings)
        fit = fit_kernels(prior, sample, optimized)
    warp = warps[fit.warp]
    values = sample.warped[fit.warp]
    errors = sample.errors.expand_as(sample.warped)[fit.warp]
    if not readings.sides.any():
        return Mixture.conditioned(fit.kernels, fit.probabilities, measured, values, errors), warp

    def uncensored(fit: KernelFit) -> tuple[Tensor, Tensor]:
        ends = warp(readings.values).where(readings.sides != 0, values)
        return equivalent_values(fit.kernels.covariance(measured), ends, errors, readings.sides)

    # The kernels are chosen again, for what the likeliest of them makes of the bounds.
    likeliest = fit.probabilities.argmax()[None]
    equivalents, variances = uncensored(fit)
    sample = Sample(measured, equivalents[likeliest], variances[likeliest], values.new_zeros(1))
    fit = fit_kernels(prior, sample, optimized)
    return Mixture.conditioned(fit.kernels, fit.probabilities, measured, *uncensored(fit)), warp


def _sample_of(measured: Measurements, readings: Readings) -> tuple[Sample, list[Warp]]:
    guesses, errors = readings.first_guesses()
    warps, log_jacobians = candidate_warps(guesses, readings)
    warped = torch.stack([warp(guesses) for warp in warps])
    errors = errors[None]
    if readings.sds.any():
        errors = errors + torch.stack([warp.variances(guesses, readings.sds) for warp in warps])
    return Sample(measured, warped, errors, log_jacobians), warps


def _key(measured: Measurements, readings: Readings) -> object:
    fidelities = None if measured.fidelities is None else tuple(measured.fidelities.tolist())
    return readings.fingerprint(), fidelities, measured.cheaper_fidelities


def _optimized(prior: Prior, measured: Measurements, readings: Readings) -> Optimized | None:
    """For all but the last few readings, so that a loop can use it for several trials.

    It depends on those readings alone, and is the same whether it is remembered or not.
    """
    count = len(readings.rows)
    if count < (_FEWEST_IF_OPEN if prior.is_open else _FEWEST_TO_OPTIMIZE):
        return None
    earlier = slice(count - count % (_EVERY_IF_OPEN if prior.is_open else _OPTIMIZED_EVERY))
    measured = measured.take(earlier)
    readings = readings.take(earlier)
    key = _key(measured, readings)
    known = _remembered.setdefault(prior, {})
    if key not in known:
        if len(known) >= _MOST_REMEMBERED:
            known.clear()
        known[key] = optimized_kernel(prior, _sample_of(measured, readings)[0])
    return known[key]
