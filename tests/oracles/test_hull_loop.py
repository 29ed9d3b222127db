import json
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from ase.calculators.emt import EMT
from pymatgen.core import Lattice, Species, Structure

from matexplore import Calculator, MatexploreError, Program
from matexplore.expansion import MappingLimits, ParentLattice, ground_states
from matexplore.oracles import Task, find_hull
from matexplore.oracles.task import Relaxed

ENERGY = """awk 'NR==7 {n = $1 + $2; print n * (-3 - 0.2 * $1 * $2 / n / n)}' "$1" """


def fcc(*species):
    return ParentLattice.named("fcc", a=3.8, species=species)


class Unrelaxed:
    """EMT's energies, with a `fault` that may raise first."""

    def __init__(self, fault=lambda task: None):
        self.fault = fault
        self.asked = []

    def relax(self, task):
        self.asked.append(task.id)
        self.fault(task)
        return Relaxed(EMT().get_potential_energy(task.structure.to_ase_atoms()), None)


def hull(run):
    table = ground_states(run.model, run.orderings).table
    return set(table.index[table["note"].isin(["confirmed", "missed", "undercut"])])


def test_a_failed_ground_state_leaves_the_hull_in_doubt_until_it_is_computed(tmp_path, caplog):
    whole = find_hull(fcc("Cu", "Au"), Unrelaxed(), tmp_path / "whole", max_cells=4)
    victim = min(name for name in hull(whole) if "Cu" in name and "Au" in name)
    oracle = Unrelaxed(lambda task: 1 / (task.id != victim))
    assert not find_hull(fcc("Cu", "Au"), oracle, tmp_path / "a", max_cells=4).is_confirmed
    assert f"relaxed to something else: {victim}" in caplog.text
    mended = find_hull(fcc("Cu", "Au"), Unrelaxed(), tmp_path / "a", max_cells=4)
    assert whole.is_confirmed and mended.is_confirmed and hull(mended) == hull(whole)
    assert not list((tmp_path / "a/failed").iterdir())


def test_an_oracle_that_breaks_stops_the_loop(tmp_path):
    oracle = Unrelaxed(lambda task: 1 / (len(oracle.asked) <= 10))
    with pytest.raises(MatexploreError, match=r"not confirmed.*5 runs.*ZeroDivision"):
        find_hull(fcc("Cu", "Au"), oracle, tmp_path, structures=40, max_cells=4)
    assert len(oracle.asked) == 16
    mended = Unrelaxed()
    assert find_hull(fcc("Cu", "Au"), mended, tmp_path, structures=40, max_cells=4).is_confirmed
    assert set(mended.asked[:5]) == set(oracle.asked[10:15])


@pytest.mark.parametrize("slow", [1, 12])
def test_free_slots_are_filled_while_one_run_takes_long(tmp_path, slow):
    enough = threading.Event()

    def wait(task):
        if len(oracle.asked) >= 20:
            enough.set()
        if oracle.asked.index(task.id) + 1 == slow:
            assert enough.wait(60)

    oracle = Unrelaxed(wait)
    find_hull(fcc("Cu", "Au"), oracle, tmp_path, structures=20, max_cells=4, jobs=2)
    assert len(list(tmp_path.glob("runs/*.extxyz"))) == len(oracle.asked) == 20


def test_a_folder_takes_one_loop_and_one_program(script):
    def run(**options):
        return find_hull(fcc("Cu", "Au"), Program("./measure.sh"), "a", max_cells=3, **options)

    script(ENERGY)
    run(structures=6)
    script(ENERGY.replace("-3", "-3.3"))
    with pytest.raises(MatexploreError, match="has changed"):
        run(structures=7)
    assert len(list(Path("a/runs").iterdir())) == 6
    assert run(structures=7, allow_changed=True).model.training.structures == 7

    def second_loop(task):
        with pytest.raises(MatexploreError, match="another loop"):
            find_hull(fcc("Cu", "Au"), Unrelaxed(), "b", max_cells=3)

    assert find_hull(fcc("Cu", "Au"), Unrelaxed(second_loop), "b", max_cells=3).is_confirmed


def test_a_contcar_of_other_atoms_is_a_failed_run(script):
    program = Program(script(f'sed s/Au/Cu/g "$1" > CONTCAR; {ENERGY}'))
    gold = Structure(Lattice.cubic(3), ["Au"], [[0, 0, 0]])
    with pytest.raises(MatexploreError, match="holds Cu1, but the program was given Au1"):
        program.relax(Task("x", "energy", gold))


def test_wider_limits_take_in_what_was_left_out(tmp_path):
    class Stretching(Unrelaxed):
        def relax(self, task):
            strain = [0.1 * (len(self.asked) == 4), 0, 0]
            return Relaxed(super().relax(task).energy, task.structure.copy().apply_strain(strain))

    def fitted(max_strain):
        limits = MappingLimits(max_strain)
        found = find_hull(fcc("Cu", "Au"), oracle, tmp_path, max_cells=3, limits=limits)
        return found.model.training.structures

    oracle = Stretching()
    assert (fitted(0.02), fitted(0.2), len(oracle.asked)) == (9, 10, 10)


def test_a_folder_of_version_1_goes_on(script):
    program = Program(script(ENERGY))
    find_hull(fcc("Cu", "Au"), program, "a", structures=6, max_cells=3)
    held = json.loads(Path("a/run.json").read_text())
    del held["fingerprint"]
    old = json.dumps(held | {"format_version": 1, "oracle": ["./measure.sh"]})
    Path("a/run.json").write_text(old)
    with pytest.raises(MatexploreError, match="and not from emt"):
        find_hull(fcc("Cu", "Au"), Calculator("emt"), "a", max_cells=3)
    assert find_hull(fcc("Cu", "Au"), program, "a", max_cells=3).model.training.structures > 6


def test_spins_go_through_a_program_and_its_contcar_into_the_fit(script):
    """The energy is the square of the mean spin, which the program reads from candidate.json."""
    Path("spins.py").write_text(
        "import json, shutil\n"
        "spins = json.load(open('candidate.json'))['spins']\n"
        "shutil.copy('POSCAR', 'CONTCAR')\n"
        "print(sum(spins) ** 2 / len(spins))\n"
    )
    model = find_hull(
        fcc("Ni+1", "Ni-1"), Program([sys.executable, "spins.py"]), "a", max_cells=3
    ).model
    known = model.fitted_to()
    assert known.values == pytest.approx((2 * known.shares[:, 0] - 1) ** 2 - 1)
    assert len(known.values) > 5


def test_spins_and_charges_reach_a_calculator_and_come_back_as_it_leaves_them():
    seen = set()

    class Ferromagnet(EMT):
        def calculate(self, atoms, *arguments, **options):
            seen.add((*atoms.get_initial_magnetic_moments(), *atoms.get_initial_charges()))
            super().calculate(atoms, *arguments, **options)
            self.results["magmoms"] = np.array([0.6, 0.6])

    species = [Species("Ni", 1, spin=1), Species("Ni", -1, spin=-1)]
    task = Task("x", "energy", Structure(Lattice.cubic(2.8), species, [[0, 0, 0], [0.5] * 3]))
    assert Calculator("emt").relax(task).structure.species == species
    turned = Calculator(Ferromagnet()).relax(task).structure
    assert seen == {(1, -1, 1, -1)}
    assert [(one.oxi_state, one.spin) for one in turned.species] == [(1, 1), (-1, 1)]
