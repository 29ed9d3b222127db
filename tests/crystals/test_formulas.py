import csv
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymatgen.core import Composition, Element

from matexplore.crystals.formulas import ELEMENTS, amounts_in, are_formulas, elements_in


def by_pymatgen(formula):
    return {element.Z: amount for element, amount in Composition(formula, strict=True).items()}


amounts = st.sampled_from(["", "2", "12", "0.5", "0.333", "1.07", "0.1"])
terms = st.tuples(st.sampled_from(["Li", "O", "Fe", "C", "Co", "S", "Si", "Og"]), amounts)
formulas = st.recursive(
    terms.map(lambda term: term[0] + (term[1] or "1")),
    lambda inner: (
        st.lists(inner, min_size=2, max_size=4).map("".join)
        | st.builds(str.format, st.sampled_from(["({}){}", "[{}]{}"]), inner, amounts)
    ),
)


@settings(max_examples=300)
@given(formulas)
def test_amounts_and_their_order_are_exactly_those_of_pymatgen(formula):
    assert list(amounts_in(formula).items()) == list(by_pymatgen(formula).items())


def test_every_element_has_its_atomic_number():
    symbols = {Element.from_Z(z).symbol: z for z in range(1, 119)}
    assert symbols.keys() == ELEMENTS
    assert all(amounts_in(symbol) == {z: 1} for symbol, z in symbols.items())


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("CuSO4.5H2O", "CuSO9H10"),
        ("CuSO4 . 5 H2O", "CuSO9H10"),
        ("CuSO4.5(H2O)", "CuSO9H10"),
        ("CuSO₄•5H₂O", "CuSO9H10"),
        ("CuSO4*5H2O", "CuSO9H10"),
        ("(CuSO4·5H2O)2", "Cu2S2O18H20"),
        ("CuSO4.H2O", "CuSO5H2"),
        ("CaSO4.0.5H2O", "CaSO4.5H1"),
        ("CaSO4·0.5H2O", "CaSO4.5H1"),
        ("CaSO4·½H2O", "CaSO4.5H1"),
        ("MgCl2.6H2O", "MgCl2H12O6"),
        ("NaCl.2H2O", "NaClH4O2"),
        ("Al2(SO4)3.18H2O", "Al2S3O30H36"),
        ("3Al2O3·2SiO2", "Al6O13Si2"),
        ("CaO.SiO2", "CaO3Si"),
        ("Li0.5H2O", "Li0.5H2O1"),
        ("La0.5H2O3", "La0.5H2O3"),
        ("LaNi1.5H2O3", "LaNi1.5H2O3"),
        ("K4[Fe(CN)6]", "K4FeC6N6"),
        *((f"SrTiO3{end}", "SrTiO3") for end in ("-δ", "\u2212δ", "+δ", "±δ", "-d", "-x", " - δ")),
        ("YBa2Cu3O(7-δ)", "YBa2Cu3O7"),
        ("Cu2-xSe", "Cu2Se"),
        ("MAPbI3", "CH6NPbI3"),
        ("Cs0.1FA0.9PbI3", "Cs0.1C0.9H4.5N1.8PbI3"),
        ("(PEA)2PbBr4", "C16H24N2PbBr4"),
        ("BA2PbI4", "C8H24N2PbI4"),
        ("MAI", "CH6NI"),
        ("LiFAs", "Li1F1As1"),
        ("Cr5e-05Al1.99995O3", "Cr0.00005Al1.99995O3"),
        ("LiNi1/4Mn3/4O2", "LiNi0.25Mn0.75O2"),
        ("\u03b1-Fe2O3", "Fe2O3"),
        ("beta-Ga2O3", "Ga2O3"),
        ("4H-SiC", "SiC"),
        ("InAs0,4P0,6", "InAs0.4P0.6"),
        (" Fe 2 O 3 ", "Fe2O3"),
        ("Fe1Co0", "Fe"),
        ("D2O", "H2O"),
        *((word, word) for word in ("KOH", "HCN", "CO", "BN", "WC", "KI", "KSCN", "HCOOH", "YOF")),
    ],
)
def test_a_formula_is_read_as_its_writer_meant(written, meant):
    assert amounts_in(written) == pytest.approx(by_pymatgen(meant))
    assert elements_in(written) == {element.symbol for element in Composition(meant)}


ACRONYMS = "STO BTO PTO ITO FTO LTO PZT YBCO BSCCO LSCO NCO BFO KNN PVP PVDF MAPI YBCO123"


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        *((word, "acronym") for word in ACRONYMS.split()),
        *((text, "variable") for text in ("Ga1-xInxAs", "Ba1-xKxFe2As2", "Li1+xMn2-xO4", "SiOx")),
        ("V2O5·nH2O", "variable"),
        *((text, "hydrate") for text in ("K2CO3.1.5H2O", "Na0.3CoO2.1H2O", "Fe2.5H2O")),
        ("WO2.72H2O", "hydrate"),
        ("NaCl 2H2O", "hydrate"),
        ("ZnO:Al", "dopant"),
        ("(Ga,In)As", "Ga0.5In0.5As"),
        ("0.7BiFeO3-0.3BaTiO3", "(BiFeO3)0.7(BaTiO3)0.3"),
        ("Pt/C", "mixture"),
        ("Ca3(PO4]2", "bracket"),
        ("Ca3(PO4", "bracket"),
        ("Si(111)", "bracket"),
        ("Fe(III)", "oxidation"),
        ("Fe0·95O", "full stop"),
        ("H₂¹⁸O", "mass numbers"),
        ("Fe1e999", "too large"),
        ("BaTIO3", "'T' is no element"),
        ("BATiO3", "'A' is no element"),
        ("T2O", "'T' is no element"),
        ("CsPbX3", "'X' is no element"),
        ("CuSO4·", "two whole parts"),
        ("", "no atoms"),
    ],
)
def test_a_refusal_says_how_to_rewrite(written, advice):
    with pytest.raises(ValueError, match="; ") as caught:
        amounts_in(written)
    assert advice in str(caught.value)
    assert elements_in(written) is None


@settings(max_examples=1000)
@given(st.lists(st.sampled_from([*"OHx012.,/-·()[] δe", "H2O", "Fe", "MA", "٣"])).map("".join))
def test_any_text_gives_positive_amounts_or_advice(text):
    if elements_in(text):
        assert min(amounts_in(text).values()) > 0
    else:
        with pytest.raises(ValueError, match="; "):
            amounts_in(text)


def test_labels_and_acronyms_are_not_taken_for_formulas():
    assert are_formulas(["MAPbI3", "SrTiO3-δ", "Fe"])
    assert not are_formulas(["BTO", "STO", "PTO", "YBCO", "ITO"])
    assert not are_formulas(["S1", "S2", "S3"])


def test_no_scientific_library_is_loaded():
    code = "import sys, matexplore.crystals.formulas; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("adachi2021/db_true.csv", "crystal_name"),
        ("as_saved/obelix.csv", "Reduced Composition"),
        ("as_saved/ucsb_thermoelectrics.csv", "composition"),
        ("as_saved/vickers_hardness.csv", "composition"),
        ("pools/superconductors.csv", "formula"),
    ],
)
def test_published_formulas_are_read_as_pymatgen_reads_them(data, name, column):
    with (data / name).open(encoding="utf-8-sig") as stream:
        written = {row[column] for row in csv.DictReader(stream)}
    for formula in written - {"Ba1V0.8TI0.2S3"}:  # a slip
        plain = formula.replace("*", "").replace("D0", "H0").replace("D3", "H3")
        assert list(amounts_in(formula).items()) == list(by_pymatgen(plain).items()), formula
