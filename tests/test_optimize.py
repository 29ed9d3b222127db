import numpy as np
import pytest
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st

from matexplore.optimize import Slope, by_autograd, minimize


def rosenbrock(x):
    return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2).sum(-1)


@given(st.integers(0, 1000), st.booleans())
def test_a_bounded_quadratic_has_the_minimum_that_scipy_finds(seed, is_newton):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(12, 6))
    b = 2 * rng.normal(size=12)
    reach = 30.0 if is_newton else 0.4
    best = scipy.optimize.lsq_linear(A, b, (-reach, reach))
    A = torch.tensor(A)
    b = torch.tensor(b)

    def objective(x):
        misfit = x @ A.T - b
        curvature = (A.T @ A).expand(len(x), -1, -1) if is_newton else None
        return Slope(misfit.square().sum(1) / 2, misfit @ A, curvature)

    ends = torch.full((6,), reach, dtype=torch.float64)
    values, found = minimize(
        objective, torch.tensor(rng.normal(size=(3, 6))), -ends, ends, 200, 1e-12
    )
    assert values.tolist() == pytest.approx([best.cost] * 3, rel=1e-5)
    assert (found.abs() <= reach).all()


def test_each_member_of_a_batch_goes_the_way_that_it_would_alone(generator):
    starts = torch.randn(4, 3, generator=generator, dtype=torch.float64)
    ends = torch.full((3,), torch.inf, dtype=torch.float64)
    _, together = minimize(by_autograd(rosenbrock), starts, -ends, ends, 300, 1e-12)
    torch.testing.assert_close(together, torch.ones_like(together), atol=1e-3, rtol=0)
    _, early = minimize(by_autograd(rosenbrock), starts, -ends, ends, 9)
    _, alone = minimize(by_autograd(rosenbrock), starts[2:3], -ends, ends, 9)
    torch.testing.assert_close(alone[0], early[2])


def test_a_point_without_a_value_is_never_taken():
    ends = torch.tensor([9.0], dtype=torch.float64)
    objective = by_autograd(lambda x: (5 * x - x.log())[:, 0])
    _, found = minimize(objective, ends[None] / 20, -ends, ends, 60, 1e-12)
    assert float(found) == pytest.approx(0.2, abs=1e-4)
