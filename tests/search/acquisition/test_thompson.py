from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from matexplore.errors import ConvergenceError
from matexplore.search import dense_covariance
from matexplore.search.acquisition import thompson
from matexplore.search.acquisition.ciq import ciq_root_matmul
from matexplore.search.acquisition.quadrature import nodes, sqrt_matmul
from matexplore.search.models.posterior import RBFPosterior


def posterior_of(candidates, spread, seed=0, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    points = spread * torch.randn(candidates + 30, 4, generator=generator, dtype=torch.float64)
    points = points.to(device)
    noise = torch.full_like(points[:30, 0], 0.2)
    return RBFPosterior(points[30:], points[:30], points[:30, 0].sin(), noise, 1.7, 0.1)


def error_of_ciq(posterior, exact=None, **settings):
    """Feeding in the identity gives the root itself, so no sampling error enters."""
    exact = dense_covariance(posterior) if exact is None else exact
    root = ciq_root_matmul(posterior, torch.eye(len(exact)).to(exact), **settings)
    return float((root.T @ root - exact).norm() / exact.norm())


@pytest.mark.parametrize("ratio", [1, 1e-3, 1e-12])
def test_the_quadrature_rule_gives_inverse_square_roots(ratio):
    shifts, weights = nodes(5 * ratio, 5)
    x = np.geomspace(5 * ratio, 5, 200)
    assert np.allclose((weights / (x[:, None] + shifts)).sum(1) * x**0.5, 1, atol=2e-5, rtol=0)


@given(seed=st.integers(0, 1000), digits=st.integers(0, 6), accuracy=st.integers(1, 4))
def test_the_root_is_within_its_tolerance_of_the_eigendecomposition(seed, digits, accuracy):
    drawn = torch.from_numpy(np.random.default_rng(seed).normal(size=(42, 40)))
    basis = torch.linalg.qr(drawn[:40]).Q
    rhs = drawn[40:]
    spectrum = torch.logspace(-digits, 0, 40, dtype=torch.float64)
    matrix = basis * spectrum @ basis.T
    tolerance = rhs.new_full((2,), 10.0**-accuracy)
    found = sqrt_matmul(lambda rows: rows @ matrix, rhs, (10.0**-digits, 1), tolerance, 2000)
    assert ((found - rhs @ basis * spectrum.sqrt() @ basis.T).norm(dim=-1) <= tolerance).all()


def test_ciq_has_the_covariance_of_botorchs_exact_posterior(alebo):
    model, x = alebo
    exact = model.posterior(x).distribution.covariance_matrix.detach()
    assert error_of_ciq(model.joint_posterior(x), exact) < 3e-3


@pytest.mark.parametrize("spread", [0.02, 0.7, 30])
@pytest.mark.parametrize(
    "settings", [{}, {"rank": 0}, {"cache_bytes": 0}, {"rank": 0, "cache_bytes": 50_000}], ids=str
)
def test_ciq_is_accurate_from_nearly_singular_to_nearly_diagonal(spread, settings):
    assert error_of_ciq(posterior_of(300, spread), **settings) < 3e-3


@pytest.mark.parametrize("candidates", [1, 2, 9, 100])
def test_ciq_copes_with_few_and_with_identical_candidates(candidates):
    posterior = posterior_of(candidates, 1)
    assert error_of_ciq(posterior) < 3e-3
    assert error_of_ciq(replace(posterior, points=posterior.points * 0)) < 3e-3


def test_ciq_raises_when_it_does_not_converge():
    with pytest.raises(ConvergenceError, match="did not converge"):
        error_of_ciq(posterior_of(300, 0.7), max_iterations=2)


@pytest.mark.parametrize("name", ["ciq", "pathwise"])
def test_no_tensor_holds_more_than_a_few_hundred_numbers_a_candidate(name, generator):
    sizes = []

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Watch():
        thompson.BY_NAME[name](posterior_of(8000, 0.1), 1, generator)
    assert 8000 < max(sizes) < 900 * 8000


@pytest.mark.parametrize("name", thompson.BY_NAME)
def test_draws_have_the_posteriors_mean_and_covariance(name, generator):
    posterior = posterior_of(24, 0.6)
    drawn = torch.cat([thompson.BY_NAME[name](posterior, 1000, generator) for _ in range(10)])
    exact = dense_covariance(posterior)
    assert ((drawn.mean(0) - posterior.mean) / exact.diagonal().sqrt()).abs().max() < 0.05
    assert (drawn.T.cov() - exact).norm() / exact.norm() < 0.06


@pytest.mark.cuda
@pytest.mark.parametrize("name", thompson.BY_NAME)
def test_cuda_draws_what_the_cpu_draws(name):
    on_cpu, on_cuda = (
        thompson.BY_NAME[name](posterior_of(600, 0.7, device=device), 2, torch.manual_seed(0))
        for device in ("cpu", "cuda")
    )
    assert (on_cuda.cpu() - on_cpu).norm() < 0.01 * on_cpu.norm()
