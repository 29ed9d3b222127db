import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from matexplore.expansion import inversion
from matexplore.expansion.inversion import prediction_error, ridge, validation_sets
from matexplore.expansion.inversion.problem import InversionProblem
from matexplore.expansion.inversion.vcx import errors_without


def refitted_error(X, y, penalty, sets):
    X, y, penalty, errors = *map(np.asarray, (X, y, penalty)), []
    for held in sets.tolist():
        A = np.vstack([np.delete(X, held, 0), np.diag(penalty**0.5)])
        eci = np.linalg.lstsq(A, np.r_[np.delete(y, held), 0 * penalty], rcond=None)[0]
        errors += list(y[held] - X[held] @ eci)
    return np.sqrt(np.mean(np.square(errors)))


def drawn(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


@given(seed=st.integers(0, 999), size=st.integers(1, 6), clusters=st.sampled_from([1, 5, 30]))
def test_closed_form_equals_refits_over_a_batch_of_values_and_weights(seed, size, clusters):
    X = drawn(seed, 20, clusters)
    y = drawn(seed + 1, 3, 1, 20)
    penalty = drawn(seed, 2, clusters)
    sets = validation_sets(20, size, 9, torch.manual_seed(seed))
    penalty = penalty.exp()
    slow = [[refitted_error(X, values[0], weights, sets) for weights in penalty] for values in y]
    assert np.allclose(prediction_error(X, y, penalty, sets), slow, rtol=1e-9)
    eci = ridge(X, y, penalty)
    torch.testing.assert_close((y - eci @ X.T) @ X, penalty * eci)


@pytest.mark.parametrize("size", [1, 4])
def test_fixed_columns_and_downdates_equal_refits(size, generator):
    X = drawn(0, 24, 7)
    y = drawn(1, 24)
    sets = validation_sets(24, size, 30, generator)
    problem = InversionProblem.of(X, y, [0, 1]).validated_on(sets)
    penalty = drawn(2, 7).exp()
    penalty[:2] = 0
    fast = problem.error(problem.X[:, 2:], penalty[2:])
    assert float(fast) == pytest.approx(refitted_error(X, y, penalty, sets))
    others = [[column for column in range(7) if column != gone] for gone in range(2, 7)]
    slow = [refitted_error(X[:, kept], y, penalty[kept], sets) for kept in others]
    assert np.allclose(errors_without(problem, problem.X[:, 2:], penalty[2:]), slow)


@pytest.mark.parametrize("size", [1, 3])
def test_a_column_that_only_one_structure_has_cannot_be_validated(size, generator):
    X = drawn(0, 12, 2)
    y = drawn(1, 12)
    sets = validation_sets(12, size, 1, generator)
    copied = prediction_error(X[:, [0, 1, 1]], y, sets=sets)
    torch.testing.assert_close(copied, prediction_error(X, y, sets=sets))
    X[1:, 1] = 0
    assert prediction_error(X, y, sets=sets) == math.inf


@given(structures=st.integers(2, 50), size=st.integers(1, 49), count=st.integers(1, 60))
def test_every_structure_is_left_out(structures, size, count):
    size = min(size, structures - 1)
    sets = validation_sets(structures, size, count, torch.manual_seed(0)).tolist()
    assert len(sets) >= count
    assert {len(set(rows)) for rows in sets} == {size}
    assert {row for rows in sets for row in rows} == set(range(structures))


def test_the_noise_models(generator):
    y = torch.linspace(-8, 1, 90_001, dtype=torch.float64)
    assert inversion.round_off(y.new_tensor([-0.26, 0.24, 0.25]), 0.5).tolist() == [-0.5, 0, 0.5]
    rounded = (inversion.round_off(y, 0.5) - y).std()
    assert float(rounded) == pytest.approx(inversion.rounding_noise(0.5), rel=1e-3)
    pushed = math.tanh(2 * 0.5) / math.tanh(2)  # Eq. 5, three quarters of the way up
    assert float(inversion.saturate(y, 2)[67_500]) == pytest.approx(
        (1 + pushed) / 2 - 4 * (1 - pushed)
    )
    torch.testing.assert_close(inversion.saturate(y, 1e-6), y)
    noisy = inversion.add_gaussian(y.expand(2, -1), y.new_tensor([[0.2], [1.66]]), generator)
    assert (noisy - y).std(1).tolist() == pytest.approx([0.2, 1.66], rel=0.01)
