import pytest
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.eos import calculate_eos
from pymatgen.core import Structure

from matexplore import Calculator, Campaign, MatexploreError, Maximize
from matexplore.oracles import Task, calculator

WANTED = ("formation_energy", "volume", "bulk_modulus")


def task(atoms):
    return Task("x", WANTED[0], Structure.from_ase_atoms(atoms), wanted=WANTED)


def equation_of_state(atoms):
    atoms.calc = EMT()
    volume, energy, modulus = calculate_eos(atoms, npoints=9, eps=0.04).fit()
    return volume / len(atoms), energy / len(atoms), modulus / units.GPa


@pytest.mark.parametrize("name", ["emt", EMT()], ids=["named", "own"])
def test_the_properties_are_those_of_the_equation_of_state(name):
    volume, energy, modulus = equation_of_state(bulk("CuAu", "cesiumchloride", 3.03))
    pure = [equation_of_state(bulk(symbol))[1] for symbol in ("Cu", "Au")]
    found = Calculator(name)(task(bulk("CuAu", "cesiumchloride", 3.3)))
    assert found["formation_energy"] == pytest.approx(energy - sum(pure) / 2, abs=1e-3)
    assert (found["volume"], found["bulk_modulus"]) == pytest.approx((volume, modulus), rel=0.02)


def test_a_failure_a_crash_and_a_time_out_each_leave_it_working():
    oracle = Calculator("emt")
    with pytest.raises(MatexploreError, match=r"emt: .*Fe"):
        oracle(task(bulk("Fe")))
    for process in calculator._IDLE["emt", None, None]:
        process.kill()
    with pytest.raises(MatexploreError, match="crashed"):
        oracle(task(bulk("Cu")))
    with pytest.raises(MatexploreError, match="time-out"):
        Calculator("emt", timeout=0.01)(task(bulk("Cu")))
    assert oracle(task(bulk("Cu")))["formation_energy"] == pytest.approx(0, abs=1e-4)


def test_a_campaign_that_it_cannot_serve_is_refused_at_once(pool):
    with pytest.raises(MatexploreError, match="needs structures"):
        Campaign(pool, Maximize(), property_name="volume").run(Calculator("emt"))


def test_chgnet_comes_near_what_dft_gives_for_magnesia():
    pytest.importorskip("chgnet")
    found = Calculator("chgnet", threads=1)(task(bulk("MgO", "rocksalt", 4.1)))
    # The Materials Project has -3.05 eV an atom, 9.6 Å^3 an atom and 151 GPa.
    assert [found[name] for name in WANTED] == pytest.approx([-3.05, 9.6, 151], rel=0.2)
