import os
from functools import partial

import numpy as np
import psutil
import pytest
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.eos import calculate_eos
from pymatgen.core import Lattice, Structure

from matexplore import Calculator, Campaign, MatexploreError, Maximize, Pool
from matexplore.oracles import Task, references
from matexplore.oracles.isolation import isolated
from matexplore.oracles.potentials import materials_project_correction
from matexplore.oracles.relaxation import shear_modulus
from matexplore.parallel import threads_each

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


def test_the_shear_modulus_is_hills_mean_of_constants_from_the_energy():
    atoms = bulk("Cu", cubic=True, a=(4 * equation_of_state(bulk("Cu"))[0]) ** (1 / 3))

    def curvature(direction, step=0.005):
        energies = []
        for size in (-step, 0, step):
            strained = atoms.copy()
            strained.set_cell(atoms.cell @ (np.eye(3) + size * direction), scale_atoms=True)
            energies.append(EMT().get_potential_energy(strained))
        return np.diff(energies, 2)[0] / step**2 / atoms.get_volume() / units.GPa

    c11_less_c12 = curvature(np.diag([1, -1, 0])) / 2
    c44 = curvature(np.array([[0, 0.5, 0], [0.5, 0, 0], [0, 0, 0]]))
    voigt = (c11_less_c12 + 3 * c44) / 5
    reuss = 5 * c11_less_c12 * c44 / (4 * c44 + 3 * c11_less_c12)
    turned = bulk("Cu")
    turned.rotate(37, (1, 2, 3), rotate_cell=True)
    found = Calculator("emt")(Task("x", "shear_modulus", Structure.from_ase_atoms(turned)))
    assert found["shear_modulus"] == pytest.approx((voigt + reuss) / 2, rel=0.02)


def test_a_crystal_that_gives_way_has_no_shear_modulus():
    assert shear_modulus(np.diag([100.0, 100, 100, 50, 50, -1])) is None
    simple_cubic = Structure.from_ase_atoms(bulk("Cu", "sc", a=2.4))
    found = Calculator("emt")(Task("x", "shear_modulus", simple_cubic))
    assert found["shear_modulus"].startswith("failed")


def test_a_failure_a_lost_worker_and_a_time_out_each_leave_it_working():
    oracle = Calculator("emt", threads=7)
    with pytest.raises(MatexploreError, match=r"emt: .*Fe"):
        oracle(task(bulk("Fe")))
    psutil.Process(isolated(os.getpid, timeout=None, threads=7)).kill()
    with pytest.raises(MatexploreError, match="time-out"):
        Calculator("emt", timeout=0.01, threads=7)(task(bulk("Cu").repeat(4)))
    assert oracle(task(bulk("Cu")))["formation_energy"] == pytest.approx(0, abs=1e-4)


def test_a_crash_shows_its_cause():
    def crash():
        os.write(2, b"libblas: illegal instruction set\n")
        os.abort()

    with pytest.raises(MatexploreError, match=r"SIGABRT.*libblas: illegal"):
        isolated(crash, timeout=None)
    with pytest.raises(MatexploreError, match=r"EXIT\(3\)"):
        isolated(partial(os._exit, 3), timeout=None)


def test_threads_follow_the_allowed_cores_and_the_users_setting(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0}, raising=False)
    assert threads_each(jobs=4) == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert threads_each(jobs=4) == 3
    assert isolated(partial(os.getenv, "OMP_NUM_THREADS"), timeout=None, threads=5) == "5"


def test_an_element_without_a_sound_reference_is_refused_until_one_is_given():
    carbides = {
        metal: Structure.from_ase_atoms(bulk(metal + "C", "rocksalt", a=4.1))
        for metal in ("Ni", "Cu", "Pt")
    }
    campaign = Campaign(Pool.from_structures(carbides), {"formation_energy": Maximize()})
    with pytest.raises(MatexploreError, match="no sound reference for C;"):
        campaign.run(Calculator("emt"))
    assert campaign.suggestions().empty
    diamond = Structure.from_ase_atoms(bulk("C"))
    oracle = Calculator("emt", references={"diamond": diamond})
    assert oracle(Task("x", "formation_energy", diamond)) == {"formation_energy": 0}
    assert campaign.run(oracle, trials=1)["value"].notna().all()
    with pytest.raises(MatexploreError, match="only ordered structures of pure elements"):
        Calculator("emt", references=carbides)


