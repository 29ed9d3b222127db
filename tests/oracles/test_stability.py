import itertools

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.io import read
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Lattice, Structure
from scipy.optimize import linprog

from matexplore import Calculator, Campaign, MatexploreError, Maximize, Minimize, Pool, Program
from matexplore.oracles import Task
from matexplore.oracles.hull import Compound, heights_above_hull

METALS = ("Cu", "Au", "Pd")


def crystal(kind, first, second):
    if kind == "L12":
        faces = [[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]]
        return Structure(Lattice.cubic(3.9), [first, *[second] * 3], faces)
    return Structure.from_ase_atoms(bulk(first + second, kind, a=3.1 if "ces" in kind else 5.1))


def crystals(kind, pairs):
    return {f"{kind}-{a}{b}": crystal(kind, a, b) for a, b in pairs(METALS, 2)}


CANDIDATES = crystals("cesiumchloride", itertools.combinations) | crystals(
    "rocksalt", itertools.combinations
)
KNOWN = crystals("L12", itertools.permutations) | {"far": crystal("L12", "Ni", "Al")}


def exact_height(compound, others):
    """By linear programming: the lowest mixture of the same composition."""
    entries = [compound, *others, *(Compound({symbol: 1}, 0.0) for symbol in METALS)]
    amounts = np.array([[one.amounts.get(symbol, 0) for symbol in METALS] for one in entries])
    x = amounts / amounts.sum(1, keepdims=True)
    lowest = linprog([one.formation_energy for one in entries], A_eq=x.T, b_eq=x[0]).fun
    return compound.formation_energy - lowest


def exact_heights(structures):
    compounds = {}
    for name, structure in structures.items():
        (energy,) = Calculator(EMT())(Task(name, "formation_energy", structure)).values()
        compounds[name] = Compound(structure.composition.get_el_amt_dict(), energy)
    return {name: exact_height(one, compounds.values()) for name, one in compounds.items()}


def heights(campaign):
    table = campaign.observations().query("property == 'e_above_hull'")
    assert table["id"].is_unique
    return dict(zip(table["id"], table["value"], strict=True))


@pytest.fixture(scope="module")
def pool():
    return Pool.from_structures(CANDIDATES)


@pytest.fixture(scope="module")
def truth():
    every = exact_heights(CANDIDATES | {name: KNOWN[name] for name in KNOWN if name != "far"})
    return {name: every[name] for name in CANDIDATES}


class Counting(EMT):
    """It notes the formula of each cell, and fails for those that it `refuses`."""

    def __init__(self, refuses=()):
        super().__init__()
        self.refuses = refuses
        self.seen = set()

    def calculate(self, atoms, *arguments, **options):
        self.seen.add(atoms.get_chemical_formula())
        assert atoms.get_chemical_formula() not in self.refuses
        super().calculate(atoms, *arguments, **options)


compounds = st.builds(
    Compound,
    st.dictionaries(st.sampled_from(METALS), st.integers(1, 4), min_size=1),
    st.integers(-100, 50).map(lambda hundredths: hundredths / 100),
)


@given(compounds, st.lists(compounds, max_size=6))
def test_the_hull_is_that_of_a_linear_program(compound, rivals):
    assert heights_above_hull([compound], rivals) == pytest.approx(
        [exact_height(compound, rivals)], abs=1e-7
    )


@pytest.mark.parametrize("jobs", [1, 2])
def test_heights_are_those_of_the_final_hull_in_whatever_order(pool, truth, jobs):
    campaign = Campaign(pool, {"e_above_hull": Minimize()}, method="random", seed=jobs)
    campaign.run(Calculator("emt"), trials=6, jobs=jobs, competitors=KNOWN)
    assert heights(campaign) == pytest.approx(truth, abs=1e-4)
    assert max(truth.values()) > 0.1 and not campaign.status()["pending"]


