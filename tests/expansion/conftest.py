import numpy as np
import pytest
from ase.build import bulk

from matexplore.expansion import ParentLattice

PEROVSKITE = [[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]]
ZINCBLENDE = bulk("GaAs", "zincblende", a=5.65)
SKEW = [[3.0, 0.2, 0.1], [0.5, 3.3, 0.3], [0.4, 0.7, 3.9]]
LATTICES = {
    "bcc": lambda: ParentLattice.named("bcc", 2.87, ["Fe", "Co"]),
    "hcp ternary": lambda: ParentLattice.named("hcp", 3.0, ["Ti", "Zr", "Hf"], c=4.7),
    "perovskite": lambda: ParentLattice.of(
        4 * np.eye(3), PEROVSKITE, [["Sr"], ["Cu"], *[["O", "Vac"]] * 3]
    ),
    "two sublattices": lambda: ParentLattice.of(
        ZINCBLENDE.cell, ZINCBLENDE.get_scaled_positions(), ["Al,Ga,In", "As,P"]
    ),
    "triclinic": lambda: ParentLattice.of(SKEW, [[0, 0, 0], [0.4, 0.5, 0.45]], ["Li,Na", "Cl"]),
}


@pytest.fixture(scope="session", params=LATTICES)
def lattice(request):
    return LATTICES[request.param]()


@pytest.fixture(scope="session")
def bcc():
    return LATTICES["bcc"]()
