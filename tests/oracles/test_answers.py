import pytest
from hypothesis import given
from hypothesis import strategies as st

from matexplore import MatexploreError
from matexplore.oracles.answers import measurements, read_answer


def results(line, wanted=("y",)):
    rows = measurements("id", "y", read_answer(line, asked="y", wanted=wanted))
    return {row.property or "y": (row.status, row.bound, row.value, row.sd) for row in rows}


@given(st.floats(-1e90, 1e90), st.sampled_from(["{!r}", "{:+.17e}", "{:.17E}", '{{"Y": {!r}}}']))
def test_a_number_is_read_exactly_in_any_usual_format(number, form):
    assert results(form.format(number)) == {"y": ("measured", "", number, None)}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-.125D+02", ("measured", "", -12.5, None)),
        ("1.250", ("measured", "", 1.25, None)),
        ("< 1.250", ("measured", "<", 1.25, None)),
        ('{"y": ">3", "status": "OK"}', ("measured", ">", 3, None)),
        ('{"y": 2, "sd": 0.5, "log": "a b"}', ("measured", "", 2, 0.5)),
        ("Failed: no convergence", ("failed", "", None, None)),
        ('{"y": 6, "converged": false}', ("failed", "", None, None)),
        ('{"y": 6, "error": "not converged"}', ("failed", "", None, None)),
        ('{"y": 6, "error": null, "success": true}', ("measured", "", 6, None)),
        ('{"y": null}', ("failed", "", None, None)),
        ('{"y": 1.5, "Status": "FAILED"}', ("failed", "", None, None)),
        ('{"status": "impossible"}', ("impossible", "", None, None)),
    ],
)
def test_each_form_of_the_grammar(line, expected):
    assert results(line) == {"y": expected}


@pytest.mark.parametrize(
    "line",
    [
        "Failed to check out a licence",
        *("12 345.6", "3,7", "1,234.5", "1_000", "5 eV", "nan", "1e999", "0x10", "done", "[1]"),
        *('{"y": true}', '{"y": [1]}', '{"y": NaN}', '{"y": "1 2"}', '{"z": 1}', '{"y": 1'),
        *('{"y": 1, "status": "error"}', '{"y": 1, "status": 0}', '{"y": 1, "z": "3,7"}'),
    ],
)
def test_whatever_lies_outside_it_is_no_value(line):
    with pytest.raises(MatexploreError):
        results(line, wanted=("y", "z"))
