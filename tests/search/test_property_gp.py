import gpytorch
import numpy as np
import pytest
import torch

from matexplore.search import PropertyGP


def sample(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4))
    y = 50 + 10 * x[:, 0] + 5 * np.sin(2 * x[:, 1]) + rng.normal(size=rows)
    return torch.from_numpy(x), torch.from_numpy(y)


def test_the_kernel_is_gpytorchs_matern_plus_linear_plus_constant():
    x, y = sample(30, 0)
    fitted = PropertyGP.fit(x, y).hyperparameters
    matern = gpytorch.kernels.MaternKernel(2.5, ard_num_dims=4).double()
    matern.lengthscale = fitted.vector[:4].exp()
    smooth, linear = fitted.vector[4:6].exp()
    expected = smooth * matern(x).to_dense() + linear * x @ x.T / 4 + 1
    torch.testing.assert_close(fitted.kernel(x, x), expected)
    torch.testing.assert_close(fitted.variance(x), expected.diagonal())


def test_predictions_are_accurate_and_their_intervals_cover():
    x, y = sample(2000, 1)
    mean, sd = PropertyGP.fit(*sample(120, 0)).predict(x)
    assert (mean - y).abs().mean() < 1.3  # the noise alone gives 0.8
    assert 0.84 < ((mean - y).abs() < 1.645 * sd).double().mean() < 0.96


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, -1e4)])
def test_predictions_follow_a_change_of_units(scale, shift):
    x, y = sample(40, 0)
    mean, sd = PropertyGP.fit(x[:30], y[:30]).predict(x[30:])
    moved = PropertyGP.fit(x[:30], scale * y[:30] + shift).predict(x[30:])
    restored = (moved[0] - shift) / scale, moved[1] / scale
    torch.testing.assert_close(restored, (mean, sd), rtol=1e-4, atol=0)


def test_a_value_with_a_wide_error_bar_counts_for_little():
    x, y = sample(40, 0)
    sd, truth = torch.zeros_like(y), float(y[0])
    y[0], sd[0] = truth + 30, 100
    assert abs(PropertyGP.fit(x, y, sd).predict(x[:1])[0] - truth) < 4
