import pytest
from pymatgen.core import Lattice, Structure

from matexplore import Pool
from matexplore.crystals.cell import Cell
from matexplore.crystals.formulas import elements_in


def test_a_pool_of_structures_holds_density_volume_and_atoms(crystals, cifs):
    crystals["NaCl"].replace_species({"Na": {"Na": 0.5, "K": 0.25}})
    crystals["NaCl"].to(str(cifs / "NaCl.cif"))
    for _ in ("read", "from the cache"):
        pool = Pool.from_structures(cifs)
        truth = [crystals[name] for name in pool.ids]
        assert pool.cells("density") == pytest.approx([float(s.density) for s in truth])
        assert pool.cells("volume") == pytest.approx([s.volume for s in truth])
        assert pool.cells("natoms") == [s.composition.num_atoms for s in truth]
    assert not {"density", "volume", "n_atoms"} & set(pool.feature_names)


def test_the_users_own_key_wins(crystals):
    crystals["Fe"].properties["Density"] = 7.0
    pool = Pool.from_structures(crystals)
    assert pool.column("density") == {"Fe": 7.0}
    assert list(pool.columns) == ["Density", "volume", "n_atoms"]


def test_the_formula_of_a_structure_is_never_taken_for_an_acronym():
    sites = [[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0, 0]]
    cell = Cell.of(Structure(Lattice.cubic(5), ["Y", "S", "O"], sites))
    assert elements_in(cell.reduced_formula()) == {"Y", "S", "O"}
