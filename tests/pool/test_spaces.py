import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Composition, Lattice, Structure

from matexplore import MatexploreError, Pool
from matexplore.crystals.formulas import amounts_in
from matexplore.pool.spaces import formulas, grid, mixture, substitute


def test_a_grid_has_every_combination_as_typed():
    table = grid({"T": "0.1:0.5:0.1", "solvent": "water, DMF", "n": [1, 2]})
    expected = itertools.product([0.1, 0.2, 0.3, 0.4, 0.5], ["water", "DMF"], [1, 2])
    assert list(table.drop(columns="id").itertuples(index=False, name=None)) == list(expected)
    assert Pool.from_table(table).schema.settings == ["T", "solvent", "n"]


@given(
    st.integers(1, 7),
    st.lists(st.tuples(st.integers(0, 3), st.integers(2, 7)), min_size=2, max_size=4),
)
def test_mixtures_are_the_points_of_the_grid_that_add_up_to_one(steps, ends):
    parts = {f"p{n}": (low / steps, high / steps) for n, (low, high) in enumerate(ends)}
    every = itertools.product(*(range(low, high + 1) for low, high in ends))
    if not (expected := [way for way in every if sum(way) == steps]):
        with pytest.raises(MatexploreError, match="no mixture"):
            mixture(parts, f"1/{steps}")
        return
    found = mixture(parts, f"1/{steps}").drop(columns="id").to_numpy() * steps
    assert list(map(tuple, found.round().tolist())) == expected


def test_formulas_follow_their_variables():
    assert formulas("In(x)Ga(1-x)N", 0.5)["formula"].tolist() == ["GaN", "In0.5Ga0.5N", "InN"]
    table = formulas("Li(3x)La(2/3-x)(Ti0.5Zr0.5)(1-y)Nb(y/2)O3", ranges={"y": "0,0.2"})
    assert len(table) == 7 * 2
    for formula, x, y in table.itertuples(index=False):
        held = Composition(formula)
        assert [held[e] for e in ("Li", "La", "Zr", "Nb")] == pytest.approx(
            [3 * x, 2 / 3 - x, (1 - y) / 2, y / 2], abs=1e-5
        )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: grid(dict.fromkeys("abcd", "0:1:0.001")), "1,004,006,004,001 candidates"),
        (lambda: grid({"a": "0:1e30:1e-30"}), "the limit is"),
        (lambda: grid({"a": "5:1:1"}), "never leads"),
        (lambda: mixture(list("abcdefghij"), 0.01), "4,263,421,511,271 candidates"),
        (lambda: mixture(["a", "b"], 0.3), "divides 1"),
        (lambda: formulas("InxGa1-xN"), "lacks its variables"),
        (lambda: formulas("In(x*x)N"), "sum of terms"),
        (lambda: formulas("Qq(x)N"), "gives no formula"),
    ],
)
def test_a_space_is_counted_and_checked_before_it_is_built(make, cause):
    with pytest.raises(MatexploreError, match=cause):
        make()


def test_substitutions_are_neutral_distinct_and_of_a_likely_size(crystals):
    made = substitute({"rocksalt": crystals["NaCl"]}, "Li,K,Mg,O,F,Br")
    assert set(made) >= {"LiF", "LiBr", "KF", "KBr", "MgO"}
    assert not set(made) & {"MgF", "Li2O2", "K2O2", "MgBr"}
    assert len({s.composition.reduced_formula for s in made.values()}) == len(made)
    for name, edge in {"LiF": 4.03, "KBr": 6.60, "MgO": 4.21}.items():
        assert made[name].lattice.a == pytest.approx(edge, rel=0.07)
    perovskites = substitute({"p": crystals["SrTiO3"]}, {"Sr": "K,Ba", "Ti": "Zr,Ta"})
    assert {"BaZrO3", "KTaO3"} <= set(perovskites)


