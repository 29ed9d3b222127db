from dataclasses import replace

import gpytorch
import numpy as np
import pytest
import torch
from scipy.stats import multivariate_t

from matexplore.search.models.censoring import equivalent_values
from matexplore.search.models.default_gp import FittedGP
from matexplore.search.models.fit import Sample, log_evidence
from matexplore.search.models.kernels import Measurements
from matexplore.search.models.prior import with_every_correlation
from matexplore.search.models.readings import Readings
from matexplore.search.models.sparse_fit import log_gradients
from matexplore.search.space import Space

ALL = torch.arange(2000)


@pytest.fixture(scope="module")
def task():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4))
    y = 50 + 10 * x[:, 0] + 5 * np.sin(2 * x[:, 1]) + rng.normal(size=2000)
    return Space.of(torch.from_numpy(x)), torch.from_numpy(y)


def fit(space, y, **more):
    readings = replace(Readings.plain(torch.arange(len(y)), y), **more)
    return FittedGP.fit(space.x, space.prior, readings)


def test_the_kernel_is_gpytorchs_rational_quadratics_plus_a_trend(generator):
    columns = torch.randn(30, 9, generator=generator, dtype=torch.float64)
    space = Space.of(*columns.split([3, 2, 4], dim=1))
    kernels, x = space.prior.draws, space.x
    for member in range(3):
        expected = (x * kernels.slopes[member]) @ x.T + kernels.constant[member]
        parts = (part.split(kernels.widths, -1) for part in (x, kernels.weights[member]))
        for source, weights, share in zip(*parts, kernels.shares[member], strict=True):
            smooth = gpytorch.kernels.RQKernel(ard_num_dims=len(weights)).double()
            smooth.alpha = 1.0
            smooth.lengthscale = (2 * weights).rsqrt()
            expected += share * smooth(source).to_dense().detach()
        torch.testing.assert_close(kernels(x, x)[member], expected, rtol=1e-6, atol=1e-6)
        torch.testing.assert_close(kernels.variance(x)[member], expected.diagonal())


def test_the_evidence_of_each_lead_is_that_of_a_student_t_process(task):
    whole, y = task
    space = Space.of(whole.features[:, :2], predictions=whole.features[:, 2:])
    x = space.x[:12]
    values = (y[:24].view(2, 12) - 50) / 10
    kernels = space.prior.draws
    measured = Measurements(x, ALL[:12])
    slopes, log_chances = space.prior.lead_slopes
    found, _ = log_evidence(
        kernels, Sample(measured, values, 0 * values[:1], values.new_zeros(2)), slopes
    )
    exact = np.empty(found.shape)
    for guess, slope in enumerate(slopes):
        for n, matrix in enumerate((kernels.covariance(measured) + (x * slope) @ x.T).numpy()):
            scatter = matrix.diagonal().mean() - matrix.mean() + 1 / 144
            exact[n, guess] = multivariate_t(shape=matrix / scatter, df=1).logpdf(values.numpy())
    assert (len(slopes), float(log_chances.exp().sum())) == (7, pytest.approx(1))
    assert np.ptp(found.numpy() - exact) < 1e-7


@pytest.mark.parametrize("count", [20, 200])
def test_predictions_and_held_out_ones_are_those_of_dense_conditioning(task, count):
    space, y = task
    fitted = fit(space, y[:count])
    model = fitted.mixture
    new = space.x[500:1700]
    z = fitted.warp(y[:count])
    covariance = model.kernels.covariance(model.measured)
    cross = model.kernels(space.x[:count], new)
    solved = torch.linalg.solve(covariance, cross)
    means = z @ solved
    variances = model.kernels.variance(new) - (cross * solved).sum(1)
    mean = model.probabilities @ means
    expected = mean, model.probabilities @ (variances + means**2) - mean**2
    torch.testing.assert_close(model.moments(space.x, ALL[500:1700]), expected)
    first = covariance[:, 0, 1:] * torch.linalg.solve(covariance[:, 1:, 1:], z[1:, None])[..., 0]
    misses, _ = model.leave_one_out()
    torch.testing.assert_close(z[0] - misses[0], model.probabilities @ first.sum(1))


@pytest.mark.parametrize(("count", "error"), [(40, 2.6), (120, 1.6), (700, 0.95)])
def test_predictions_are_accurate_and_their_intervals_cover(task, count, error):
    space, y = task
    found = fit(space, y[:count]).forecast(ALL).summary()
    assert (found["mean"] - y)[count:].abs().mean() < error  # the noise alone gives 0.8
    assert 0.82 < ((found["low"] < y) & (y < found["high"]))[count:].double().mean() < 0.97


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, -1e4)])
def test_predictions_follow_a_change_of_units(task, scale, shift):
    space, y = task
    plain, moved = (fit(space, v).forecast(ALL) for v in (y[:30], scale * y[:30] + shift))
    for score in (-1, 0, 2):
        torch.testing.assert_close((moved.value(score) - shift) / scale, plain.value(score))


