"""Text in an option gives what was meant, or a refusal."""

import re
from fractions import Fraction

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from matexplore.cli.app import app
from matexplore.errors import InputError
from matexplore.tables.grammar import finite, fraction, levels, number_list, scan, shares, whole


@pytest.mark.parametrize(
    ("read", "text", "meant"),
    [
        (levels, "300,400", [300, 400]),
        (levels, "0,1", [0, 1]),
        (levels, "0.5, 1", [0.5, 1]),
        (levels, "0,5;1,5", [0.5, 1.5]),
        (levels, "300;400:600:100", [300, 400, 500, 600]),
        (levels, "0.3:0.1:-0.1", [0.3, 0.2, 0.1]),
        (levels, "1/4,1/2", [0.25, 0.5]),
        (levels, "50/50,30/70", ["50/50", "30/70"]),
        (levels, "1:1,1:2", ["1:1", "1:2"]),
        (levels, "ethyl acetate, DMF", ["ethyl acetate", "DMF"]),
        (levels, "1,4-dioxane;water", ["1,4-dioxane", "water"]),
        (levels, "'304','316L'", ["304", "316L"]),
        (scan, "900,300", [900, 300]),
        (scan, "50,100", [50, 100]),
        (scan, "-0.1,0.1", [-0.1, 0.1]),
        (scan, "0;5", [0, 5]),
        (number_list, "4,4,3.5", [4, 4, 3.5]),
        (shares, "0:0,3", [0, 0.3]),
        (shares, "27/108", [0.25, 0.25]),
    ],
)
def test_what_is_meant(read, text, meant):
    assert list(read(text, "it")) == meant


@pytest.mark.parametrize(
    ("read", "texts"),
    [
        (
            levels,
            ["0,5:2,5:0,5", "300,400:600:100", "300 400 500", "1,000", "0,1,0,2", "0,5, 1,25"],
        ),
        (
            levels,
            [
                "300,4OO",
                "1,4-dioxane,water",
                "80:180",
                "N,N-dimethylurea,water",
                "1:1:1;1:2:1",
                "",
                "0:1:0",
                "0.5,70/30",
            ],
        ),
        (scan, ["0,05", "0,5", "-0,1", "273,15", "1,200", "300 400", "hot", "50/50"]),
        (shares, ["0:30", "50/50", "30/70", "0.3:0.1", "0:1:0.1", "0,0.25", "25%"]),
        (finite, ["300 400", "1,250", "nan", "1_0", "1/3"]),
        (whole, ["2.000", "2,000", "2.5", "1 000", "1_0"]),
    ],
)
def test_doubtful_text_is_refused_with_an_example(read, texts):
    for text in texts:
        with pytest.raises(InputError, match=r"as in|such as|write|never leads"):
            read(text, "it")


PIECES = ["0", "1", "5", "30", "70", "250", ",", ",", ";", ":", "/", ".", "-", " ", "e", "Au", "'"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=7).map("".join)


@settings(max_examples=1500)
@given(TEXTS, st.sampled_from([levels, scan]))
def test_any_text_is_refused_or_prints_back_the_same(text, read):
    try:
        values = read(text, "it")
    except InputError:
        return
    if len(values) > 1000:
        return
    printed = "".join(f'"{v}";' if isinstance(v, str) else f"{v!r};" for v in values)
    assert list(read(printed, "it")) == list(values)
    if not set(text) & set(":'"):  # each value is then one typed item, whole
        typed = [item.strip() for item in text.split(";" if ";" in text else ",") if item.strip()]
        for value, item in zip(values, typed, strict=True):
            if isinstance(value, str):
                assert value == item
            else:
                above, _, below = item.replace(",", ".").partition("/")
                assert value == pytest.approx(float(above) / float(below or 1))
                assert not re.search(r"\d +\d", item)


@given(st.fractions(0, 1, max_denominator=50), st.floats(-1e99, 1e99), st.integers(0, 2**70))
def test_what_python_prints_is_read_exactly(share, number, count):
    assert fraction(str(share), "it") == Fraction(share)
    assert (finite(repr(number), "it"), whole(str(count), "it")) == (number, count)


def test_every_option_with_numbers_uses_the_grammar():
    groups = [app, *(group.typer_instance for group in app.registered_groups)]
    numeric = [
        parameter
        for group in groups
        for command in group.registered_commands
        for parameter in typer.utils.get_params_from_function(command.callback).values()
        if re.search(r"\b(int|float)\b", str(parameter.annotation))
    ]
    assert len(numeric) > 50
    assert [p.name for p in numeric if not getattr(p.default, "parser", None)] == []