def test_a_find_raises_earlier_ones_until_it_is_retracted(pool):
    stable, other = "cesiumchloride-CuAu", "rocksalt-CuAu"
    campaign = Campaign(pool, {"volume": Minimize()}, limits=["e_above_hull < 0.05"])
    campaign.reserve(*(name for name in pool.ids if name != other))
    campaign.run(Calculator("emt"), trials=1, competitors={"far": KNOWN["far"]})
    alone = heights(campaign)[other]
    campaign.withdraw(stable)
    campaign.run(Calculator("emt"), trials=1)
    both = exact_heights({name: CANDIDATES[name] for name in (stable, other)})
    assert heights(campaign) == pytest.approx(both, abs=1e-4) and both[other] > alone + 1e-3
    campaign.retract(stable)
    campaign.run(Calculator("emt"), trials=0)
    assert heights(campaign) == {other: alone} and list(campaign.relaxed()) == [other]


def test_the_finds_of_an_earlier_calculator_stay_in_the_hull(pool):
    stable, other = "cesiumchloride-CuAu", "rocksalt-CuAu"
    campaign = Campaign(pool, {"e_above_hull": Minimize()})
    campaign.reserve(*(name for name in pool.ids if name != stable))
    made = campaign.run(Calculator("emt"), trials=1, competitors={"far": KNOWN["far"]})
    assert "no competitor lies" in made["note"].item()
    campaign.withdraw(other)
    campaign.run(Calculator(EMT()), trials=1, allow_changed=True)
    both = exact_heights({name: CANDIDATES[name] for name in (stable, other)})
    assert heights(campaign) == pytest.approx(both, abs=1e-4)


def test_competitors_are_computed_when_needed_and_kept_and_retried(pool, truth):
    campaign = Campaign(pool, {"volume": Maximize()}, method="random")
    campaign.reserve(*(name for name in pool.ids if "CuAu" not in name))
    first = Counting(refuses=["AuCu3"])
    campaign.run(Calculator(first), trials=1)  # its height follows once there are competitors
    campaign.run(Calculator(first), trials=1, competitors=KNOWN)
    assert {name for name in first.seen if "Pd" in name and "u" in name} == set()
    assert campaign.observations()["note"].str.contains("lacks L12-AuCu").sum() == 2
    second = Counting()
    campaign.run(Calculator(second), trials=0)
    assert "AuCu3" in second.seen and "Au3Cu" not in second.seen
    assert heights(campaign) == pytest.approx({n: truth[n] for n in truth if "CuAu" in n}, abs=1e-4)
    assert not campaign.observations()["note"].any()


def test_what_cannot_be_given_is_refused_before_any_trial(pool):
    def refusal(oracle, limit, **options):
        campaign = Campaign(pool, {"volume": Maximize()}, limits=[limit])
        with pytest.raises(MatexploreError) as error:
            campaign.run(oracle, **options)
        assert campaign.suggestions().empty
        return str(error.value)

    assert "--competitors" in refusal(Calculator("emt"), "e_above_hull < 0.1")
    assert "not 'colour'" in refusal(Calculator("emt"), "colour < 3")
    assert "by a calculator" in refusal(Program("true"), "e_above_hull < 0.1", competitors=KNOWN)


def test_added_candidates_need_their_competitors(pool):
    campaign = Campaign(pool, {"e_above_hull": Minimize()})
    campaign.run(Calculator("emt"), trials=0, competitors=KNOWN)
    campaign.add({"new": crystal("cesiumchloride", "Ni", "Al")})
    with pytest.raises(MatexploreError, match="give those again"):
        campaign.run(Calculator("emt"), trials=1)


def test_the_relaxed_crystals_are_written_with_their_results(pool, tmp_path):
    campaign = Campaign(pool, {"bulk_modulus": Maximize()}, properties=["volume", "energy"])
    with pytest.raises(MatexploreError, match="no relaxed crystal"):
        campaign.export_relaxed(tmp_path / "r.extxyz")
    made = campaign.run(Calculator("emt"), trials=3)
    assert campaign.export_relaxed(tmp_path / "r.extxyz") == 3
    frames = read(tmp_path / "r.extxyz", ":")
    assert {atoms.info["id"] for atoms in frames} == set(made["id"])
    for atoms in frames:
        atoms.calc = EMT()
        assert abs(atoms.get_stress()).max() < 1e-3
        assert atoms.get_volume() / 2 == pytest.approx(atoms.info["volume"])
        assert atoms.get_potential_energy() / 2 == pytest.approx(atoms.info["energy_per_atom"])