def test_a_value_with_a_wide_error_bar_counts_for_little(task):
    space, y = task
    wrong = y[:40].clone()
    sds = torch.zeros_like(y[:40])
    wrong[0] = y[0] + 30
    sds[0] = 100
    assert abs(fit(space, wrong, sds=sds).forecast(ALL).value()[0] - y[0]) < 4


def test_bounds_say_what_rejection_sampling_says(generator):
    x = torch.tensor([0.0, 0.4, 0.8, 1.2, 1.6, 1.0], dtype=torch.float64)
    prior = (-((x[:, None] - x) ** 2)).exp() + 0.05 * torch.eye(6)
    y = x.new_tensor([0.5, 0.2, 0.0, 0.3, 40.0])
    sides = x.new_tensor([0, -1, -1, 1, -1])
    (values,), (errors,) = equivalent_values(prior[None, :5, :5], y, 0 * y, sides)
    weights = torch.linalg.solve(prior[:5, :5] + errors.diag(), prior[5, :5])
    found = weights @ values, (prior[5, 5] - weights @ prior[5, :5]).sqrt()

    noise = torch.randn(2_000_000, 6, generator=generator, dtype=torch.float64)
    noise[:, 0] = y[0] / prior[0, 0].sqrt()
    drawn = noise @ torch.linalg.cholesky(prior).T
    kept = drawn[(sides[1:] * (drawn[:, 1:5] - y[1:]) > 0).all(1), 5]
    torch.testing.assert_close(found, (kept.mean(), kept.std()), atol=0.01, rtol=0)


@pytest.fixture
def two_fidelities(generator):
    """Twelve measurements of eight candidates, and kernels on two sources."""
    columns = torch.randn(8, 5, generator=generator, dtype=torch.float64)
    space = Space.of(columns[:, :3], descriptors=columns[:, 3:])
    rows = torch.tensor([0, 1, 2, 3, 0, 1, 2, 3, 4, 5, 6, 7])
    measured = Measurements(space.x[rows], rows, (ALL[:12] >= 4).long(), cheaper_fidelities=1)
    return with_every_correlation(space.prior.draws.take(slice(1)), 1), measured, space.x


def test_two_fidelities_have_the_kronecker_covariance_of_coregionalisation(two_fidelities):
    kernels, measured, x = two_fidelities
    kernel = kernels.take(slice(5, 6))
    correlation = float(kernel.correlations[0, 1])
    constant = kernel.constant[0]
    own = (kernel(x, x)[0] - constant + kernel.noise * torch.eye(8)).contiguous()
    whole = torch.kron(x.new_tensor([[1, correlation], [correlation, 1]]), own)
    whole += constant * torch.kron(torch.eye(2), torch.ones(8, 8))
    places = 8 * measured.fidelities + measured.rows
    assert 0 < correlation < 1
    torch.testing.assert_close(kernel.covariance(measured)[0], whole[places][:, places])
    torch.testing.assert_close(kernel.cross(measured, x, ALL[:8])[0], whole[places, :8])


@pytest.mark.parametrize("has_fidelities", [False, True])
def test_the_hand_written_gradients_are_those_of_autograd(two_fidelities, has_fidelities):
    kernels, measured, _ = two_fidelities
    if not has_fidelities:
        measured = Measurements(measured.x[4:], measured.rows[4:])
    kernel = kernels.take(slice(5, 6))
    names = ("weights", "slopes", "shares", "noise")
    logs = {name: getattr(kernel, name).log().requires_grad_() for name in names}
    moved = replace(kernel, **{name: log.exp() for name, log in logs.items()})
    pull = (measured.x @ measured.x.T).cos()
    expected = torch.autograd.grad((pull * moved.covariance(measured)).sum(), list(logs.values()))
    for found, truth in zip(log_gradients(kernel, measured, pull), expected, strict=True):
        torch.testing.assert_close(found, truth.flatten())


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_the_two_inputs_of_forty_that_matter(seed):
    rng = np.random.default_rng(seed)
    x = torch.from_numpy(rng.random((600, 40)))
    one, other = x[:, rng.choice(40, 2, replace=False)].T
    y = (4 * one).sin() + one * other**2
    found = fit(Space.of(x), y[:80]).forecast(ALL[80:600]).value()
    assert (found - y[80:]).square().mean().sqrt() < 0.1 * y.std()


def test_a_remembered_kernel_changes_nothing(task):
    space, _ = task
    exact = space.features[:, 0].sin()
    fit(space, exact[:51])
    fresh = Space.of(space.features)
    again, anew = (fit(one, exact[:57]).forecast(ALL).mean for one in (space, fresh))
    torch.testing.assert_close(again, anew)
