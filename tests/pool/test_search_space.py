"""Search spaces: what they hold, and that they are sampled evenly."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from matexplore import Mixture, Range, SearchSpace
from matexplore.errors import InputError

UNIT = Range(0, 1)


def is_even(values, cdf="uniform", *arguments):
    """Copies that have walked are not quite independent, so the bar is a distance."""
    return stats.kstest(values, cdf, arguments).statistic < 0.06


def test_each_kind_of_setting_is_sampled_evenly():
    settings = {"a": Range(-2, 3), "c": Range(1e-4, 1, log=True), "n": Range(1, 4, step=1)}
    table = SearchSpace(settings | {"gas": ["Ar", "N2"], "m": Mixture(["x", "y", "z"])}).sample(
        4000
    )
    assert is_even((table["a"] + 2) / 5) and is_even(1 + np.log10(table["c"]) / 4)
    assert is_even(table["x"], "beta", 1, 2)
    for name, count in [("n", 4), ("gas", 2)]:
        assert table[name].value_counts(normalize=True).tolist() == pytest.approx(
            [1 / count] * count, abs=0.03
        )


def test_a_thin_slab_is_sampled_evenly_along_it():
    table = SearchSpace({"x": UNIT, "y": UNIT, "z": UNIT}, ["abs(x - y) <= 0.001"]).sample(2000)
    assert (abs(table["x"] - table["y"]) <= 0.001 + 1e-12).all()
    assert is_even(table["x"]) and is_even(table["z"])


def test_a_corner_that_holds_a_billionth_is_sampled_evenly():
    names = [f"x{n}" for n in range(10)]
    table = SearchSpace(dict.fromkeys(names, UNIT), [" + ".join(names) + " <= 0.5"]).sample(2000)
    assert is_even(table.sum(axis=1) / 0.5, "beta", 10, 1)
    assert all(is_even(table[name] / 0.5, "beta", 1, 10) for name in names)


def test_an_equation_and_tight_bounds_are_kept():
    parts = dict.fromkeys("ABCDEFGH", (0, 0.14))
    table = SearchSpace({"m": Mixture(parts), "u": UNIT, "v": UNIT}, "u + v = 1").sample(1000)
    assert np.allclose(table[list(parts)].sum(axis=1), 1) and table[list(parts)].max().max() <= 0.14
    assert np.allclose(table["u"] + table["v"], 1, rtol=0, atol=1e-12) and is_even(table["u"])
    assert table[list(parts)].mean().tolist() == pytest.approx([0.125] * 8, abs=0.003)


@given(
    st.integers(2, 6),
    st.lists(st.tuples(st.sampled_from([0, 0, 1]), st.integers(2, 6)), min_size=2, max_size=4),
    st.integers(1, 4),
)
def test_a_mixture_holds_just_the_points_that_a_list_of_all_would(steps, ends, at_most):
    ends = [(low, min(high, steps)) for low, high in ends]
    ways = itertools.product(*(range(low, high + 1) for low, high in ends))
    expected = {way for way in ways if sum(way) == steps and np.count_nonzero(way) <= at_most}
    parts = {f"p{n}": own for n, own in enumerate(ends)}
    if not expected:
        with pytest.raises(InputError, match="no mixture"):
            Mixture(parts, at_most, step=1, total=steps)
        return
    space = SearchSpace({"m": Mixture(parts, at_most, step=1, total=steps)})
    assert set(space.sample(3000).itertuples(index=False, name=None)) == expected
    rng = np.random.default_rng(0)
    near = space.columns(space.sampler.near(space.sampler.evenly(5, rng), 300, rng))
    assert set(zip(*near.values(), strict=True)) <= expected


@given(st.integers(-50, 50), st.integers(1, 40), st.sampled_from([0.01, 0.1, 0.25, 3]))
def test_steps_are_those_that_a_person_would_type(first, count, step):
    low = round(first * 0.1, 1)
    space = SearchSpace({"x": Range(low, low + (count + 0.5) * step, step=step)})
    typed = {float(f"{low + n * step:.2f}") for n in range(count + 1)}
    assert set(space.sample(1500)["x"]) == typed


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ("T + 100 * A <= 120", lambda r: r.T + 100 * r.A <= 120 + 1e-9),
        ("if gas = ar then T < 100", lambda r: r.gas != "Ar" or r.T < 100),
        (
            "T * A^2 > 20 or gas != Ar and B = 0",
            lambda r: r.T * r.A**2 > 20 or (r.gas, r.B) == ("N2", 0),
        ),
        ("A <= 2*B <= T / 200", lambda r: r.A <= 2 * r.B <= r.T / 200),
        (
            "solvent = DMF and max(A, B) >= 0,8",
            lambda r: r.solvent == "DMF" and max(r.A, r.B) >= 0.8,
        ),
    ],
)
def test_rules_join_any_kinds_of_setting(rule, holds):
    settings = {
        "T": Range(80, 180, step=20),
        "gas": ["Ar", "N2"],
        "solvent": {"smiles": {"DMF": "CN(C)C=O", "water": "O"}},
        "m": Mixture(["A", "B", "C"], at_most=2, step=0.2),
    }
    every = set(SearchSpace(settings).sample(8000).itertuples(index=False))
    space = SearchSpace(settings, [rule])
    again = SearchSpace(**json.loads(json.dumps(space.to_dict())))
    assert len(every) == 6 * 2 * 2 * 15
    assert set(again.sample(6000).itertuples(index=False)) == set(filter(holds, every))


@pytest.mark.parametrize(
    ("settings", "where", "cause"),
    [
        (
            {"x": UNIT, "y": UNIT},
            ["x + y > 2.01"],
            "no candidate of the space keeps 'x . y > 2.01'",
        ),
        ({"x": UNIT, "y": UNIT}, ["x < y", "y < x"], "no candidate"),
        ({"x": Range(0, 9, step=3)}, ["1 <= x <= 2"], "no candidate"),
        ({"x": UNIT}, ["temp < 2"], "no column 'temp'"),
        ({"x": UNIT}, ["__import__('os') < 2"], "no column"),
        ({"g": ["Ar", "N2"]}, ["g != Argon"], "'Argon' is none of Ar, N2"),
        ({"g": ["Ar", "N2"], "x": UNIT}, ["g + x < 2"], "holds text"),
        ({"x": (0, 1)}, [], r"write Range\(0, 1\)"),
        ({"x": {"low": 0, "hi": 1}}, [], "a range takes low, high"),
        ({"x": {"low": 0, "high": 1, "log": True}}, [], "above 0"),
        ({"x": UNIT, "m": Mixture(["x", "y"])}, [], "'x' cannot name a setting"),
        ({"s": {"smiles": {"a": "C(C"}}}, [], "for a, 'C.C' is no SMILES"),
        ({"s_smiles": ["CCO", "OCC"]}, [], "the same molecule"),
    ],
)
def test_a_space_that_makes_no_sense_is_refused(settings, where, cause):
    with pytest.raises(InputError, match=cause):
        SearchSpace(settings, where)


def test_rules_below_the_settings_are_not_taken_for_a_choice(tmp_path):
    (path := tmp_path / "s.toml").write_text('[settings]\nT = [1, 2]\nwhere = ["T < 2"]')
    with pytest.raises(InputError, match="move it above"):
        SearchSpace.read(path)