def test_another_calculator_or_other_parameters_are_noticed():
    metals = {name: Structure.from_ase_atoms(bulk(name)) for name in ("Ni", "Cu", "Pt", "Al")}
    campaign = Campaign(Pool.from_structures(metals), {"volume": Maximize()})
    campaign.run(Calculator(EMT()), trials=1)
    campaign.run(Calculator(EMT()), trials=1)
    for other in (Calculator("emt"), Calculator(EMT(asap_cutoff=True))):
        with pytest.raises(MatexploreError, match="came from EMT"):
            campaign.run(other, trials=1)


def test_other_weights_are_noticed():
    import torch

    def fingerprint(weight):
        own = EMT()
        own.models = [torch.nn.Linear(1, 1, bias=False)]
        torch.nn.init.constant_(own.models[0].weight, weight)
        return Calculator(own).fingerprint()

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)


def test_a_campaign_that_it_cannot_serve_is_refused_at_once(pool):
    with pytest.raises(MatexploreError, match="needs structures"):
        Campaign(pool, Maximize(), property_name="volume").run(Calculator("emt"))


def test_chgnet_comes_near_what_dft_gives_for_magnesia():
    pytest.importorskip("chgnet")
    found = Calculator("chgnet", threads=1)(task(bulk("MgO", "rocksalt", 4.1)))
    # The Materials Project has -3.05 eV an atom, 9.6 Å^3 an atom and 151 GPa.
    assert [found[name] for name in WANTED] == pytest.approx([-3.05, 9.6, 151], rel=0.2)


@pytest.mark.parametrize(("name", "package"), [("chgnet", "chgnet"), ("sevennet", "sevenn")])
def test_formation_energies_are_on_the_scale_of_dft(name, package):
    pytest.importorskip(package)
    hexagonal = Lattice.hexagonal
    crystals = {  # from handbooks, with the Materials Project's formation energies
        ("P6/mmm", 3.03, 3.23, "Ti B", (0, 0, 0), (1 / 3, 2 / 3, 0.5)): -1.06,
        ("P6_3/mmc", 2.46, 6.71, "C C", (0, 0, 0.25), (1 / 3, 2 / 3, 0.25)): 0,
        ("P3_121", 4.46, 5.93, "Te", (0.263, 0, 1 / 3)): 0,
        ("P6_3mc", 3.25, 5.21, "Zn O", (1 / 3, 2 / 3, 0), (1 / 3, 2 / 3, 0.382)): -1.79,
    }
    for (group, a, c, symbols, *sites), dft in crystals.items():
        crystal = Structure.from_spacegroup(group, hexagonal(a, c), symbols.split(), sites)
        found = Calculator(name, threads=1)(Task("x", "formation_energy", crystal))
        assert found["formation_energy"] == pytest.approx(dft, abs=0.07 if dft else 0.02), symbols


def test_the_corrections_are_those_that_wang_published():
    def correction(formula):
        return materials_project_correction(
            Structure.from_ase_atoms(bulk(formula, "rocksalt", 4.2))
        )

    assert correction("MgO") == pytest.approx(-0.687)
    assert correction("NiO") == pytest.approx(-0.687 - 2.541)
    assert correction("NiAl") == 0


def test_shipped_energies_serve_another_version_only_if_copper_agrees(monkeypatch):
    copper = Calculator("emt").relax(task(bulk("Cu"))).energy
    table = {"version": "0.1", "energies": {"Cu": copper, "B": -6.0}}
    monkeypatch.setattr(references, "shipped", lambda name: table)
    Calculator("emt").prepare_references(["B"])
    table["energies"]["Cu"] += 0.05
    with pytest.raises(MatexploreError, match="no sound reference for B"):
        Calculator("emt").prepare_references(["B"])
