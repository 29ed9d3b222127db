import numpy as np
import pytest
import scipy.stats

from matexplore.errors import InputError
from matexplore.report import plot_curves, summarize


def test_the_band_is_students_interval():
    runs = np.random.default_rng(0).normal(size=(6, 3))
    low, high = scipy.stats.ttest_1samp(runs, 0).confidence_interval()
    assert np.allclose(summarize(runs)[["low", "high"]], np.c_[low, high])


def test_a_plot_takes_its_format_from_its_name(tmp_path):
    plot_curves({"one run": [[3, 2]]}, tmp_path / "a.svg", random=[3, 2.5], ylabel="error")
    assert "one run" in (tmp_path / "a.svg").read_text()
    with pytest.raises(InputError, match="must end in"):
        plot_curves({}, tmp_path / "a.csv", random=[1], ylabel="error")