@given(
    st.lists(
        st.sampled_from(["Cs", "FA", "MA", "PEA", "K", "N", "(NH4)"]), min_size=2, unique=True
    ),
    st.sampled_from(["PbI3", "NbO3", "Al(SO4)2"]),
)
def test_a_pattern_mixes_what_the_parser_reads_in_its_ends(parts, rest):
    first, second = (amounts_in(f"{part}1{rest}") for part in parts[:2])
    for formula, x in formulas(f"{parts[0]}(x){parts[1]}(1-x){rest}", "1/4").to_numpy():
        mixed = {z: x * first.get(z, 0) + (1 - x) * second.get(z, 0) for z in first | second}
        assert amounts_in(formula) == pytest.approx({z: n for z, n in mixed.items() if n})


def test_ones_are_written_where_an_acronym_would_be_left():
    assert list(formulas("K(x)N(x)O", ranges={"x": "1"})["formula"]) == ["K1N1O"]


def test_a_group_goes_with_the_last_of_its_parts():
    table = formulas("(Ba(x)Sr(1-x))(y)(K(z))2TiO3", 1, ranges={"x": "1"})
    assert list(table["formula"]) == ["TiO3", "(K)2TiO3", "(Ba)TiO3", "(Ba)(K)2TiO3"]


@pytest.mark.parametrize(
    "pattern", ["In(x)Ga(1\u2013x)N", "(1-x)GaN", "In(x)Ga(1-)N(x)", "In(0,5x)N"]
)
def test_a_pattern_that_cannot_be_read_is_refused(pattern):
    with pytest.raises(MatexploreError, match=r"write|must follow|no formula"):
        formulas(pattern)


def test_a_prototype_stays_as_it_is_and_metallic_compounds_are_kept(caplog):
    def rocksalt(edge, *elements):
        return Structure.from_spacegroup(225, Lattice.cubic(edge), elements, [[0] * 3, [0.5] * 3])

    caplog.set_level("INFO", "matexplore")
    made = substitute({"p": rocksalt(4.53, "Hf", "N")}, {"Hf": "Hf,Ti,V,Mg", "N": "N,C,F"})
    assert made["HfN"].lattice.a == pytest.approx(4.53)
    for name, edge in {"TiN": 4.24, "VN": 4.14, "TiC": 4.33, "HfC": 4.64}.items():
        assert made[name].lattice.a == pytest.approx(edge, rel=0.03)
    for name in ["MgN", "HfF"]:
        assert name not in made and name in caplog.text
    assert list(substitute({"p": rocksalt(4, "Mg", "F")}, {"F": "F,O"})) == ["MgF", "MgO"]


def test_a_substitution_of_unknown_size_keeps_the_prototypes(crystals):
    (made,) = substitute({"p": crystals["NaCl"]}, "Ar,Cu", balanced=False).values()
    assert made.volume == pytest.approx(crystals["NaCl"].volume)


@given(st.integers(1, 8), st.integers(2, 5), st.integers(1, 5))
def test_a_mixture_may_have_few_ingredients(steps, parts, at_most):
    every = mixture(list("ABCDE"[:parts]), f"1/{steps}").drop(columns="id")
    few = mixture(list("ABCDE"[:parts]), f"1/{steps}", at_most=at_most).drop(columns="id")
    assert few.to_numpy().tolist() == every[(every > 0).sum(axis=1) <= at_most].to_numpy().tolist()


def test_rules_cut_a_grid_that_is_too_large_to_list():
    table = grid({"a": "1:300:1", "b": "1:300:1", "c": "1:150:1"}, ["a + b + c <= 5"])
    assert len(table) == 10 and table["id"].iloc[-1] == 2 * 300 * 150 + 1
    assert len(mixture(list("ABC"), 0.1, where="A <= 2*B")) == 44
    assert len(mixture([f"p{n}" for n in range(30)], 0.01, at_most=2)) == 30 + 435 * 99


def test_a_mixed_valence_is_balanced():
    from pymatgen.core import Lattice, Structure

    sites = [[0, 0, 0], [0.625] * 3, [0.387] * 3]
    spinel = Structure.from_spacegroup("Fd-3m", Lattice.cubic(8.08), ["Mg", "Al", "O"], sites)
    made = substitute({"spinel": spinel.get_primitive_structure()}, {"Mg": "Li", "Al": "Mn,Ga"})
    assert list(made) == ["LiMn2O4"]
