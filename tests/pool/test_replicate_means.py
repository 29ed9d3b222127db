from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from matexplore.pool.replicates import Result


def result_of(values, sds):
    pairs = zip(values, sds, strict=True)
    return Result.of(SimpleNamespace(value=value, sd=sd, bound="") for value, sd in pairs)


def test_replicates_have_the_textbooks_mean_scatter_and_standard_error():
    values = np.random.default_rng(0).normal(40, 3, size=7).tolist()
    result = result_of(values, sds=[None] * 7)
    expected = np.mean(values), np.std(values, ddof=1), stats.sem(values)
    assert (result.value, result.scatter, result.sd) == pytest.approx(expected)


def test_replicates_that_agree_are_weighted_by_their_error_bars():
    values = [10.0, 10.2, 9.9]
    sds = np.array([0.5, 1.0, 2.0])
    result = result_of(values, sds)
    assert result.value == pytest.approx(np.average(values, weights=sds**-2))
    assert result.sd == pytest.approx((sds**-2).sum() ** -0.5)
