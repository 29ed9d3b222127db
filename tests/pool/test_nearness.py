from decimal import Decimal

import numpy as np
import pytest

from matexplore.pool.nearness import Neighbours, rounding_slack


def slack_by_digits(value):
    typed = Decimal(repr(value))
    last = min(typed.normalize().as_tuple().exponent, 0, typed.adjusted() - 2)
    return max(0.5 * 10.0**last, 1e-7 * abs(value))


def test_the_slack_is_half_of_the_last_digit_that_was_typed():
    rng = np.random.default_rng(0)
    values = [0.1 + 0.2, 999.9999999999999, *(float(f"1e{power}") for power in range(-40, 20))]
    for digits in range(1, 12):
        for power in range(-40, 20):
            values += [float(f"{x:.{digits - 1}f}e{power}") for x in rng.uniform(1, 10, 5)]
    expected = list(map(slack_by_digits, values))
    assert rounding_slack(-np.array(values)) == pytest.approx(expected, rel=1e-12, abs=0)
    assert rounding_slack(np.array([0, np.nan])).tolist() == [0, 0]


def test_neighbours_include_all_that_a_pass_over_the_pool_finds():
    rng = np.random.default_rng(0)
    held = np.column_stack([rng.integers(0, 4, 2000), rng.normal(size=(2000, 2))])
    stated = np.vstack([held[:200].round(2), rng.normal(size=(100, 3))])
    stated[rng.random(stated.shape) < 0.2] = np.nan
    slack = np.full(stated.shape, 0.005)
    neighbours = Neighbours(held, stated, slack, noise=np.zeros(3))
    for row, values in enumerate(stated):
        is_near = (abs(held - values) <= 0.005) | np.isnan(values)
        assert set(np.flatnonzero(is_near.all(1))) <= set(neighbours.of(row))
        assert len(neighbours.of(row)) == is_near.sum(0).min()
        assert neighbours.is_possible[row] == is_near.any(0).all()
        assert neighbours.is_loose[row] == (is_near & (held != values)).any()
