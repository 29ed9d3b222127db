import json
from collections import Counter
from itertools import combinations

import pytest
from pymatgen.analysis.structure_matcher import StructureMatcher

from matexplore.errors import InputError
from matexplore.expansion import ParentLattice, enumerate_orderings


def test_counts_equal_icets(data):
    reference = json.loads((data / "alloys/ref_enumeration_counts.json").read_text())
    cases = {name: counts for name, counts in reference.items() if isinstance(counts, dict)}
    assert len(cases) == 6
    for name, counts in cases.items():
        species = ["Ag", "Pd", "Au"][: 3 if "ternary" in name else 2]
        lattice = ParentLattice.named(name.split("_")[0], 3, species)
        limits = dict.fromkeys(species, (0.01, 1)) if "present" in name else None
        found = enumerate_orderings(lattice, max(map(int, counts)), concentrations=limits)
        assert Counter(str(ordering.supercell.size) for ordering in found) == counts, name


def test_pymatgen_finds_no_two_alike_and_none_with_a_smaller_cell(lattice):
    size = 4 if lattice.active == 1 else 2
    structures = [ordering.to_structure() for ordering in enumerate_orderings(lattice, size)][:30]
    matcher = StructureMatcher(0.01, 0.01, 0.1, primitive_cell=False, scale=False)
    assert not any(matcher.fit(one, other) for one, other in combinations(structures, 2))
    assert all(len(s.get_primitive_structure(0.01)) == len(s) for s in structures)


@pytest.mark.parametrize("limits", [(0, 0.25), (0.333, 0.333), (0.5, 1)])
def test_limits_equal_filtering(lattice, limits):
    name = lattice.species[0][0]
    size = 3
    room = sum(name in names for names in lattice.species)

    def key(ordering):
        return ordering.supercell, ordering.labels.tobytes()

    def share(ordering):
        return round(ordering.to_atoms().symbols.count(name) / room / ordering.supercell.size, 3)

    limited = enumerate_orderings(lattice, size, concentrations={name: limits})
    kept = [o for o in enumerate_orderings(lattice, size) if limits[0] <= share(o) <= limits[1]]
    assert list(map(key, limited)) == list(map(key, kept)) != []


def test_dilute_limits_open_large_cells(bcc):
    found = list(enumerate_orderings(bcc, 36, min_cells=36, concentrations={"Co": (0, 0.03)}))
    assert {ordering.to_atoms().get_chemical_formula() for ordering in found} == {"CoFe35"}


def test_an_explosion_is_refused_with_its_count(bcc):
    with pytest.raises(InputError, match=r"about \d+,\d{3},\d{3} structures"):
        enumerate_orderings(bcc, 10**9)


@pytest.mark.cuda
def test_cuda_enumerates_what_the_cpu_does(bcc):
    on_cpu, on_cuda = (enumerate_orderings(bcc, 7, device=device) for device in ("cpu", "cuda"))
    assert [o.labels.tolist() for o in on_cpu] == [o.labels.tolist() for o in on_cuda]
