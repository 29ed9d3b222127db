import pytest
import torch

from matexplore.features.error_bars import ErrorBars, NetworkOutput


def crystals(count, generator):
    """Labels whose noise is ten times larger where the first feature is positive."""
    hidden = torch.randn(count, 6, generator=generator)
    standard = hidden[:, 1:3].clone()
    sd = torch.where(hidden[:, :1] > 0, 0.5, 0.05)
    labels = standard + sd * torch.randn(count, 2, generator=generator)
    labels[10:, 1] = torch.nan
    return NetworkOutput(
        hidden, standard, torch.rand(count, 119, generator=generator) < 0.03
    ), labels


def test_intervals_cover_nine_in_ten_and_follow_the_noise(generator):
    training, validation, (test, truths) = (crystals(n, generator) for n in (4000, 1000, 2000))
    widths = ErrorBars.fit(training, validation, [-torch.inf] * 2).half_widths(test, 2)
    inside = (truths - test.standard).abs()[:, 0] <= widths[:, 0]
    first = test.hidden[:, 0]
    assert float(inside.float().mean()) == pytest.approx(0.9, abs=0.04)
    assert float(widths[first > 0.5, 0].median()) == pytest.approx(1.645 * 0.5, rel=0.35)
    assert widths[first < -0.5, 0].median() < widths[first > 0.5, 0].median() / 4
    assert widths[:, 1].isnan().all()  # ten values cannot calibrate a 90% interval


def test_too_small_a_validation_set_gives_no_error_bars(generator):
    assert ErrorBars.fit(crystals(50, generator), crystals(18, generator), [-torch.inf] * 2) is None
